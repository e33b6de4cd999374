import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from vllm_objectstream.cpu.attention import attend, store


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 100), st.integers(1, 400)), min_size=1, max_size=3))
def test_paged_attention_equals_plain_attention(requests):
    torch.manual_seed(0)
    key_cache, value_cache = torch.randn(96, 2, 32, 8).chunk(2, dim=2)
    table = torch.randperm(96).view(3, 32)
    queries, expected = [], []
    for blocks, (cached, new) in zip(table, requests, strict=False):
        at = torch.arange(cached + new)
        q, k, v = (torch.randn(len(at), heads, 8) for heads in (6, 2, 2))
        store(k, v, key_cache, value_cache, blocks[at // 16] * 16 + at % 16)
        store(k + 1, v + 1, key_cache, value_cache, torch.full_like(at, -1))  # padding
        plain = scaled_dot_product_attention(
            *(x.transpose(0, 1) for x in (q, k, v)), is_causal=True, scale=0.3, enable_gqa=True
        )
        queries.append(q[cached:])
        expected.append(plain.transpose(0, 1)[cached:])
    query = torch.cat(queries)
    output = torch.empty_like(query)
    starts = torch.tensor([0, *map(len, queries)]).cumsum(0)
    lengths = torch.tensor(requests).sum(1)
    caches = key_cache, value_cache
    attend(query, *caches, output, starts, lengths, 0.3, True, None, -1, table, 0, None, None)
    torch.testing.assert_close(output, torch.cat(expected))
