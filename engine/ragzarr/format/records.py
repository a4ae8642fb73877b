"""An entry of the commit log: the new manifest, what changed, and how to publish it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ragzarr.format import keys, strictjson
from ragzarr.format.manifest import Manifest
from ragzarr.format.ranges import Ranges
from ragzarr.format.spec import MAX_SIZE, whole_number
from ragzarr.format.types import Shape, ShardKey

MAX_SHARDS = 2**26  # in one commit


class ShardGroup(NamedTuple):
    """The shards of one tile of an array. `tag` names their staged objects, if they have any."""

    array: str
    tile: Shape
    numbers: Ranges
    tag: str = ""

    def shard_keys(self) -> Iterator[ShardKey]:
        return ((number, *self.tile) for number in self.numbers)


def group_shards(shards: Iterable[tuple[str, ShardKey, str]]) -> tuple[ShardGroup, ...]:
    """Pack (array, shard, tag) triples, so that a record's size follows its gaps, not its data."""
    groups = defaultdict(list)
    for array, key, tag in shards:
        groups[array, key[1:], tag].append(key[0])
    return tuple(
        ShardGroup(array, tile, Ranges.of(numbers), tag)
        for (array, tile, tag), numbers in groups.items()
    )


@dataclass(frozen=True)
class Record:
    manifest: Manifest
    parent: str | None  # the id of the commit before
    time: float
    message: str = ""
    action: str = "write"  # or "create" (which replaces all that was there), "delete", "vacuum"

    # What other writers and readers compare with their own work.
    kept: int = 0  # rows from here on were cut off or are new
    rows: dict[str, Ranges] = field(default_factory=dict)  # overwritten, below `kept`
    revoked: tuple[str, ...] = ()  # ids whose staging is gone, and that may never commit

    # What a publisher does.
    shards: tuple[ShardGroup, ...] = ()
    documents: tuple[str, ...] = ()
    removed_shards: tuple[ShardGroup, ...] = ()
    removed_documents: tuple[str, ...] = ()

    def moves(self) -> dict[str, str]:
        """Zarr key -> staged key."""
        return {
            keys.shard(group.array, key): keys.staged(self.manifest.commit, group.tag, key)
            for group in self.shards
            for key in group.shard_keys()
        }

    def removals(self) -> list[str]:
        groups = self.removed_shards
        shards = [keys.shard(group.array, key) for group in groups for key in group.shard_keys()]
        return [*shards, *self.removed_documents]

    def encode(self) -> bytes:
        body = {
            **vars(self),
            "manifest": self.manifest.to_json(),
            "rows": {name: rows.to_json() for name, rows in self.rows.items()},
            "shards": _groups_json(self.shards),
            "removed_shards": _groups_json(self.removed_shards),
        }
        whole = {"id": self.manifest.commit, "crc32c": strictjson.checksum(body), **body}
        return strictjson.dumps(whole) + b"\n"


def has_id(data: bytes, commit: str) -> bool:
    """Whether an encoded record is that commit's, without parsing it."""
    return data.startswith(b'{"id":"%s"' % commit.encode())


def _groups_json(groups: tuple[ShardGroup, ...]) -> list[dict[str, Any]]:
    return [{**group._asdict(), "numbers": group.numbers.to_json()} for group in groups]


def parse_record(data: bytes, version: int, where: str) -> Record:
    with strictjson.parsing(where):
        body = strictjson.loads(data)
        strictjson.check_format(body["manifest"]["format"], where)
        commit, checksum = body.pop("id"), body.pop("crc32c")
        if checksum != strictjson.checksum(body):
            raise ValueError("it fails its checksum")
        manifest = Manifest.from_json(body["manifest"])
        if (manifest.version, manifest.commit) != (version, commit):
            raise ValueError(f"it is the record of version {manifest.version}, {manifest.commit}")
        return Record(
            manifest,
            body["parent"],
            float(body["time"]),
            str(body["message"]),
            str(body["action"]),
            whole_number("kept", body["kept"], 0, MAX_SIZE),
            {name: Ranges.from_json(pairs) for name, pairs in body["rows"].items()},
            tuple(map(keys.check_id, body["revoked"])),
            _parse_groups(body["shards"]),
            tuple(map(_document_key, body["documents"])),
            _parse_groups(body["removed_shards"]),
            tuple(map(_document_key, body["removed_documents"])),
        )


def _parse_groups(documents: list[dict[str, Any]]) -> tuple[ShardGroup, ...]:
    groups = tuple(
        ShardGroup(
            _node(group["array"]),
            tuple(whole_number("A tile's place", at, 0, MAX_SIZE) for at in group["tile"]),
            Ranges.from_json(group["numbers"]),
            group["tag"],
        )
        for group in documents
    )
    if not all(re.fullmatch(r"[0-9a-z-]*", group.tag) for group in groups):
        raise ValueError("a staged object has an unsafe name")
    if sum(len(group.numbers) for group in groups) > MAX_SHARDS:
        raise ValueError(f"it lists over {MAX_SHARDS} shards")
    return groups


def _node(path: str) -> str:
    """Publishers write and delete under these paths, so none may lead out of the dataset."""
    name, _, last = path.rpartition("/")
    keys.check_name(name if name and last in (keys.DATA, keys.SHAPES, keys.PRESENT) else path)
    return path


def _document_key(key: str) -> str:
    return keys.document(_node(key.removesuffix(f"/{keys.ROOT}")))
