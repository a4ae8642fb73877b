"""Each fast frame against the general path, and against a decoder that forgives nothing."""

import math

import numcodecs
import numpy as np
import pytest
import zstandard
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ragzarr.format import frames, runs
from ragzarr.format.checksum import all_intact
from ragzarr.format.chunks import COMPRESSIONS, LEAD, ChunkCodec
from ragzarr.format.contents import Contents
from ragzarr.format.frames import BLOCK
from ragzarr.format.spec import DTYPES
from ragzarr.format.types import scratch
from tests.support.checks import noise, same

AROUND_BLOCKS = [1, 2, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK, 2 * BLOCK + 5]


def strictly(frame):
    """Walks the blocks by RFC 8878, then decodes as a stream, which enforces the window."""
    at, last = zstandard.frame_header_size(frame), False
    while not last:
        header = int.from_bytes(frame[at : at + 3], "little")
        last, kind, size = header & 1, header >> 1 & 3, header >> 3
        assert size <= BLOCK
        at += 3 + (1 if kind == 1 else size)
    assert at == len(frame)
    stream = zstandard.ZstdDecompressor().decompressobj()
    data = b"".join(stream.decompress(frame[i : i + 999]) for i in range(0, len(frame), 999))
    assert stream.eof
    assert len(data) == zstandard.frame_content_size(frame)
    return data


def test_the_strict_decoder_refuses_an_oversized_block():
    size = BLOCK + 1
    frame = frames.STORED + size.to_bytes(4, "little") + (size << 3 | 3).to_bytes(3, "little")
    with pytest.raises(AssertionError):
        strictly(frame + b"\0")


@st.composite
def parts(draw):
    """(tile, shape, dtype), with runs and gaps on both sides of a block's size."""
    if draw(st.booleans()):
        tile = tuple(draw(st.lists(st.integers(1, 24), min_size=1, max_size=4)))
        shape = tuple(draw(st.sampled_from([edge, draw(st.integers(1, edge))])) for edge in tile)
        return tile, shape, draw(st.sampled_from(DTYPES))
    run, gap = draw(st.sampled_from(AROUND_BLOCKS)), draw(st.sampled_from([0, *AROUND_BLOCKS]))
    outer = draw(st.sampled_from([((), ()), ((3,), (2,)), ((2,), (2,)), ((2, 2), (2, 1))]))
    return (*outer[0], run + gap), (*outer[1], run), "uint8"


@settings(max_examples=300)
@given(parts(), st.sampled_from(COMPRESSIONS), st.sampled_from(["noise", "sparse", "zeros"]))
@example(((BLOCK,), (BLOCK,), "uint8"), None, "noise")
@example(((2 * BLOCK,), (2 * BLOCK,), "uint8"), "zstd", "zeros")
def test_a_chunk_equals_the_general_path(case, compression, content):
    tile, shape, dtype = case
    part = noise(np.random.default_rng(0), shape, dtype)
    if content != "noise":
        part.reshape(-1)[0 if content == "zeros" else part.size // 50 :] = 0
    padded = np.zeros(tile, dtype)
    padded[tuple(map(slice, shape))] = part
    codec = ChunkCodec(tile, np.dtype(dtype), compression)
    chunk = b"".join(codec.encode(np.asfortranarray(part)))

    frame = bytes(numcodecs.CRC32C(location="end").decode(chunk))
    general = {"gzip": numcodecs.GZip, "blosc": numcodecs.Blosc, "lz4": numcodecs.Blosc}
    assert bytes(general.get(compression, numcodecs.Zstd)().decode(frame)) == padded.tobytes()
    if codec.zstd:
        assert strictly(frame) == padded.tobytes()
    same(codec.decode(bytearray(LEAD) + chunk, LEAD, LEAD + len(chunk), shape), part)
    same(codec.decode(bytearray(chunk), 0, len(chunk), shape), part)  # not aligned
    foreign = bytearray(numcodecs.Zstd(3).encode(padded) + bytes(4))
    same(ChunkCodec(tile, np.dtype(dtype), "auto").decode(foreign, 0, len(foreign), shape), part)


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=30),
    st.sampled_from([(), (1,), (3,), (2, 5), (300,)]),
    st.sampled_from(DTYPES),
    st.sampled_from([9, 10, 20_000]),
    st.randoms(),
)
def test_a_run_equals_its_chunks_one_by_one(heights, inner, dtype, edge, random):
    rng = np.random.default_rng(0)
    samples = [noise(rng, (height, *inner), dtype) for height in heights]
    codec = ChunkCodec((edge, *inner), np.dtype(dtype), None)
    run, starts, lengths = runs.encode_run(codec, samples, np.array([s.nbytes for s in samples]))
    for sample, start, length in zip(samples, starts, lengths, strict=True):
        assert run[start : start + length] == b"".join(codec.encode(sample))

    memory = scratch(LEAD + len(run) + 16)
    memory[LEAD:-16] = run
    starts, stops = starts + LEAD, starts + LEAD + lengths
    assert all_intact(memory, starts, stops)
    contents = Contents(codec, np.stack([starts, lengths], axis=1), np.array(heights))
    slots = slice(random.randrange(len(heights)), len(heights))
    assert not list(contents.others(slots))
    same(contents.views(slots, memory, 0), samples[slots])
    memory[random.randrange(LEAD, stops[-1])] ^= 1 << random.randrange(8)
    assert not all_intact(memory, starts, stops)
    assert contents.views(slice(0, len(heights)), memory, 0) is None


@given(
    st.lists(st.tuples(st.integers(1, 2**16), st.sampled_from([1, 4, 256])), min_size=1, max_size=4)
)
def test_a_compressed_run_equals_its_chunks_one_by_one(forms):
    rng = np.random.default_rng(0)
    samples = [rng.integers(values, size=size, dtype="uint8") for size, values in forms]
    codec = ChunkCodec((max(map(len, samples)),), np.dtype("uint8"), "zstd")
    run, starts, lengths = runs.encode_run(codec, samples, np.array([s.nbytes for s in samples]))
    for sample, start, length in zip(samples, starts, lengths, strict=True):
        assert run[start : start + length] == b"".join(codec.encode(sample))


@pytest.mark.parametrize("wrong", [(3, 4), (5, 4), (4, 3), (2, 8)])
@pytest.mark.parametrize("tile", [(9, 4), (9, 9)])
def test_a_stored_frame_refuses_another_shape(rng, tile, wrong):
    codec = ChunkCodec(tile, np.dtype("int16"), None)
    chunk = bytearray().join(codec.encode(noise(rng, (4, 4), "int16")))
    with pytest.raises(ValueError, match="sidecar"):
        codec.decode(chunk, 0, len(chunk), wrong)


def test_auto_compresses_masks_and_short_runs_but_not_noise(rng):
    def ratio(part, tile):
        return sum(map(len, ChunkCodec(tile, part.dtype, "auto").encode(part))) / part.nbytes

    mask = np.add.outer(np.arange(400), np.arange(500)) > 450
    assert ratio(mask, (640, 640)) < 0.05
    assert 1 < ratio(noise(rng, (400, 500), "uint8") >> 2, (640, 640)) < 1.02
    assert ratio(noise(rng, (400, 2), "uint8"), (640, 640)) < 1 + 7 / 2
    assert math.isclose(ratio(np.zeros(2000, "uint8"), (4000,)), 1, rel_tol=0.02)
