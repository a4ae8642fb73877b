"""The `zarr.json` documents of a dataset, made from its manifest.

They are plain JSON here because zarr-python's metadata classes differ between its releases.
"""

from typing import Any

from ragzarr.errors import NotFoundError
from ragzarr.format import keys, strictjson
from ragzarr.format.chunks import codec_document
from ragzarr.format.manifest import ArrayMeta, Manifest

RESERVED_ATTR = "ragzarr"
REPAIR_ADVICE = " ragzarr.vacuum(url) rebuilds it from the commit log."

_LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC = {"name": "crc32c"}
_FILL = {"b": False, "f": 0.0, "c": [0.0, 0.0]}


class ForeignError(NotFoundError):
    """The location holds Zarr that ragzarr did not write."""


def _array(meta: ArrayMeta, length: int) -> dict[str, Any]:
    layout = meta.layout
    names = [f"axis_{axis}" for axis in range(len(meta.row_shape))]
    sharding = {
        "chunk_shape": [layout.chunk_rows, *layout.tile],
        "codecs": [
            _LITTLE if meta.dtype.itemsize > 1 else {"name": "bytes"},
            codec_document(meta.compression, meta.dtype),
            _CRC,
        ],
        "index_codecs": [_LITTLE, _CRC],
        "index_location": "end",
    }
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [length, *meta.row_shape],
        "data_type": meta.dtype.name,
        "chunk_grid": {
            "name": "regular",
            "configuration": {"chunk_shape": [layout.shard_rows, *layout.tile]},
        },
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": _FILL.get(meta.dtype.kind, 0),
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        "attributes": {},
        "dimension_names": ["row", *(["axis"] if meta.path.endswith(f"/{keys.SHAPES}") else names)],
    }


def _group(members: dict[str, Any], attributes: dict[str, Any] | None = None) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": attributes or {},
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": members},
    }


def _members(manifest: Manifest) -> dict[str, Any]:
    """Every node by its path, as consolidated metadata lists them."""
    members: dict[str, Any] = {}
    for path, array in manifest.arrays().items():
        members.update((group, _group({})) for group in keys.parents(path))
        members[path] = _array(array, manifest.length)
    # zarr-python takes siblings to be neighbours when it rebuilds the tree.
    return dict(sorted(members.items(), key=lambda item: (item[0].count("/"), item[0])))


def node_documents(manifest: Manifest) -> dict[str, dict[str, Any]]:
    """Each document but the root's, by key."""
    members = _members(manifest)
    inside: dict[str, dict[str, Any]] = {}
    for path, member in members.items():
        for group in keys.parents(path):
            inside.setdefault(group, {})[path[len(group) + 1 :]] = member
    return {
        keys.document(path): _group(inside[path]) if path in inside else member
        for path, member in members.items()
    }


def root_document(manifest: Manifest) -> dict[str, Any]:
    state = manifest.to_json()
    state["crc32c"] = strictjson.checksum(state)
    attrs = state.pop("attrs")
    return _group(_members(manifest), {**attrs, RESERVED_ATTR: state})


def encode(document: dict[str, Any], commit: str) -> bytes:
    """The document, then 64 bits of the commit id spelled in spaces and tabs.

    Parsers skip those. They keep a document that returns to an earlier value from returning to
    its earlier ETag, which would let a stalled publisher's conditional write through.
    """
    bits = f"{int(commit[:16], 16):064b}".replace("0", " ").replace("1", "\t")
    return strictjson.dumps(document) + bits.encode() + b"\n"


def holds(data: bytes | None, document: dict[str, Any]) -> bool:
    try:
        return data is not None and bool(strictjson.loads(data) == document)
    except (ValueError, RecursionError):
        return False


def parse_root(data: bytes, where: str) -> Manifest:
    with strictjson.parsing(where, REPAIR_ADVICE):
        root = strictjson.loads(data)
        attrs = dict(root.get("attributes") or {})
        if RESERVED_ATTR not in attrs and root["zarr_format"]:
            raise ForeignError(f"{where} is Zarr from another tool, not a ragzarr dataset.")
        state = {**attrs.pop(RESERVED_ATTR), "attrs": attrs}
        strictjson.check_format(state["format"], where)
        manifest = Manifest.from_json(state)
        if state.pop("crc32c") != strictjson.checksum(state):
            raise ValueError("it fails its checksum")
        listed = root["consolidated_metadata"]["metadata"]
        for path, array in manifest.arrays().items():
            if not _same_array(listed[path], _array(array, manifest.length)):
                raise ValueError(f'its consolidated metadata is wrong about "{path}"')
        return manifest


def _same_array(found: dict[str, Any], expected: dict[str, Any]) -> bool:
    """Whether a Zarr reader gets the same values through both documents."""
    parts = ("shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value", "codecs")
    return all(found.get(part) == expected[part] for part in parts)
