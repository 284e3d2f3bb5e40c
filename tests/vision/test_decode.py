import base64
import io
import os
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw, ImageOps
from PIL.ExifTags import GPS, IFD, Base

from quadlens.errors import UnreadableImage
from quadlens.vision.decode import count_frames, decode, looks_like_image, thumbnail
from quadlens.vision.embedders import load
from quadlens.vision.recipe import Recipe
from tests.vision.scenes import difference, saved, scene, tiff

PLAIN = scene(0)
GREY = PLAIN.convert("L")
RGB, LEVELS = np.asarray(PLAIN), np.asarray(GREY)
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIC"]


def encoded(image, format, **options):
    if format != "HEIC":
        return saved(image, format, **options)
    file = io.BytesIO()
    pillow_heif.from_pillow(image).save(file, **options)
    return file.getvalue()


def planes():
    """The plain picture as three stains of very different brightness."""
    return (RGB.transpose(2, 0, 1) * np.array([3, 16, 200])[:, None, None]).astype(np.uint16)


def with_hot_pixel():
    levels = LEVELS.astype(np.uint16) * 2 + 100
    levels[0, 0] = 65535
    return levels


def with_nan():
    levels = LEVELS.astype(np.float32) * 1e-6 - 1e-4
    levels[0, :2] = np.nan, np.inf
    return levels


def red_and_blue_swapped_profile():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")


def art(ink, ground):
    image = Image.new("RGBA", PLAIN.size, ground)
    ImageDraw.Draw(image).text((30, 40), "Ab", fill=ink, font_size=160)
    return image


VARIANTS = {
    **{format: (lambda format=format: encoded(PLAIN, format), PLAIN) for format in FORMATS},
    "progressive": (lambda: saved(PLAIN, "JPEG", progressive=True), PLAIN),
    "two-view JPEG": (lambda: saved(PLAIN, "MPO", save_all=True, append_images=[scene(1)]), PLAIN),
    "palette PNG": (lambda: saved(PLAIN.quantize(method=Image.Quantize.MEDIANCUT)), PLAIN),
    "palette TIFF": (lambda: saved(PLAIN.quantize(method=Image.Quantize.MEDIANCUT), "TIFF"), PLAIN),
    "CMYK JPEG": (lambda: saved(PLAIN.convert("CMYK"), "JPEG"), PLAIN),
    "CMYK TIFF": (lambda: saved(PLAIN.convert("CMYK"), "TIFF"), PLAIN),
    "YCbCr TIFF": (lambda: saved(PLAIN.convert("YCbCr"), "TIFF"), PLAIN),
    "Lab TIFF": (lambda: saved(PLAIN.convert("LAB"), "TIFF"), PLAIN),
    "LZW TIFF": (lambda: saved(PLAIN, "TIFF", compression="tiff_lzw"), PLAIN),
    "JPEG TIFF": (lambda: tiff(RGB, compression="jpeg", tile=(64, 64)), PLAIN),
    "RGBA TIFF": (lambda: saved(PLAIN.convert("RGBA"), "TIFF"), PLAIN),
    "BigTIFF": (lambda: tiff(RGB, bigtiff=True), PLAIN),
    "ICC": (lambda: saved(Image.fromarray(RGB[..., ::-1]), icc_profile=red_and_blue_swapped_profile()), PLAIN),
    "damaged ICC": (lambda: saved(PLAIN, icc_profile=b"nonsense"), PLAIN),
    "16-bit colour TIFF": (lambda: tiff(RGB.astype(np.uint16) * 257), PLAIN),
    "12-bit colour PNG": (lambda: bytes(imagecodecs.png_encode(RGB.astype(np.uint16) * 16)), PLAIN),
    "float colour TIFF": (lambda: tiff(RGB.astype(np.float32) / 255, photometric="rgb"), PLAIN),
    "ImageJ channels": (lambda: tiff(planes(), imagej=True, metadata={"axes": "CYX"}), PLAIN),
    "OME channels": (lambda: tiff(planes(), ome=True, photometric="minisblack", metadata={"axes": "CYX"}), PLAIN),
    "12-bit PNG": (lambda: saved(Image.fromarray(LEVELS.astype(np.uint16) * 16)), GREY),
    "big-endian TIFF": (lambda: tiff(LEVELS.astype(np.uint16) * 16, byteorder=">"), GREY),
    "signed TIFF": (lambda: tiff(LEVELS.astype(np.int16) * 8 - 1000), GREY),
    "hot pixel": (lambda: tiff(with_hot_pixel()), GREY),
    "float with NaN": (lambda: tiff(with_nan()), GREY),
    "white is zero": (lambda: tiff(~LEVELS, photometric="miniswhite"), GREY),
    "fax": (lambda: saved(art("black", "white").convert("1"), "TIFF", compression="group4"), art("black", "white")),
    "black art": (lambda: saved(art("black", (0, 0, 0, 0))), art("black", "white")),
    "black art, grey PNG": (lambda: saved(art("black", (0, 0, 0, 0)).convert("LA")), art("black", "white")),
    "black art, GIF": (lambda: saved(art("black", (0, 0, 0, 0)), "GIF"), art("black", "white")),
    "black art, TIFF": (lambda: saved(art("black", (0, 0, 0, 0)), "TIFF"), art("black", "white")),
    "white art": (lambda: saved(art("white", (255, 255, 255, 0))), art("white", "black")),
}


@pytest.fixture(scope="module")
def gallery():
    encoder = load(Recipe("classic"))
    images = [PLAIN, GREY, art("black", "white"), art("white", "black"), ImageOps.mirror(PLAIN), ImageOps.invert(GREY)]
    images += [scene(seed) for seed in range(1, 6)]
    return encoder, images, encoder.embed_pictures([encoder.decode(image) for image in images])


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_looks_like_its_plain_copy_and_finds_it_first(name, gallery, capfd):
    encoder, images, vectors = gallery
    make, plain = VARIANTS[name]
    data = make()
    capfd.readouterr()
    picture = encoder.decode(data)
    assert picture.image.mode == "RGB"
    assert (picture.width, picture.height, picture.frames) == (*plain.size, 1)
    if plain is GREY:  # deep samples are stretched over the whole range
        assert min(difference(picture.image, each) for each in (GREY, ImageOps.autocontrast(GREY))) < 2
    else:
        assert difference(picture.image, plain) < 6
    assert images[np.argmax(vectors @ encoder.embed_pictures([picture])[0])] == plain
    assert capfd.readouterr().err == ""


def test_black_and_white_art_together_both_stay_visible():
    image = Image.new("RGBA", (90, 30))
    image.paste("black", (5, 5, 25, 25))
    image.paste("white", (65, 5, 85, 25))
    black, ground, white = np.asarray(decode(saved(image), size=30).image)[15, 15::30, 0].astype(int)
    assert black + 100 < ground < white - 100


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIC"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright_and_crops_as_seen(format, orientation):
    stored = scene(0, (96, 64))
    stored.getexif()[Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(stored)
    quality = {} if format == "TIFF" else {"quality": 95}
    data = encoded(scene(0, (96, 64)), format, exif=stored.getexif().tobytes(), **quality)
    picture = decode(data, size=64)
    assert (picture.width, picture.height, picture.format) == (*upright.size, format)
    assert difference(picture.image, upright) < 6
    box = (3, 10, 40, 60)
    assert difference(decode(data, size=64, crop=box).image, picture.image.crop(box)) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("crop", [None, (901, 333, 1999, 1250)])
def test_large_pictures_are_reduced_but_not_below_the_size(format, crop):
    large = PLAIN.resize((2001, 1503))
    picture = decode(saved(large, format), size=100, crop=crop)
    assert (picture.width, picture.height) == large.size
    assert 100 <= min(picture.image.size) < 300
    assert difference(picture.image, large.crop(crop).resize(picture.image.size, Image.Resampling.BOX)) < 3


@pytest.mark.parametrize("crop", [(0, 0, 321, 10), (-1, 0, 5, 5), (9, 0, 9, 5), (0, 9, 5, 2), (1, 2, 3)])
def test_a_crop_must_lie_within_the_picture(crop):
    with pytest.raises(UnreadableImage, match="320 x 240"):
        decode(PLAIN, size=32, crop=crop)


def test_an_image_in_memory_is_left_as_it_was():
    image = Image.open(io.BytesIO(saved(PLAIN, "JPEG")))
    assert decode(image, size=16).image.width < 100
    assert image.size == PLAIN.size


@pytest.mark.parametrize("format", ["JPEG", "TIFF", "HEIC"])
def test_capture_time_and_place(format):
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2019:07:04 18:30:05"}
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "S",
        GPS.GPSLatitude: (33.0, 51.0, 36.0),
        GPS.GPSLongitudeRef: "E",
        GPS.GPSLongitude: (151.0, 12.0, 0.0),
    }
    picture = decode(encoded(PLAIN, format, exif=exif.tobytes()), size=32)
    assert picture.taken == "2019-07-04T18:30:05"
    assert picture.location == pytest.approx((-33.86, 151.2))


@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_unset_and_damaged_tags_count_as_absent():
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.DateTimeOriginal: "0000:00:00 00:00:00"}
    exif[IFD.GPSInfo] = {GPS.GPSLatitude: (0.0, 0.0, 0.0), GPS.GPSLongitude: (0.0, 0.0, 0.0)}
    for block in (exif.tobytes(), exif.tobytes()[:30], b"Exif\0\0nonsense"):
        picture = decode(saved(PLAIN, "JPEG", exif=block), size=32)
        assert (picture.taken, picture.location) == (None, None)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_frames(format):
    pages = [scene(seed, (64, 48)) for seed in range(3)]
    data = saved(pages[0], format, save_all=True, append_images=pages[1:], lossless=True)
    assert count_frames(data) == 3
    for frame, page in enumerate(pages):
        picture = decode(data, size=48, frame=frame)
        assert picture.frames == 3
        assert difference(picture.image, page) < 6
    with pytest.raises(UnreadableImage, match="no frame 3"):
        decode(data, size=48, frame=3)


@pytest.mark.parametrize("flavour", [{"imagej": True}, {"ome": True}, {}])
def test_a_stack_has_a_frame_for_each_slice_and_a_choice_of_channels(flavour):
    stack = np.random.default_rng(0).integers(0, 256, (2, 5, 20, 30), np.uint8)
    data = tiff(stack, metadata={"axes": "ZCYX"}, **flavour)
    assert count_frames(data) == 2
    assert np.array_equal(decode(data, size=20).image, np.dstack(stack[0, :3]))
    assert np.array_equal(decode(data, size=20, frame=1, channels=(4, 0, 2)).image, np.dstack(stack[1, [4, 0, 2]]))
    assert np.array_equal(decode(data, size=20, channels=(3,)).image.convert("L"), stack[0, 3])
    with pytest.raises(UnreadableImage, match="no channel 5"):
        decode(data, size=20, channels=(5,))


@pytest.mark.parametrize(
    "write",
    [
        tiff,
        lambda stack: tiff(stack, photometric="minisblack", planarconfig="separate"),
        lambda stack: tiff(np.dstack(stack), photometric="minisblack", planarconfig="contig"),
        lambda stack: tiff(stack[:4], photometric="rgb", planarconfig="separate"),
        lambda stack: tiff(stack, metadata=None),
    ],
)
def test_channels_can_be_chosen_where_the_file_does_not_name_them(write):
    stack = np.random.default_rng(0).integers(0, 256, (5, 20, 30), np.uint8)
    assert count_frames(write(stack), channels=(3, 1, 0)) == 1
    assert np.array_equal(decode(write(stack), size=20, channels=(3, 1, 0)).image, np.dstack(stack[[3, 1, 0]]))


def test_channels_of_an_ordinary_picture():
    assert difference(decode(saved(PLAIN), size=240, channels=(1,)).image, PLAIN.getchannel("G")) == 0
    assert difference(decode(saved(PLAIN), size=240, channels=(4, 1)).image, PLAIN) == 0


@pytest.mark.parametrize("format", FORMATS)
def test_a_truncated_file_is_refused(format):
    data = encoded(PLAIN, format)
    for kept in (20, len(data) // 2, len(data) * 9 // 10):
        with pytest.raises(UnreadableImage):
            decode(data[:kept], size=32)


SMALL_FILES = [encoded(scene(0, (24, 16)), format) for format in FORMATS]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(SMALL_FILES), st.integers(0, 300), st.binary(min_size=1, max_size=4))
def test_a_damaged_file_gives_a_picture_or_a_reason(data, at, damage):
    try:
        picture = decode(data[:at] + damage + data[at + len(damage) :], size=16, max_pixels=10**6)
    except UnreadableImage as error:
        assert 0 < len(str(error)) < 200
    else:
        assert picture.image.mode == "RGB"


def test_files_that_are_no_picture(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.png").write_bytes(saved(PLAIN, "EPS"))
    (tmp_path / "cars.bmp").write_text("BMW, Audi and other makes of car")
    os.mkfifo(tmp_path / "pipe.jpg")
    reasons = {"empty.jpg": "empty", "page.png": "not a JPEG", "cars.bmp": "not a JPEG", "pipe.jpg": "regular"}
    for name, reason in {**reasons, "missing.jpg": "no such file"}.items():
        assert not looks_like_image(tmp_path / name)
        with pytest.raises(UnreadableImage, match=reason):
            decode(tmp_path / name, size=32)


def test_pictures_are_known_by_content(tmp_path):
    for format, data in zip(FORMATS, SMALL_FILES, strict=True):
        (path := tmp_path / "picture.txt").write_bytes(data)
        assert looks_like_image(path)
        assert decode(path, size=8).format == format


def test_the_pixel_limit_is_ours_and_adjustable():
    for data in SMALL_FILES:
        assert decode(data, size=8, max_pixels=24 * 16).width == 24
        with pytest.raises(UnreadableImage, match="24 x 16 is over the limit"):
            decode(data, size=8, max_pixels=24 * 16 - 1)


def test_a_huge_picture_is_refused_by_its_header():
    data = saved(PLAIN)
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data[24:29]
    with pytest.raises(UnreadableImage, match="60000 x 60000 is over the limit"):
        decode(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:], size=32)


def test_a_thumbnail_is_small_and_shows_the_picture():
    url = thumbnail(PLAIN)
    image = Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/webp;base64,"))))
    assert len(url) < 4000
    assert difference(image, PLAIN.resize((112, 84))) < 8


def test_recipes_and_sniffing_import_nothing_heavy():
    code = "import sys, quadlens.vision.recipe, quadlens.vision.formats; assert not {'PIL', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
