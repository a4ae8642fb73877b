"""COCO: a row for each image, with its objects and captions."""

import collections
import itertools
import posixpath
import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from ragzarr.format import strictjson
from ragzarr.format.documents import RESERVED_ATTR
from ragzarr.interop import jsontext
from ragzarr.interop.cocojson import Annotations
from ragzarr.interop.files import (
    File,
    Options,
    Path,
    SourceError,
    Tree,
    blaming,
    folder_at,
    is_hidden,
    locate,
    split_url,
)
from ragzarr.interop.jsontypes import Seen
from ragzarr.interop.media import ImageSurvey, content, header_of
from ragzarr.interop.nesting import Route, flatten, follow
from ragzarr.interop.source import Skips, Source, without
from ragzarr.schema.declare import Tensor
from ragzarr.schema.fields import BBox, ClassLabel, List

_STANDARD = re.compile(r"(.*/)?(instances|captions|person_keypoints)(.*)\.json", re.DOTALL)
_OWN_KEYS = ("image", "objects", "captions")


def from_coco(
    source: Path | Tree,
    *,
    images: Path | None = None,
    decode: bool = False,
    exclude: Collection[str] = (),
    skip_errors: bool = False,
    storage_options: Options = None,
) -> Source:
    """An annotation file, or a folder with one. captions_X.json joins instances_X.json.

    `images` is the folder of the photos, if it is not in one of the usual places. They are kept as
    they are, unless `decode` asks for pixels.
    """
    tree, skips = locate(source, storage_options), Skips(skip_errors)
    files = _annotation_files(tree)
    annotations, survey, seen = Annotations(files, skips), ImageSurvey(decode=decode), Seen()
    if images is not None:
        root, folder = folder_at(images, storage_options), ""
    else:
        root, folder = _find_images(tree, files[0], annotations, storage_options)
    rows = _Rows(annotations, root, folder if without(["image"], exclude) else None)
    rows.survey(survey, seen, skips, check_size=bool(without(["width"], exclude)))
    if seen.refused:
        raise SourceError(f"{files[0].where} cannot be imported: {seen.refused.reason}.")
    nodes = seen.children()
    for name in ("objects", "captions"):
        if name in nodes and not seen.fields[name].item.count:  # type: ignore[union-attr]
            del nodes[name]
    columns = flatten(nodes)
    schema = {name: column.declared for name, column in columns.items()}
    schema = {"image": survey.declare(), **schema, **_known(schema, annotations)} if schema else {}
    read = partial(_read, {name: column.route for name, column in columns.items()})
    details: dict[str, Any] = {"attrs": _attrs(annotations), "large_items": False}
    return Source(tree, schema, rows, read, exclude=exclude, skips=skips, **details)


def looks_like_coco(file: File) -> bool:
    with blaming(file.where), file.inflated() as stream:
        encoding = jsontext.encoding_of(stream)
        head = stream.read(2**20).decode(encoding, "replace").lstrip()
    several = head.startswith("[") or re.match(r"\{[^\r\n]*\}\s*[\r\n]\{", head)
    return not several and bool(re.search(r'"(images|annotations|categories)"\s*:\s*\[', head))


def annotation_keys(tree: Tree) -> list[str]:
    near = [key for key in tree.keys if key.count("/") < 3 and not is_hidden(key)]
    keys = [key for key in near if key.lower().endswith(".json")]
    # More than that are a file for each image, which is not COCO.
    return [key for key in keys if looks_like_coco(tree.file(key))] if len(keys) < 100 else []


def _annotation_files(tree: Tree) -> list[File]:
    keys = tree.keys if tree.single else annotation_keys(tree)
    if not keys:
        raise SourceError(f"{tree.shown} holds no COCO annotation file.")
    standard = [_STANDARD.fullmatch(key) for key in keys]
    sets = {(m[1], m[3]) if m else key for key, m in zip(keys, standard, strict=True)}
    if len(sets) > 1:
        raise SourceError(f"{tree.shown} holds several COCO sets. Name one file: {keys[:20]}.")
    if not standard[0]:
        return [tree.file(keys[0])]
    kinds = {match[2]: match[0] for match in standard if match}
    first = kinds.get("instances") or kinds.get("person_keypoints")
    captions = tree.file(f"{standard[0][1] or ''}captions{standard[0][3]}.json")
    return [*([tree.file(first)] if first else []), *[captions] * captions.exists()]


def _find_images(
    tree: Tree, file: File, annotations: Annotations, options: Options
) -> tuple[Tree, str]:
    """The folder that no path may leave, and the folder in it that file names start from."""
    here = posixpath.dirname(file.key)
    if tree.single and tree.shown.endswith("/annotations") and tree.url:
        tree, here = folder_at(split_url(tree.url)[0], options), "annotations"
    stem = posixpath.basename(file.key).removesuffix(".json")
    split = stem.rpartition("_")[2]
    bases = dict.fromkeys([here, posixpath.dirname(here), ""])
    usual = [split, f"images/{split}", "", "images", "data", "JPEGImages"]
    folders = [posixpath.join(base, each) for base in bases for each in usual]
    for _, image in itertools.islice(annotations.images(), 20):
        for folder in folders:
            try:
                if _file_of(tree, folder, image, "").exists():
                    return tree, folder
            except SourceError:
                continue  # reported when the image's turn comes
    return tree, here


def _file_of(root: Tree, folder: str, image: dict[str, Any], place: str) -> File:
    name = image["file_name"]
    if isinstance(name, str) and name and not re.match(r"[\\/]|[A-Za-z]+:[\\/]", name):
        name = posixpath.join(folder, name)
    return root.inside(name, place)


class _Rows:
    """The items: each image's file, and the rest of its row as nested JSON."""

    def __init__(self, annotations: Annotations, root: Tree, folder: str | None) -> None:
        self._annotations, self._root, self._folder = annotations, root, folder
        self._labels = {key: at for at, key in enumerate(annotations.categories)}
        self._bad: set[int] = set()
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[File | None, dict[str, Any]]]:
        for at, (place, image) in enumerate(self._annotations.images()):
            if at not in self._bad:
                yield self._file(image, place), self._row(image)

    def _file(self, image: dict[str, Any], place: str) -> File | None:
        return None if self._folder is None else _file_of(self._root, self._folder, image, place)

    def _row(self, image: dict[str, Any]) -> dict[str, Any]:
        row = {f"{key}_" if key in _OWN_KEYS else key: value for key, value in image.items()}
        objects, captions = [], []
        for category, record in self._annotations.of(image):
            if category is None:
                captions.append(record["caption"])
            else:
                objects.append({**record, "labels": self._labels[category]})
        return {**row, "objects": objects, "captions": captions}

    def survey(self, survey: ImageSurvey, seen: Seen, skips: Skips, *, check_size: bool) -> None:
        def look(entry: tuple[int, tuple[str, dict[str, Any]]]) -> Any:
            place, image = entry[1]
            try:
                file = self._file(image, place)
                return file and _checked_header(survey, file, image if check_size else {}, place)
            except SourceError as error:
                return error

        entries = enumerate(self._annotations.images())
        while some := list(itertools.islice(entries, 1024)):
            headers = self._root.storage.map(look, some)
            for (at, (place, image)), header in zip(some, headers, strict=True):
                if isinstance(header, SourceError):
                    self._bad.add(at)
                    skips.add(str(header))
                    continue
                if header:
                    survey.add(header)
                seen.add(self._row(image), place.rpartition("/")[2])
                self._count += 1


def _checked_header(survey: ImageSurvey, file: File, image: dict[str, Any], place: str) -> Any:
    header = header_of(survey, file)
    if isinstance(header, SourceError):
        if file.exists():
            raise header
        raise SourceError(
            f"{place}: there is no file {file.where}. Give the photos' folder with --images "
            "(images=), or leave them out with --exclude image."
        )
    height, width = header.shape[:2]
    if (image.get("width") or width, image.get("height") or height) != (width, height):
        raise SourceError(
            f"{place} gives a size of {image.get('width')}x{image.get('height')}, but {file.where} "
            f"is {width}x{height} once upright, so its boxes may not fit. To import it all the "
            "same: --exclude width --exclude height."
        )
    return header


def _known(schema: dict[str, Any], annotations: Annotations) -> dict[str, Any]:
    """The columns that have a better declaration than their JSON suggests."""
    if "objects/boxes" not in schema:
        return {}
    names = [str(category["name"]) for category in annotations.categories.values()]
    uses = collections.Counter(names)
    pairs = zip(names, annotations.categories, strict=True)
    names = [name if uses[name] == 1 else f"{name} ({key})" for name, key in pairs]
    known = {
        "objects/boxes": BBox((None, 4), "float64", format="xywh"),
        "objects/labels": List(ClassLabel(names)),
        "objects/polygons": List(List(Tensor((None, 2), "float64"), optional=True)),
        "objects/rle": List(Tensor((None,), "uint32", optional=True)),
    }
    return {name: declared for name, declared in known.items() if name in schema}


def _attrs(annotations: Annotations) -> dict[str, Any]:
    attrs = {**annotations.other, "categories": list(annotations.categories.values())}
    attrs.pop(RESERVED_ATTR, None)
    with blaming("The COCO file's details"):
        return {key: strictjson.plain(value) for key, value in attrs.items()}


def _read(
    routes: dict[str, Route], item: tuple[File | None, dict[str, Any]], names: list[str]
) -> list[dict[str, Any]]:
    file, row = item
    return [{n: follow(row, routes[n]) if n in routes else file and content(file) for n in names}]
