"""Streams sorted frames into staged shards. No shard is ever whole in memory unless it is small."""

import collections
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from ragzarr.commit.staging import Staging
from ragzarr.compute.recut.batches import Frames, aligned, offsets
from ragzarr.format import keys, shards
from ragzarr.format.chunks import ChunkCodec
from ragzarr.format.grid import stretches
from ragzarr.format.manifest import ArrayMeta
from ragzarr.format.types import Buffer, Shape, ShardKey
from ragzarr.storage.remote import RemoteStorage

_UPLOADS = 16


class Uploader:
    """Stages objects. For a bucket, up to `part` bytes of whole ones go in the background."""

    def __init__(self, staging: Staging, part: int) -> None:
        self.staging, self._part = staging, part
        if isinstance(staging.storage, RemoteStorage):
            staging.storage.part_bytes = part
        self.shards: list[tuple[str, ShardKey, str]] = []  # (array, shard, tag)
        self._pool = ThreadPoolExecutor(_UPLOADS, "ragzarr")
        self._sent: collections.deque[tuple[Future[None], int]] = collections.deque()

    def put(self, key: str, pieces: Iterator[Buffer]) -> None:
        if not self.staging.storage.remote:
            self.staging.put(key, pieces)
            return
        body = bytearray()
        for piece in pieces:
            body += piece
            if len(body) > self._part:
                self._wait(0)
                pieces = itertools.chain(iter([body]), pieces)
                del body, piece
                self.staging.put(key, pieces)
                return
        self._wait(self._part - len(body))
        self._sent.append((self._pool.submit(self.staging.put, key, [body]), len(body)))

    def _wait(self, most: int) -> None:
        while len(self._sent) >= _UPLOADS or sum(size for _, size in self._sent) > most:
            self._sent.popleft()[0].result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        with self._pool:  # waits, so that nothing is staged after a failed job has cleaned up
            if kind is None:
                self._wait(0)


class ArrayWriter:
    """One Zarr array of the target.

    A frame's key is `(shard number * _places + the tile's number) * slots + slot`, with tiles
    numbered as they turn up. So sorted keys give one shard after another, each in slot order.
    """

    def __init__(self, meta: ArrayMeta, length: int, uploader: Uploader) -> None:
        layout = meta.layout
        tile = (layout.chunk_rows, *layout.tile) if meta.dense else layout.tile
        self.meta = meta
        self.codec = ChunkCodec(tile, meta.dtype, meta.compression)
        self.origin = (0,) * len(layout.tile)
        self.written: list[ShardKey] = []
        self._uploader = uploader
        self._tag = keys.new_id()[:12]
        self._places = 2**62 // (length + meta.slots)
        self._tiles: list[Shape] = []
        self._numbers: dict[Shape, int] = {}

    def keys_of(self, chunks: Any, place: Shape) -> Any:
        """For one chunk number along the rows, or an array of them."""
        if place not in self._numbers:
            self._numbers[place] = len(self._tiles)
            self._tiles.append(place)
        slots = self.meta.slots
        return chunks + (chunks // slots * (self._places - 1) + self._numbers[place]) * slots

    def write(self, batches: Iterable[Frames], reached: Callable[[int], None]) -> None:
        """Each shard's frames must come together, in slot order. `reached` gets row numbers."""
        staging = self._uploader.staging
        for code, group in itertools.groupby(self._by_shard(batches), operator.itemgetter(0)):
            number, tile = divmod(code, self._places)
            key = (number, *self._tiles[tile])
            pieces = self._pieces(code, key, (frames for _, frames in group))
            self._uploader.put(keys.staged(staging.commit, self._tag, key), pieces)
            self._uploader.shards.append((self.meta.path, key, self._tag))
            self.written.append(key)
            reached((number + 1) * self.meta.layout.shard_rows)

    def _by_shard(self, batches: Iterable[Frames]) -> Iterator[tuple[int, Frames]]:
        slots = self.meta.slots
        for frames in batches:
            code = int(frames.keys[0]) // slots
            if code == int(frames.keys[-1]) // slots:
                yield code, frames
                continue
            edges = offsets(aligned(frames.lengths, self.codec.alignment))
            for code, start, stop in stretches(frames.keys // slots):
                data = frames.data[edges[start] : edges[stop]]
                yield code, Frames(frames.keys[start:stop], frames.lengths[start:stop], data)

    def _pieces(self, code: int, key: ShardKey, batches: Iterable[Frames]) -> Iterator[Buffer]:
        alignment, slots = self.codec.alignment, self.meta.slots
        index = shards.empty_index(slots)
        starts, lengths = index.T
        size = shards.gap_before(0, alignment)
        yield bytes(size)
        for frames in batches:
            at = frames.keys - code * slots
            starts[at] = offsets(aligned(frames.lengths, alignment))[:-1] + size
            lengths[at] = frames.lengths
            size += len(frames.data)
            yield frames.data
        name = keys.shard(self.meta.path, key)
        yield shards.encode_end(index, self._uploader.staging.commit, name)
