import io
import struct

import numpy as np
import pytest
import soundfile

import ragzarr as rz
from ragzarr.schema.media import sounds
from tests.fields.helpers import equal, ramp, stored

CLIP = ramp((400, 2), "int16", 37)


def written(frames, format="WAV", subtype="PCM_16", rate=8000):
    out = io.BytesIO()
    soundfile.write(out, frames, rate, subtype, format=format)
    return out.getvalue()


def by_the_book(path):
    """(frames, rate) by the WAV specification, with integers at the top of 16 or 32 bits."""
    file = path.read_bytes()
    order, chunks, at = ">" if file[:4] == b"RIFX" else "<", {}, 12
    while at + 8 <= len(file):
        name, size = struct.unpack_from(f"{order}4sI", file, at)
        if name == b"data" and b"ds64" in chunks:
            size = struct.unpack_from("<Q", chunks[b"ds64"], 8)[0]
        chunks[name] = file[at + 8 : at + 8 + size]
        at += 8 + size + size % 2
    code, channels, rate, _, block = struct.unpack_from(f"{order}HHIIH", chunks[b"fmt "])
    if code == 0xFFFE:
        code = struct.unpack_from(f"{order}I", chunks[b"fmt "], 24)[0]
    width, raw = block // channels, np.frombuffer(chunks[b"data"], np.uint8)
    if code == 3:
        values = raw.view(f"{order}f{width}").astype(f"f{width}")
    elif code == 7:
        bits = (~raw).astype(np.int16)
        size = ((((bits & 15) << 3) + 132) << ((bits >> 4) & 7)) - 132
        values = np.where(bits & 128, -size, size)
    elif width == 1:
        values = (raw.astype(np.int16) - 128) << 8
    else:
        little = raw.reshape(-1, width)[:, :: -1 if order == ">" else 1]
        values = np.pad(little, ((0, 0), (width % 2, 0))).view("<i2" if width == 2 else "<i4")
    return values.reshape(-1, channels), rate


def test_awkward_wavs(url, data):
    paths = sorted((data / "wav_awkward").glob("*.wav"))
    assert len(paths) == 13
    together = stored(url, rz.Audio(None, (None, None), "float64"), paths)[:]
    for path, scaled in zip(paths, together, strict=True):
        frames, rate = by_the_book(path)
        assert sounds.header(path) == (frames.shape, frames.dtype, rate)
        equal(stored(url, rz.Audio(rate, (None, None), frames.dtype), [path])[0], frames)
        full = 1 if frames.dtype.kind == "f" else 2.0 ** (8 * frames.itemsize - 1)
        equal(scaled, frames.astype(float) / full)


def test_spoken_digits(url, data):
    paths = sorted((data / "fsdd" / "recordings").glob("*.wav"))
    found = stored(url, rz.Audio(8000, dtype="int16"), paths)
    equal(found[:], [by_the_book(path)[0][:, 0] for path in paths])


def test_files_are_scaled_and_arrays_are_not(url):
    given = [written(CLIP), io.BytesIO(written(CLIP, "FLAC")), CLIP]
    scaled = CLIP / np.float32(32768)
    equal(stored(url, rz.Audio(8000, (None, 2)), given)[:], [scaled, scaled, CLIP.astype("f4")])


def test_a_file_of_several_blocks(url):
    long = ramp((2**22 + 5,), "int16")
    equal(stored(url, rz.Audio(8000, dtype="int16"), [written(long)])[0], long)


def test_a_wav_from_a_pipe_has_no_sizes(url):
    file = bytearray(written(CLIP))
    file[4:8] = file[40:44] = b"\xff" * 4
    equal(stored(url, rz.Audio(8000, (None, 2), "int16"), [file])[0], CLIP)


@pytest.mark.parametrize("format", ["AIFF", "AU", "CAF", "FLAC", "RF64", "W64"])
def test_other_containers(url, format):
    equal(stored(url, rz.Audio(8000, (None, 2), "int16"), [written(CLIP, format)])[0], CLIP)


def test_a_lossy_file_reads_as_floats(url):
    tone = np.sin(np.arange(8000) / 5) / 2
    file = written(tone, "OGG", "VORBIS")
    assert np.abs(stored(url, rz.Audio(8000), [file])[0] - tone).mean() < 0.05
    with pytest.raises(rz.DTypeError, match="cut short"):
        stored(url, rz.Audio(8000), [file[:-100]])


def claiming(frames):
    file = bytearray(written(CLIP, "FLAC"))
    file[21] = file[21] & 0xF0 | frames >> 32
    file[22:26] = struct.pack(">I", frames % 2**32)
    return bytes(file)


@pytest.mark.parametrize(
    ("file", "dtype", "message"),
    [
        (written(CLIP, rate=16000), "int16", "16000 Hz, but the field's is 8000"),
        (written(CLIP[:, 0]), "int16", "on axis 1"),
        (written(CLIP, subtype="PCM_24"), "int16", 'dtype="int32"'),
        (written(CLIP, subtype="PCM_32"), "float32", 'dtype="float64"'),
        (written(CLIP, subtype="FLOAT"), "int32", 'dtype="float32"'),
        (written(CLIP * 1e300, subtype="DOUBLE"), "float32", "cannot hold"),
        (written(CLIP)[:-100], "int16", "cut short"),
        (written(CLIP, "AIFF")[:-100], "int16", "cut short"),
        (written(CLIP, "RF64")[:-100], "int16", "cut short"),
        (written(CLIP, "W64")[:-100], "int16", "cut short"),
        (written(CLIP, "AU")[:-100], "int16", "cut short"),
        (written(CLIP, "FLAC")[:-10], "int16", "cut short|not a readable"),
        (claiming(2**35), "int16", "over the limit"),
        (b"", "int16", "not a readable sound"),
        (b"<html>404</html>" * 9, "int16", "not a readable sound"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_refusals(url, tmp_path, file, dtype, message):
    (tmp_path / "clip.raw").write_bytes(file)
    for given in (file, tmp_path / "clip.raw"):
        with pytest.raises(rz.Error, match=f'"x" row 0: .*({message})'):
            stored(url, rz.Audio(8000, (None, 2), dtype), [given])
