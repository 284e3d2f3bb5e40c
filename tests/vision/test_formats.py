"""The less common formats, and files that are easy to misread."""

import io
import struct

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps
from PIL.ExifTags import IFD, Base

from quadlens.errors import UnreadableImage
from quadlens.vision.decode import count_frames, decode, looks_like_image
from quadlens.vision.embedders import load
from quadlens.vision.recipe import Recipe
from tests.vision.scenes import difference, saved, scene, tiff

PLAIN = scene(0)
RGB, LEVELS = np.asarray(PLAIN), np.asarray(PLAIN.convert("L"))
LIGHT = np.where(RGB <= 10, RGB / 255 / 12.92, ((RGB / 255 + 0.055) / 1.055) ** 2.4)
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
PQ, HLG = 16, 18


def photoshop(planes, *, version=1, resources=b""):
    """An RGB document with no layers. Planes after the third are saved selections."""
    count, height, width = planes.shape
    header = b"8BPS" + struct.pack(">H6xHIIHH", version, count, height, width, 8 * planes.itemsize, 3)
    sections = bytes(4) + struct.pack(">I", len(resources)) + resources + bytes(4 * version)
    return header + sections + bytes(2) + planes.astype(planes.dtype.newbyteorder(">")).tobytes()


FILES = {
    "lossless.jxl": ("JXL", lambda: imagecodecs.jpegxl_encode(RGB, effort=1)),
    "lossy.jxl": ("JXL", lambda: imagecodecs.jpegxl_encode(RGB, level=90, effort=1)),
    "16-bit.jxl": ("JXL", lambda: imagecodecs.jpegxl_encode(RGB.astype("u2") * 257, effort=1)),
    "alpha.jxl": ("JXL", lambda: imagecodecs.jpegxl_encode(np.asarray(PLAIN.convert("RGBA")), effort=1)),
    "boxed.jp2": ("JPEG2000", lambda: imagecodecs.jpeg2k_encode(RGB, codecformat="jp2")),
    "12-bit.j2k": (
        "JPEG2000",
        lambda: imagecodecs.jpeg2k_encode(RGB.astype("u2") * 16, bitspersample=12, codecformat="j2k"),
    ),
    "plain.psd": ("PSD", lambda: photoshop(RGB.transpose(2, 0, 1))),
    "16-bit.psb": ("PSD", lambda: photoshop(RGB.transpose(2, 0, 1).astype("u2") * 257, version=2)),
    "plain.ppm": ("PNM", lambda: saved(PLAIN, "PPM")),
    "plain.tga": ("TGA", lambda: saved(PLAIN, "TGA")),
    "run-length.tga": ("TGA", lambda: saved(PLAIN, "TGA", compression="tga_rle")),
    "half.exr": ("EXR", lambda: imagecodecs.exr_encode(LIGHT.astype("f2"))),
    "alpha.exr": ("EXR", lambda: imagecodecs.exr_encode(np.dstack([LIGHT, np.ones_like(LEVELS)]).astype("f4"))),
}


@pytest.mark.parametrize("name", FILES)
def test_a_format_shows_the_picture_at_any_size_and_is_refused_when_cut_or_too_large(name, tmp_path, capfd):
    format, data = FILES[name][0], bytes(FILES[name][1]())
    (path := tmp_path / "unnamed").write_bytes(data)
    assert looks_like_image(path) == (format != "TGA")
    picture, small = decode(data, size=240), decode(data, size=30).image
    assert (picture.format, picture.width, picture.height, picture.frames) == (format, *PLAIN.size, 1)
    assert difference(picture.image, PLAIN) < 5
    assert 30 <= small.height < 90
    assert difference(small, PLAIN.resize(small.size, Image.Resampling.BOX)) < 9
    assert capfd.readouterr().err == ""
    with pytest.raises(UnreadableImage, match="damaged"):
        decode(data[: len(data) // 2], size=240)
    with pytest.raises(UnreadableImage, match="320 x 240 is over the limit"):
        decode(data, size=240, max_pixels=1000)


def test_a_jpeg_xl_made_of_a_camera_jpeg_keeps_its_orientation_and_time():
    exif = Image.Exif()
    exif[Base.Orientation], exif[IFD.Exif] = 6, {Base.DateTimeOriginal: "2019:07:04 18:30:05"}
    picture = decode(bytes(imagecodecs.jpegxl_encode_jpeg(saved(PLAIN, "JPEG", exif=exif))), size=240)
    assert (picture.width, picture.height, picture.taken) == (240, 320, "2019-07-04T18:30:05")
    assert difference(picture.image, PLAIN.transpose(Image.Transpose.ROTATE_270)) < 5


def test_an_animated_jpeg_xl_has_frames():
    data = bytes(imagecodecs.jpegxl_encode(np.stack([RGB, ~RGB]), effort=1))
    assert count_frames(data) == 2
    assert difference(decode(data, size=240, frame=1).image, ImageOps.invert(PLAIN)) == 0


def test_a_photoshop_file_with_no_composite_is_not_taken_for_a_blank_picture():
    version = struct.pack(">IB", 1, False) + 2 * (struct.pack(">I", 1) + b"\0P") + struct.pack(">I", 1)
    resource = b"8BIM" + struct.pack(">HHI", 1057, 0, len(version)) + version + b"\0"
    with pytest.raises(UnreadableImage, match="Maximize Compatibility"):
        decode(photoshop(np.full((3, 8, 8), 255, "u1"), resources=resource), size=8)


def dng(preview, orientation=1):
    """A camera's DNG of the plain picture: a tiny thumbnail first, then the sensor's mosaic and perhaps a preview."""
    mosaic = np.take_along_axis(LIGHT, np.tile([[0, 1], [1, 2]], (120, 160))[..., None], 2)[..., 0]
    from_xyz = [3.2406, -1.5372, -0.4986, -0.9689, 1.8758, 0.0415, 0.0557, -0.2040, 1.0570]
    camera = [
        (50706, "B", 4, (1, 4, 0, 0)),
        (271, "s", 0, "Acme"),
        (272, "s", 0, "One"),
        (274, "H", 1, orientation),
        (306, "s", 0, "2019:07:04 18:30:05"),
        (50721, "2i", 9, [part for value in from_xyz for part in (round(value * 10_000), 10_000)]),
        (50728, "2I", 3, (1,) * 6),
    ]
    sensor = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 65535)]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(RGB[::10, ::10], subfiletype=1, subifds=1 + bool(preview), extratags=camera, metadata=None)
        if preview:
            writer.write(np.asarray(preview), subfiletype=1, compression="jpeg", rowsperstrip=9999, metadata=None)
        writer.write((mosaic * 65535).astype("u2"), photometric="cfa", extratags=sensor, metadata=None)
    return file.getvalue()


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_raw_file_is_its_preview_turned_upright(orientation):
    preview = scene(1)  # Not what the sensor saw, so that the two can be told apart
    picture = decode(dng(preview, orientation), size=240)
    preview.getexif()[Base.Orientation] = orientation
    upright = ImageOps.exif_transpose(preview)
    assert (picture.format, picture.width, picture.height) == ("RAW", *upright.size)
    assert picture.taken == "2019-07-04T18:30:05"
    assert difference(picture.image, upright) < 5


@pytest.mark.parametrize("preview", [None, scene(1, (64, 48)), scene(1, (320, 180))], ids=["none", "small", "cropped"])
def test_a_raw_file_with_no_fit_preview_is_developed(preview):
    picture = decode(dng(preview, orientation=6), size=240)
    assert difference(picture.image, PLAIN.transpose(Image.Transpose.ROTATE_270)) < 16


def test_a_raw_file_that_is_cut_short_is_refused():
    data = dng(None)
    with pytest.raises(UnreadableImage, match="damaged"):
        decode(data[: len(data) // 2], size=240)


JPEGS = {
    "baseline": {},
    "restarts": {"restart_marker_rows": 1},
    "progressive": {"progressive": True},
    "with a thumbnail": {"comment": saved(scene(1, (32, 24)), "JPEG")},
}


@pytest.mark.parametrize("kind", JPEGS)
@pytest.mark.parametrize("size", [240, 20])
def test_a_jpeg_is_whole_by_its_pixels_whatever_its_ending(kind, size):
    data = saved(PLAIN, "JPEG", **JPEGS[kind])
    expected = decode(data, size=size).image
    for ending in (b"", b"\0\0\x01\x0aSEFH trailer", b"\xff\xd9 a motion photo's \xff\xda video"):
        assert difference(decode(data[:-2] + ending, size=size).image, expected) == 0
    for kept in (len(data) // 3, len(data) * 7 // 10):
        for ending in (b"\xff\xd9", bytes(len(data) - kept)):
            with pytest.raises(UnreadableImage, match="damaged JPEG"):
                decode(data[:kept] + ending, size=size)


def test_a_jpeg_whose_plain_bottom_is_coded_as_zeros_is_whole():
    page = Image.new("L", (512, 2048), 255)
    page.paste(PLAIN, (0, 0))
    data = saved(page, "JPEG", optimize=True)
    assert bytes(100) in data[-200:]
    assert difference(decode(data, size=512).image, page) < 1


@pytest.mark.parametrize(
    ("dtype", "nodata", "written"),
    [
        ("f4", -9999, "-9999"),
        ("f4", np.finfo("f4").min, "-3.40282e+38"),
        ("i2", -32768, "-32768"),
        ("u2", 65535, "65535"),
    ],
)
def test_a_maps_nodata_value_does_not_set_the_range(dtype, nodata, written):
    heights = LEVELS.astype(dtype) + 1000
    heights[:, :40] = nodata
    shown = np.asarray(decode(tiff(heights, extratags=[(42113, "s", 0, written)]), size=240).image.convert("L"))
    assert not shown[:, :40].any()
    assert difference(Image.fromarray(shown[:, 40:]), ImageOps.autocontrast(Image.fromarray(LEVELS[:, 40:]))) < 1


def pyramid(layout):
    """Levels 1024, 256 and 64 wide, each of its own brightness."""
    levels = [np.full((side * 3 // 4, side, 3), side // 8, np.uint8) for side in (1024, 256, 64)]
    with tifffile.TiffWriter(file := io.BytesIO(), ome=layout == "ome") as writer:
        for number, level in enumerate(levels):
            options = {"tile": (64, 64), "compression": "zlib", "subfiletype": min(number, 1)}
            if layout in ("subifds", "ome") and not number:
                options["subifds"] = 2
            if layout == "aperio":
                options |= {"description": "Aperio Image Library v12\n1024x768", "subfiletype": 0}
            writer.write(level, metadata={} if layout in ("shaped", "ome") else None, **options)
            if layout == "aperio" and not number:
                writer.write(RGB[:90, :120], description="Aperio Image Library v12\n-> 120x90", metadata=None)
        if layout == "aperio":
            writer.write(RGB, subfiletype=1, description="Aperio Image Library v12\nlabel 320x240", metadata=None)
    return file.getvalue()


@pytest.mark.parametrize("layout", ["pages", "shaped", "subifds", "ome", "aperio"])
def test_a_pyramid_is_one_picture_read_at_the_smallest_level_that_serves(layout):
    def level(**options):
        picture = decode(data, **options)
        assert (picture.width, picture.height, picture.frames) == (1024, 768, 1)
        return 8 * picture.image.getpixel((0, 0))[0]

    data = pyramid(layout)
    assert [level(size=size) for size in (16, 100, 400)] == [64, 256, 1024]
    assert level(size=16, crop=(512, 512, 640, 640)) == 256
    assert level(size=400, max_pixels=100_000) == 256
    with pytest.raises(UnreadableImage, match="over the limit"):
        decode(data, size=16, max_pixels=1000)


def test_pages_of_different_sizes_are_no_pyramid():
    data = saved(PLAIN, "TIFF", save_all=True, append_images=[scene(1, (160, 120))])
    assert count_frames(data) == 2


def hdr_codes(transfer):
    """The plain picture with white at 203 nits, and a lamp in its corner, by the formulas of BT.2100."""
    nits = 203 * LIGHT @ TO_BT2020.T
    nits[:20, :20] = 900
    if transfer == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    light = nits / 1000 * ((nits / 1000 @ [0.2627, 0.678, 0.0593])[..., None] + 1e-9) ** (-0.2 / 1.2)
    return np.where(
        light <= 1 / 12, np.sqrt(3 * light), 0.17883277 * np.log(12 * light.clip(1 / 12) - 0.28466892) + 0.55991073
    )


def hdr_file(format, transfer):
    codes = (hdr_codes(transfer).clip(0, 1) * 1023).round().astype("u2")
    options = {"bitspersample": 10, "primaries": 9, "transfer": transfer}
    if format == "AVIF":
        return bytes(imagecodecs.avif_encode(codes, level=90, speed=10, matrix=9, **options))
    if format == "JXL":
        return bytes(imagecodecs.jpegxl_encode(codes, effort=1, **options))
    if format == "PNG":
        data, chunk = bytes(imagecodecs.png_encode(codes << 6)), b"cICP" + bytes([9, transfer, 0, 1])
        return data[:33] + struct.pack(">I8sI", 4, chunk, imagecodecs.zlib_crc32(chunk)) + data[33:]
    signal = {"color_primaries": 9, "transfer_characteristics": transfer, "matrix_coefficients": 9}
    pillow_heif.from_bytes("RGB;16", PLAIN.size, (codes << 6).tobytes()).save(
        file := io.BytesIO(), quality=80, **signal
    )
    return file.getvalue()


@pytest.mark.parametrize("format", ["AVIF", "HEIC", "JXL", "PNG"])
@pytest.mark.parametrize("transfer", [PQ, HLG])
def test_an_hdr_picture_looks_like_its_ordinary_export_and_finds_it_first(format, transfer):
    encoder = load(Recipe("classic"))
    picture = encoder.decode(hdr_file(format, transfer))
    washed_out = Image.fromarray((hdr_codes(transfer).clip(0, 1) * 255).astype(np.uint8))
    assert difference(picture.image, PLAIN) < 8 < difference(washed_out, PLAIN) / 2
    assert min(picture.image.getpixel((5, 5))) > 245
    others = encoder.embed_pictures([encoder.decode(each) for each in (PLAIN, washed_out, scene(1))])
    assert np.argmax(others @ encoder.embed_pictures([picture])[0]) == 0
