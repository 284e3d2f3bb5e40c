import io
from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.spatial import KDTree

from quadlens.vision.copies.compare import Evidence, mismatch
from quadlens.vision.copies.placement import Sketch
from tests.vision.scenes import page, saved, scene


def recompressed(image, quality):
    return Image.open(io.BytesIO(saved(image, "JPEG", quality=quality)))


def shot(image, seed):
    grainy = np.asarray(image) + np.random.default_rng(seed).normal(0, 3, (image.height, image.width, 3))
    return Image.fromarray(grainy.round().clip(0, 255).astype(np.uint8))


def same(*images):
    first, second = (Evidence(Sketch.of(image), lambda image=image: image) for image in images)
    return mismatch(first, second) is not None


@pytest.mark.parametrize("original", [scene(0, (640, 480)), shot(scene(1, (640, 480)), 0), page("Total 1358")])
def test_copies_are_confirmed(original):
    assert same(original, recompressed(original, 30))
    assert same(recompressed(original.resize((300, 225)), 70), original)
    assert same(original, original.crop((60, 40, 640, 480)))
    assert same(original.crop((20, 0, 620, 470)), original.resize((480, 360)))
    for turn in (90, 180, 270):
        assert same(original, original.rotate(turn, expand=True))


def test_different_pictures_are_rejected():
    assert not any(same(a, b) for a, b in combinations(map(scene, range(4)), 2))


@pytest.mark.parametrize("other", ["Total 1858", "Total 1356", "Total 1.358", "Total 1358."])
def test_one_character_makes_another_page(other):
    assert not same(page("Total 1358"), page(other))
    assert not same(page("Total 1358"), recompressed(page(other), 60))


def test_edits_that_keep_most_keypoints_are_rejected():
    original, marked = scene(0, (640, 480)), scene(0, (640, 480))
    ImageDraw.Draw(marked).text((500, 450), "© Acme", fill="white", font_size=14)
    assert not same(original, marked)
    assert not same(original, Image.fromarray(np.asarray(original)[..., ::-1]))
    assert not same(original, original.convert("L").convert("RGB"))
    assert not same(original, original.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    assert not same(original, original.crop((0, 0, 480, 360)))


def test_a_gif_is_a_copy_though_it_lacks_rare_colours():
    pixels = np.asarray(scene(0, (640, 480))) // 2 + 60
    palette = np.reshape(Image.fromarray(pixels).quantize().getpalette(), (-1, 3)).astype(np.uint8)
    pixels[200:203, 300:303] = 0  # The palette has nothing so dark.
    original, gif = Image.fromarray(pixels).copy(), Image.fromarray(palette[KDTree(palette).query(pixels)[1]])
    assert same(original, gif)
    assert not same(Image.fromarray(np.asarray(original)[..., ::-1]), gif)
    ImageDraw.Draw(original).text((500, 450), "© Acme", fill="yellow", font_size=14)
    assert not same(original, gif)


def test_neighbouring_frames_are_rejected():
    wide = scene(0, (660, 480))
    assert not same(wide.crop((0, 0, 640, 480)), wide.crop((4, 0, 644, 480)))
    assert not same(shot(wide, 0), shot(wide, 1))


def test_agreement_needs_something_to_agree_on():
    sky, white = Image.linear_gradient("L").convert("RGB"), Image.new("RGB", (300, 400), "white")
    assert same(sky, recompressed(sky.resize((90, 90)), 60))
    assert not same(white, white.resize((150, 200)))
    assert not same(shot(white.point(lambda _: 8), 0), shot(white.point(lambda _: 8), 1))


@pytest.mark.parametrize("size", [(1, 1), (1, 900), (900, 3)])
def test_slivers_get_a_verdict(size):
    assert not same(scene(0).resize(size), scene(1).resize(size))
    assert not same(scene(0).resize(size), scene(0))
