"""Qwen2.5-VL checkpoints with random weights and a byte-level tokenizer."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    AutoModelForImageTextToText,
    Qwen2_5_VLConfig,
    Qwen2_5_VLProcessor,
    Qwen2Tokenizer,
    Qwen2VLImageProcessor,
    Qwen2VLVideoProcessor,
)

SPECIAL = (
    "endoftext",
    "im_start",
    "im_end",
    "vision_start",
    "vision_end",
    "image_pad",
    "video_pad",
)
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n"
    "{% if message['content'] is string %}{{ message['content'] }}{% else %}"
    "{% for part in message['content'] %}{% if part['type'] == 'text' %}{{ part['text'] }}"
    "{% else %}<|vision_start|><|{{ part['type'] }}_pad|><|vision_end|>{% endif %}{% endfor %}"
    "{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@dataclass(frozen=True)
class Shape:
    width: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int
    vision_width: int = 1280
    vision_mlp: int = 3420
    vision_layers: int = 32
    vision_heads: int = 16
    vocabulary: int = 320
    deviation: float = 0.02


QWEN_7B = Shape(3584, 18944, 28, 28, 4, vocabulary=152_064)
QWEN_3B = Shape(2048, 11008, 36, 16, 2, vocabulary=151_936)
BENCHMARK = replace(QWEN_3B, layers=4, vision_layers=4, vocabulary=320)
# Large weights make attention sharp, so that a token in the wrong position shows.
TINY = Shape(128, 256, 2, 2, 1, 64, 128, 2, 2, deviation=0.15)


def processor() -> Qwen2_5_VLProcessor:
    vocabulary = {byte: id for id, byte in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = Qwen2Tokenizer(vocab=vocabulary, merges=[], eos_token="<|im_end|>")
    tokenizer.add_tokens([f"<|{name}|>" for name in SPECIAL], special_tokens=True)
    size = {"shortest_edge": 56 * 56, "longest_edge": 12_845_056}  # as Qwen publishes them
    return Qwen2_5_VLProcessor(
        Qwen2VLImageProcessor(size=dict(size)),
        tokenizer,
        Qwen2VLVideoProcessor(size=dict(size)),
        chat_template=TEMPLATE,
    )


def config(shape: Shape) -> Qwen2_5_VLConfig:
    tokenizer = processor().tokenizer
    ids = {name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in SPECIAL}
    eighth = shape.width // shape.heads // 16
    return Qwen2_5_VLConfig(
        text_config={
            "hidden_size": shape.width,
            "intermediate_size": shape.mlp,
            "num_hidden_layers": shape.layers,
            "num_attention_heads": shape.heads,
            "num_key_value_heads": shape.kv_heads,
            "vocab_size": shape.vocabulary,
            "max_position_embeddings": 128_000,
            "initializer_range": shape.deviation,
            "bos_token_id": ids["endoftext"],
            "eos_token_id": ids["im_end"],
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e6,
                "mrope_section": [2 * eighth, 3 * eighth, 3 * eighth],
            },
        },
        vision_config={
            "hidden_size": shape.vision_width,
            "intermediate_size": shape.vision_mlp,
            "depth": shape.vision_layers,
            "num_heads": shape.vision_heads,
            "out_hidden_size": shape.width,
            "tokens_per_second": 2,
            "initializer_range": shape.deviation,
            # Every eighth layer, and the last, attends across the whole frame.
            "fullatt_block_indexes": list(range(shape.vision_layers - 1, -1, -8))[::-1],
        },
        image_token_id=ids["image_pad"],
        video_token_id=ids["video_pad"],
        vision_start_token_id=ids["vision_start"],
        vision_end_token_id=ids["vision_end"],
    )


def generate(folder: Path, shape: Shape, dtype: torch.dtype = torch.bfloat16) -> Path:
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config(shape), dtype=dtype).save_pretrained(folder)
    processor().save_pretrained(folder)
    return folder
