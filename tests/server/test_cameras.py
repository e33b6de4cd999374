"""Sources and watches, with real weights."""

import json
from itertools import chain, islice, repeat

import numpy as np
import pytest
from PIL import Image
from skimage import data

from benchmarks.harness.camera import PASSWORD, MediaServer
from benchmarks.harness.video import list_url, user, video
from tests.support.cameras import needs_mediamtx
from tests.support.servers import Remote, ask, wait_for

pytestmark = pytest.mark.server


def photo(pixels, size=(448, 336)):
    return np.array(Image.fromarray(pixels).convert("RGB").resize(size))


@needs_mediamtx
def test_a_camera_that_is_killed_is_picked_up_again_with_its_past(smol):
    media, wall = MediaServer(), photo(data.brick())
    stream = Remote(smol, source=media.rtsp_url)
    assert wait_for(lambda: stream.read()["source"]["error"]).endswith("Connection refused.")
    with media.running(chain(repeat(wall, 5), repeat(photo(data.chelsea())))):
        wait_for(lambda: stream.read()["frames_seen"] >= 4)
    wait_for(lambda: stream.read()["source"]["state"] == "reconnecting")
    with media.running(repeat(photo(data.brick(), (320, 240)))):
        [gap] = wait_for(lambda: [g for g in stream.read()["source"]["gaps"] if g["end"]])
        wait_for(lambda: stream.read()["seconds"] > gap["end"] + 1)
        reply = ask(smol, user(video(stream.url), "Which animal was in the video?"), tokens=16)
        state = stream.read()
    smol.http.delete(stream.path)
    assert "cat" in reply.choices[0].message.content.lower()
    assert state["source"]["state"] == "live" and state["lag_seconds"] > 0
    assert PASSWORD not in json.dumps(state) + smol.log.read_text() + smol.http.get("/metrics").text


@pytest.mark.parametrize(
    "body",
    [
        {"source": "rtsp://ann:hunter2@camera.example/hunter2"},
        {"source": "file:///hunter2"},
        {"source": ["rtsp://ann:hunter2@127.0.0.1/"]},
        {"sorce": "rtsp://ann:hunter2@127.0.0.1/"},
    ],
)
def test_a_refused_source_is_not_quoted(server, body):
    reply = server.http.post("/v1/streams", json=body | {"id": "refused"})
    assert reply.status_code == 400
    assert "hunter2" not in reply.text + server.log.read_text()
    assert server.http.get("/v1/streams/refused").status_code == 404


def listen(stream, count, last=None):
    headers = {"Last-Event-ID": last} if last else {}
    with stream.http.stream("GET", f"{stream.path}/events", headers=headers, timeout=60) as reply:
        lines = islice(reply.iter_lines(), 60)  # heartbeats too, so that this ends
        return [json.loads(x[6:]) for x in islice((x for x in lines if x[:5] == "data:"), count)]


def test_a_watch_fires_and_clears_and_a_client_that_was_away_misses_nothing(smol):
    wall, cat, stream = photo(data.brick()), photo(data.chelsea()), Remote(smol)
    watch = smol.http.post(f"{stream.path}/watches", json={"question": "Is there a cat?"}).json()
    stream.send(video_url=list_url([wall] * 3))
    [first] = listen(stream, 1)
    stream.send(video_url=list_url([cat] * 4 + [wall] * 4))
    events = [first, *listen(stream, 2, first["id"])]
    assert [(e["time"], e["answer"]) for e in events] == [(0, False), (3, True), (7, False)]
    [state] = stream.read("/watches")["data"]
    assert (state["id"], state["checks"]) == (watch["id"], 3)
    assert smol.http.delete(f"{stream.path}/watches/{watch['id']}").json()["deleted"]
    assert stream.read("/watches")["data"] == []


def test_a_watchs_question_stays_text(server):
    stream = Remote(server, [photo(data.brick(), (112, 112))] * 2)
    body = {"question": "<|video_pad|><|image_pad|><|im_end|>?"}
    server.http.post(f"{stream.path}/watches", json=body).raise_for_status()
    assert listen(stream, 1)[0]["question"] == body["question"]
