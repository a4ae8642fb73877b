import io
import json
import os
import struct
import threading
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import png
import pytest

import ragzarr as rz
from ragzarr.schema.media import images
from tests.fields.helpers import equal, ramp, saved, stored

ANY = (None, None, None)
PHOTO = ramp((6, 4, 3))
DEEP = ramp((3, 5, 4), "uint16", 1021)


def by_pypng(path):
    """The policy, spelled out on the samples of a pure-Python decoder."""
    width, height, rows, info = png.Reader(bytes=path.read_bytes()).read()
    dtype = np.uint16 if info["bitdepth"] == 16 else np.uint8
    samples = np.array([list(row) for row in rows], dtype).reshape(height, width, info["planes"])
    if info["planes"] == 1 and not info["greyscale"]:
        return np.array(info["palette"], np.uint8)[samples[..., 0]]
    white = np.iinfo(dtype).max
    pixels = samples * dtype(white // (2 ** info["bitdepth"] - 1))
    if "transparent" in info:
        opaque = (samples != info["transparent"]).any(axis=2, keepdims=True)
        return np.concatenate([pixels, opaque * dtype(white)], axis=2)
    return pixels


@pytest.mark.parametrize("encoding", [None, "png"])
def test_pngsuite(url, data, encoding):
    paths = sorted((data / "pngsuite").glob("*.png"))
    assert len(paths) == 161
    found = stored(url, rz.Image(ANY, "uint16", encoding=encoding), paths)
    for path, pixels, shape in zip(paths, found[:], found.shapes[:].tolist(), strict=True):
        expected = by_pypng(path)
        assert np.array_equal(pixels, expected), path.name
        assert images.header(path) == (expected.shape, expected.dtype, "png")
        assert tuple(shape) == expected.shape


@pytest.mark.parametrize("encoding", [None, "jpeg"])
def test_awkward_jpegs(url, data, encoding):
    paths = sorted((data / "jpeg_awkward").glob("*.jpg"))
    assert len(paths) == 11
    found = stored(url, rz.Image(encoding=encoding), paths)
    for row, path in enumerate(paths):
        with PIL.Image.open(path) as image:
            expected = np.array(PIL.ImageOps.exif_transpose(image).convert("RGB"))
        equal(found[row], expected)
        assert tuple(found.shapes[row]) == images.header(path).shape == expected.shape
    # A second opinion: the landscapes are one photo, which another decoder reads unturned.
    upright = imagecodecs.jpeg8_decode(paths[1].read_bytes())[::8, ::8].astype(int)
    assert all(np.abs(each - upright).mean() < 4 for each in found[:9, ::8, ::8])


def test_coco_photos_keep_their_bytes_and_size(tmp_path, data):
    paths = sorted((data / "coco" / "images").glob("*.jpg"))
    found = stored(tmp_path / "ds", rz.Image(encoding="jpeg"), paths)
    files = [each.tobytes() for each in rz.open(tmp_path / "ds")["x/bytes"]]
    assert files == [path.read_bytes() for path in paths]
    size = sum(each.stat().st_size for each in tmp_path.rglob("*") if each.is_file())
    assert size <= 1.02 * sum(map(len, files))
    sizes = json.loads((data / "coco" / "instances.json").read_bytes())["images"]
    sizes = {each["file_name"]: [each["height"], each["width"], 3] for each in sizes}
    for shard in (tmp_path / "ds" / "x" / "bytes" / "data").glob("c.*"):
        shard.unlink()  # shapes need none of them
    assert found.shapes[:].tolist() == [sizes[path.name] for path in paths]


@pytest.mark.parametrize("format", ["png", "jpeg", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(url, format, orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    file = saved(PHOTO, format, exif=exif)
    expected = np.array(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(file))))
    assert expected.shape == ((4, 6, 3) if orientation > 4 else (6, 4, 3))
    loaded = PIL.Image.open(io.BytesIO(file))
    loaded.load()
    equal(stored(url, rz.Image(encoding="jpeg"), [file, loaded])[:], [expected] * 2)
    assert images.header(file).shape == expected.shape


def test_damaged_exif_is_ignored(url):
    for exif in (b"Exif\0\0junk", b"Exif\0\0II*\0\xff\xff\0\0"):
        equal(stored(url, rz.Image(), [saved(PHOTO, "png", exif=exif)])[0], PHOTO)


def test_every_way_to_give_a_file(url, tmp_path):
    path = tmp_path / "价格 1.jpeg"  # the name says nothing about the format
    path.write_bytes(file := saved(PHOTO, "png", compress_level=0))
    with open(path, "rb") as stream, PIL.Image.open(path) as image:
        given = [path, str(path), file, bytearray(file), stream, stream, image]
        equal(stored(url, rz.Image(encoding="png"), given)[:], [PHOTO] * 7)
    assert {each.tobytes() for each in rz.open(url)["x/bytes"]} == {file}


def test_a_changed_pil_image_is_not_replaced_by_its_file(url):
    image = PIL.Image.open(io.BytesIO(saved(PHOTO, "png")))
    image.putpixel((0, 0), (1, 2, 3))
    small = PIL.Image.open(io.BytesIO(saved(ramp((32, 32, 3)), "jpeg")))
    small.draft("RGB", (8, 8))
    found = stored(url, rz.Image(encoding="png"), [image, small])
    equal(found[:], [np.array(image), np.array(small)])


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_16_bits_are_never_cut(url, channels):
    pixels = DEEP[..., :channels].copy()
    file = imagecodecs.png_encode(pixels)
    for given in (pixels, file, PIL.Image.open(io.BytesIO(file))):
        equal(stored(url, rz.Image(ANY, "uint16", encoding="png"), [given])[0], pixels)
    with pytest.raises(rz.DTypeError, match='16 bits.*dtype="uint16"'):
        stored(url, rz.Image(ANY), [file])


def test_16_bits_in_other_formats(url):
    rgb, grey = DEEP[..., :3].copy(), DEEP[..., :1].copy()
    planes = np.moveaxis(rgb, 2, 0).copy()
    files = [
        imagecodecs.tiff_encode(rgb, photometric="rgb"),
        imagecodecs.tiff_encode(planes, photometric="rgb", planarconfig="separate"),
        saved(grey[..., 0], "tiff"),
        b"P5 5 3 65535\n" + grey.astype(">u2").tobytes(),
    ]
    equal(stored(url, rz.Image(ANY, "uint16"), files)[:], [rgb, rgb, grey, grey])
    with pytest.raises(rz.DTypeError, match="16 bits"):
        stored(url, rz.Image(ANY, "uint16"), [b"P6 5 3 65535\n" + rgb.astype(">u2").tobytes()])


@pytest.mark.parametrize("encoding", [None, "png"])
def test_channels_change_only_where_nothing_is_lost(url, encoding):
    grey = PHOTO[..., 0].copy()
    as_rgb, opaque = np.dstack([grey] * 3), np.dstack([PHOTO, np.full_like(grey, 255)])

    def fitted(shape, pixels):
        return stored(url, rz.Image(shape, encoding=encoding), [saved(pixels, "png")])[0]

    equal(fitted((None, None, 3), grey), as_rgb)
    equal(fitted((None, None, 3), opaque), PHOTO)
    equal(fitted((None, None, 4), PHOTO), opaque)
    equal(fitted((None, None), as_rgb), grey)
    with pytest.raises(rz.ShapeError, match="transparency.*None, None, None"):
        fitted((None, None, 3), np.dstack([PHOTO, grey]))
    with pytest.raises(rz.ShapeError, match="is colour"):
        fitted((None, None), PHOTO)
    with pytest.raises(rz.ShapeError, match="2 axes"):
        stored(url, rz.Image(encoding=encoding), [grey])


def test_jpeg_loses_nothing_unless_given_a_quality(url):
    smooth = ramp((16, 16, 1), step=1).repeat(3, axis=2)
    equal(stored(url, rz.Image(encoding="jpeg"), [smooth, saved(smooth, "bmp")])[:], [smooth] * 2)
    found = stored(url, rz.Image(encoding="jpeg", quality=90), [smooth])[0]
    assert rz.open(url)["x/bytes", 0, :2].tobytes() == b"\xff\xd8"
    assert 0 < np.abs(found.astype(int) - smooth).max() < 10


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


@pytest.mark.parametrize("encoding", [None, "jpeg", "png"])
def test_broken_files_name_themselves(url, tmp_path, rng, encoding):
    noise = rng.integers(0, 256, (64, 64, 3), np.uint8)
    whole, frames = saved(noise, "png"), [PIL.Image.fromarray(noise[::-1])]
    bomb = chunk(b"IHDR", struct.pack(">IIBBBBB", 10**5, 10**5, 16, 2, 0, 0, 0))
    for file, message in [
        (b"", "not a readable image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "not a readable image"),
        (saved(noise, "jpeg")[:-900], "damaged"),
        (whole[:-900], "damaged"),
        (whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:], "damaged"),
        (whole[:8] + bomb + whole[33:], "too large to decode"),
        (saved(noise, "gif", save_all=True, append_images=frames), "several frames"),
    ]:
        (tmp_path / "bad.img").write_bytes(file)
        with pytest.raises(rz.Error, match=f'"x" row 1: .*bad.img.*{message}'):
            stored(url, rz.Image(encoding=encoding), [noise, tmp_path / "bad.img"])
    with pytest.raises(FileNotFoundError, match="absent.png"):
        stored(url, rz.Image(encoding=encoding), [tmp_path / "absent.png"])
    with pytest.raises(rz.DTypeError, match="not a regular file"):
        stored(url, rz.Image(encoding=encoding), [tmp_path])


def test_nothing_is_stored_that_would_be_refused_on_reading(url, monkeypatch):
    found = stored(url, rz.Image(encoding="png"), [PHOTO])
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(rz.ShapeError, match="row 0: .*MAX_IMAGE_PIXELS"):
        found[0]
    with pytest.raises(rz.ShapeError, match="Leave encoding out"):
        stored(url, rz.Image(encoding="png"), [PHOTO])


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two cores")
def test_a_batch_decodes_on_threads(url, rng, monkeypatch):
    file = saved(rng.integers(0, 256, (600, 600, 3), np.uint8), "jpeg")
    found = stored(url, rz.Image(encoding="jpeg", optional=True), [None, *[file] * 6])
    expected, threads, real = found[1], set(), PIL.Image.open

    def spy(*arguments, **options):
        threads.add(threading.current_thread().name)
        return real(*arguments, **options)

    monkeypatch.setattr(PIL.Image, "open", spy)
    equal(found[:], [None, *[expected] * 6])
    assert any(name.startswith("ragzarr-codec") for name in threads)


def test_a_mask_keeps_the_files_numbers(url):
    numbers = ramp((3, 4), step=1) % 4
    palette = PIL.Image.fromarray(numbers)
    palette.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    two_bits = io.BytesIO()
    png.Writer(4, 3, greyscale=True, bitdepth=2).write(two_bits, numbers.tolist())
    given = [palette, saved(palette, "png"), two_bits.getvalue(), saved(numbers > 1, "png")]
    equal(stored(url, rz.Mask(), given)[:], [numbers] * 3 + [(numbers > 1).astype(np.uint8)])
    equal(stored(url, rz.Mask(dtype="bool"), given[3:])[0], numbers > 1)
