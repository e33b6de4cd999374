from base64 import encodebytes
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from benchmarks.harness.pictures import picture, pictures
from benchmarks.harness.video import jpeg, list_url
from vllm_objectstream.errors import BadMediaError
from vllm_objectstream.media.images import ImageList, decode_image, from_base64
from vllm_objectstream.settings import Sampling, Settings


def saved(image, format, **options):
    image.save(buffer := BytesIO(), format, **options)
    return buffer


def test_a_phone_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    file = saved(Image.fromarray(np.rot90(picture(0))), "JPEG", exif=exif)
    assert np.abs(decode_image(file, 0, Settings()).pixels - picture(0).astype(int)).mean() < 4


def test_transparency_is_shown_on_white():
    file = saved(Image.new("RGBA", (8, 8)), "PNG")
    assert (decode_image(file, 0, Settings()).pixels == 255).all()


def test_a_16_bit_image_keeps_its_shades():
    file = saved(Image.fromarray(np.full((8, 8), 128 * 257, np.uint16)), "PNG")
    assert (decode_image(file, 0, Settings()).pixels == 128).all()


@pytest.mark.parametrize(
    ("data", "cause"), [(b"", "empty"), (b"words", "not a JPEG"), (jpeg(picture(0))[:900], "cut")]
)
def test_a_bad_image_names_the_cause(data, cause):
    with pytest.raises(BadMediaError, match=cause):
        decode_image(BytesIO(data), 0, Settings())


def test_wrapped_base64_is_read_and_bad_base64_is_not():
    assert from_base64(encodebytes(bytes(200)).decode()).read() == bytes(200)
    with pytest.raises(BadMediaError, match="base64"):
        from_base64("ab!d")


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [({}, range(40)), ({"fps": 4}, np.arange(40) / 4), ({"num_frames": 4}, [0, 13, 26, 39])],
)
def test_a_list_is_read_to_its_end(sampling, expected):
    payload = list_url(pictures(40)).partition(",")[2]
    clip = ImageList(payload, Sampling(**sampling), 1, Settings())
    assert [frame.time for frame in clip.frames()] == list(expected)
