"""Real weights."""

import pytest
from skimage import data

from benchmarks.harness.video import image, image_url, list_url, user, video, write_video
from examples import demo
from tests.support.servers import Remote, ask, cached

pytestmark = pytest.mark.server


def answer(server, *parts):
    return ask(server, user(*parts), tokens=16).choices[0].message.content.lower()


def test_it_sees_what_a_video_shows(smol):
    question = "What is in the video?"
    assert "cat" in answer(smol, video(list_url([data.chelsea()] * 2)), question)
    assert "cat" not in answer(smol, video(list_url([data.coffee()] * 2)), question)


def test_an_image_beside_a_video_stays_an_image(smol):
    parts = video(list_url([data.rocket()])), image(image_url(data.chelsea()[:, 75:375]))
    assert "cat" in answer(smol, *parts, "Which animal do you see?")


def test_a_new_frame_costs_only_its_own_prefill(smol):
    stream = Remote(smol, [data.coffee()] * 4)
    first = ask(smol, user(video(stream.url), "?"))
    stream.send(video_url=list_url([data.coffee()]))
    assert cached(ask(smol, user(video(stream.url), "?"))) > first.usage.prompt_tokens - 64 - 16


def test_the_demo_recalls_the_cat_that_left(smol, tmp_path, capsys):
    clip = write_video(tmp_path / "cat.mp4", demo.cat_video(), fps=1)
    demo.run(smol, clip, demo.CAT_QUESTIONS[:1])
    output = capsys.readouterr().out
    assert "119 s in: 7680 tokens seen" in output
    assert "cat" in output.partition("A:")[2].lower()
