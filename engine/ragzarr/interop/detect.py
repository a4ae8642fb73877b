"""Tells what format a source is in."""

from ragzarr.errors import ArgumentError
from ragzarr.format import keys
from ragzarr.interop import arrow_in, coco, folders, hub1, jsonl, numpy_in, numpy_manifest
from ragzarr.interop.files import ARCHIVES, Tree, is_hidden

_SUFFIXES = {
    "images": folders.IMAGES,
    "audio": folders.SOUNDS,
    "parquet": arrow_in.PARQUET,
    "arrow": arrow_in.ARROW,
    "jsonl": jsonl.SUFFIXES,
    "numpy": numpy_in.SUFFIXES,
}
_MAGIC = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff" * 4: "arrow", b"\x93NUMPY": "numpy"}
FORMATS = (*_SUFFIXES, "coco", "hub1")


def detect(tree: Tree) -> str:
    if numpy_manifest.read_manifest(tree):
        return "numpy"
    if found := _of_file(tree) if tree.single else _of_layout(tree):
        return found
    visible = [key.lower() for key in tree.keys if tree.single or not is_hidden(key)]
    counts = {name: sum(key.endswith(ends) for key in visible) for name, ends in _SUFFIXES.items()}
    counts = {name: count for name, count in counts.items() if count}
    # A few files of another kind are strays: a cover picture, a metadata.jsonl.
    leaders = [name for name, count in counts.items() if count >= 0.9 * sum(counts.values())]
    if leaders:
        return leaders[0]
    if counts:
        raise ArgumentError(f"{tree.where} mixes formats: {counts}. Choose one with --format.")
    if archives := [key for key in tree.keys if key.lower().endswith(ARCHIVES)]:
        raise ArgumentError(f"{tree.where} holds archives. Name one of them: {archives[:10]}.")
    raise ArgumentError(
        f"The format of {tree.where} is not recognised. If it is one of {', '.join(FORMATS)}, "
        "say which with --format."
    )


def _of_file(tree: Tree) -> str | None:
    file = tree.file(tree.keys[0])
    if file.key.lower().endswith((".json", ".json.gz")):
        return "coco" if coco.looks_like_coco(file) else "jsonl"
    with file.open() as stream:
        head = stream.read(8)
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)


def _of_layout(tree: Tree) -> str | None:
    if any(key.startswith(f"{keys.LOG}/") for key in tree.keys):
        raise ArgumentError(f"{tree.where} is a ragzarr dataset already. Use ragzarr copy.")
    if hub1.META in tree.keys and b'".hub.dynamic_tensor"' in tree.file(hub1.META).read():
        return "hub1"
    return "coco" if coco.annotation_keys(tree) else None
