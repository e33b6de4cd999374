from functools import partial

import pytest

from benchmarks.harness.pictures import pictures
from benchmarks.harness.video import write_video
from benchmarks.speed import clients, measure
from benchmarks.speed.feeds import Feeds


@pytest.fixture(scope="module")
def feeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    write_video(folder / "a.mp4", pictures(3), fps=1)
    return Feeds(folder)


@pytest.mark.parametrize("kind", ["busy", "quiet", "still", "mostly_still", "half_still"])
def test_no_feed_repeats_a_frame(feeds, kind):
    frames = [getattr(feeds, kind)(second, take) for second in range(40) for take in (0, 1)]
    assert len({frame.tobytes() for frame in frames}) == len(frames)


@pytest.mark.server
def test_a_real_time_run_delivers_every_frame_and_question(feeds, server):
    client = clients.Plugin(server, feeds.busy)
    client.catch_up(2)
    assert measure.in_real_time(client, questions=1).count == 1
    assert client.stream["frames_seen"] == 5


@pytest.mark.server
def test_the_append_only_rival_keeps_its_prefix(feeds, stock):
    chat = clients.AppendOnly(stock, partial(feeds.busy, take=1))
    chat.see(2)
    first = chat.ask()
    before = stock.metric("vllm:prefix_cache_hits_total")
    chat.see(2)
    chat.ask()
    assert stock.metric("vllm:prefix_cache_hits_total") - before > first.prompt_tokens - 32
