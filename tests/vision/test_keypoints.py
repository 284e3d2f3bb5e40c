import io
from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw

from quadlens.vision.keypoints import features, same_scene
from tests.vision.scenes import saved, scene


def recompressed(image, quality):
    return Image.open(io.BytesIO(saved(image, "JPEG", quality=quality)))


def same(a, b):
    a, b = features(a), features(b)
    assert same_scene(a, b) == same_scene(b, a)
    return same_scene(a, b)


@pytest.mark.parametrize("seed", range(3))
def test_copies_are_confirmed(seed):
    original = scene(seed, (640, 480))
    assert same(original, recompressed(original, 20))
    assert same(original, recompressed(original.resize((150, 113)), 70))
    assert same(original, original.crop((60, 40, 640, 480)))
    assert same(original, original.transpose(Image.Transpose.ROTATE_90))


def test_different_pictures_are_rejected():
    assert not any(same_scene(a, b) for a, b in combinations([features(scene(seed)) for seed in range(5)], 2))


def test_look_alikes_that_share_most_keypoints_are_rejected():
    def sign(number):
        image = scene(0)
        ImageDraw.Draw(image).text((130, 90), number, fill="white", font_size=50, stroke_width=3, stroke_fill="black")
        return image

    assert not same(sign("30"), sign("70"))
    assert not same(scene(0), Image.fromarray(np.asarray(scene(0))[..., ::-1]))
    assert not same(scene(0, (640, 480)), scene(0, (640, 480)).crop((0, 0, 300, 240)))


def test_pictures_with_no_keypoints():
    sky = Image.linear_gradient("L").convert("RGB")
    assert len(features(sky).points) == 0
    assert same(sky, recompressed(sky.resize((90, 90)), 60))
    assert not same(sky, sky.transpose(Image.Transpose.FLIP_TOP_BOTTOM))
    assert not same(sky, scene(0, sky.size))
    assert not same(Image.new("RGB", (50, 50), "navy"), Image.new("RGB", (50, 50), "black"))
    assert same(Image.new("RGB", (1, 900), "red"), Image.new("RGB", (1, 900), "red"))
