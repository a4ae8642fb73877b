"""COCO annotation files, regrouped by image through a temporary database."""

import json
import math
import re
import sqlite3
import weakref
from collections.abc import Iterator
from typing import Any

from ragzarr.interop import jsontext
from ragzarr.interop.files import File, SourceError
from ragzarr.interop.source import Skips

_INTEGER = r"0|-?[1-9][0-9]{0,17}"
_TABLES = """
    CREATE TABLE images (id TEXT PRIMARY KEY, place TEXT, record TEXT);
    CREATE TABLE annotations (image TEXT, category TEXT, place TEXT, record TEXT);
    CREATE INDEX by_image ON annotations (image);
"""


class Annotations:
    """Annotations come in any order, and a file can be larger than memory."""

    def __init__(self, files: list[File], skips: Skips) -> None:
        self._skips = skips
        self._db = sqlite3.connect("", check_same_thread=False)  # on disk, and gone once closed
        weakref.finalize(self, self._db.close)
        self._db.executescript(_TABLES)
        self.categories: dict[str, dict[str, Any]] = {}
        self.other: dict[str, Any] = {}  # such as "info" and "licenses"
        self._text_ids: set[str] = set()  # the tables in which some id is not a number
        for file in files:
            self._load(file)
        self._drop_orphans()

    def _load(self, file: File) -> None:
        adders = {"images": self._image, "annotations": self._note, "categories": self._category}
        seen = set()
        with jsontext.cursor_on(file) as cursor:
            if cursor.peek() == "[":
                cursor.fail('a COCO file is an object with "images", and this is a list')
            for key in cursor.keys():  # noqa: SIM118
                if key in seen:
                    cursor.fail(f"the key {key!r:.80} comes twice")
                seen.add(key)
                if key not in adders:
                    self.other.setdefault(key, cursor.value())
                elif cursor.peek() == "[":
                    for line, record in cursor.items():
                        self._add(adders[key], record, f"{file.where} line {line}")
                elif cursor.value() is not None:
                    cursor.fail(f'"{key}" must be a list')
            cursor.take("")
        if "images" not in seen:
            raise SourceError(f'{file.where} has no "images", so it is not a COCO file.')

    def _add(self, add: Any, record: Any, place: str) -> None:
        if type(record) is dict and isinstance(record.get("id"), int | str):
            place += f" (id {record['id']!r:.80})"
        try:
            if type(record) is not dict:
                raise ValueError(f"expected an object, but found {json.dumps(record):.40}")
            add(record, place)
        except KeyError as error:
            self._skips.add(f"{place}: {error} is missing.")
        except (ValueError, OverflowError) as error:
            self._skips.add(f"{place}: {error}.")

    def _image(self, record: dict[str, Any], place: str) -> None:
        key, name = _key(record, "id"), record["file_name"]
        record["id"] = self._noted("images", key)
        if "license" in record:
            record["license"] = _identifier(record["license"])
        for side in ("width", "height"):
            if record.get(side) is not None:
                record[side] = _whole(record[side], side)
        known = self._db.execute("SELECT record FROM images WHERE id = ?", [key]).fetchone()
        if known is None:
            self._db.execute(
                "INSERT INTO images VALUES (?, ?, ?)", [key, place, json.dumps(record)]
            )
        elif json.loads(known[0])["file_name"] != name:
            raise ValueError("another image has the same id")

    def _note(self, record: dict[str, Any], place: str) -> None:
        image, category = _key(record, "image_id"), None
        del record["image_id"]
        if "segments_info" in record:
            raise ValueError("panoptic annotations are not supported")
        if "caption" in record and "bbox" not in record:
            if not isinstance(record["caption"], str):
                raise ValueError(f'"caption" must be text, not {json.dumps(record["caption"]):.40}')
        else:
            category, record = _key(record, "category_id"), _object(record)
            if record.get("id") is not None:
                record["id"] = self._noted("annotations", _key(record, "id"))
        values = [image, category, place, json.dumps(record)]
        self._db.execute("INSERT INTO annotations VALUES (?, ?, ?, ?)", values)

    def _noted(self, table: str, key: str) -> str:
        if not re.fullmatch(_INTEGER, key):
            self._text_ids.add(table)
        return key

    def _loaded(self, table: str, text: str) -> dict[str, Any]:
        record: dict[str, Any] = json.loads(text)
        if table not in self._text_ids and record.get("id") is not None:
            record["id"] = int(record["id"])
        return record

    def _category(self, record: dict[str, Any], place: str) -> None:
        if not isinstance(record["name"], str | int):
            raise ValueError(f'"name" must be text, not {json.dumps(record["name"]):.40}')
        if self.categories.setdefault(_key(record, "id"), record)["name"] != record["name"]:
            raise ValueError("another category has the same id")

    def _drop_orphans(self) -> None:
        query = "SELECT rowid, place, image, category, image IN (SELECT id FROM images)"
        doomed = []
        for row, place, image, category, found in self._db.execute(f"{query} FROM annotations"):
            if not found or (category is not None and category not in self.categories):
                what = f"category has the id {category}" if found else f"image has the id {image}"
                self._skips.add(f"{place}: no {what:.120}.")
                doomed.append([row])
        self._db.executemany("DELETE FROM annotations WHERE rowid = ?", doomed)

    def images(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Where each image's record is, and the record."""
        for place, record in self._db.execute("SELECT place, record FROM images ORDER BY rowid"):
            yield place, self._loaded("images", record)

    def of(self, image: dict[str, Any]) -> Iterator[tuple[str | None, dict[str, Any]]]:
        """Each annotation of an image, with the key of its category, or None for a caption."""
        query = "SELECT category, record FROM annotations WHERE image = ? ORDER BY rowid"
        for category, record in self._db.execute(query, [_key(image, "id")]):
            yield (
                category,
                json.loads(record) if category is None else self._loaded("annotations", record),
            )


def _identifier(value: Any) -> Any:
    whole = type(value) is float and value.is_integer()
    return int(value) if whole or (type(value) is str and re.fullmatch(_INTEGER, value)) else value


def _key(record: dict[str, Any], name: str) -> str:
    """The same for 7, 7.0 and "7"."""
    value = _identifier(record[name])
    if type(value) not in (int, str):
        raise ValueError(f'"{name}" must be a whole number or text, not {json.dumps(value):.40}')
    return str(value)


def _number(value: Any, name: str) -> float:
    try:
        if type(value) in (int, float, str) and math.isfinite(number := float(value)):
            return number
    except ValueError:
        pass
    raise ValueError(f'"{name}" has {json.dumps(value):.40} where a number should be')


def _whole(value: Any, name: str) -> int:
    number = _number(value, name)
    if not number.is_integer() or not 0 <= number < 2**32:
        raise ValueError(f'"{name}" has {value!r:.40} where a count should be')
    return int(number)


def _numbers(values: Any, name: str, width: int) -> list[list[float]]:
    if type(values) is not list or len(values) % width:
        raise ValueError(f'"{name}" must list {width} numbers at a time: {json.dumps(values):.60}')
    found = [_number(value, name) for value in values]
    return [found[at : at + width] for at in range(0, len(found), width)]


def _object(record: dict[str, Any]) -> dict[str, Any]:
    """An object's annotation, with each key of one type."""
    boxes = _numbers(record.pop("bbox"), "bbox", 4)
    if len(boxes) != 1:
        raise ValueError(f'"bbox" must have 4 numbers, not {4 * len(boxes)}')
    record["boxes"] = boxes[0]
    del record["category_id"]
    if record.get("area") is not None:
        record["area"] = _number(record["area"], "area")
    if (crowd := record.get("iscrowd")) is not None:
        record["iscrowd"] = crowd if type(crowd) is bool else bool(_whole(crowd, "iscrowd"))
    if record.get("keypoints") is not None:
        record["keypoints"] = _numbers(record["keypoints"], "keypoints", 3)
    outline = record.pop("segmentation", None)
    if type(outline) is dict:
        record["rle"] = _counts(outline["counts"])
    elif type(outline) is list:
        flat = outline and type(outline[0]) is not list  # one polygon, without the outer list
        record["polygons"] = [
            _numbers(p, "segmentation", 2) for p in ([outline] if flat else outline)
        ]
    elif outline is not None:
        raise ValueError(f'"segmentation" must be polygons or RLE, not {json.dumps(outline):.40}')
    return record


def _counts(counts: Any) -> list[int]:
    """Run lengths, from a list or from COCO's text form.

    The text gives each number in groups of 5 bits, lowest first, as characters from "0". Bit 5
    says that more follow, and the top bit is the sign. From the fourth on, a number is the
    difference from the last but one.
    """
    if type(counts) is list:
        return [_whole(count, "counts") for count in counts]
    if type(counts) is not str:
        raise ValueError(f'"counts" must be a list or text, not {json.dumps(counts):.40}')
    found: list[int] = []
    value = shift = 0
    for character in counts:
        group = ord(character) - 48
        if not 0 <= group < 64 or shift > 35:
            raise ValueError('"counts" is not in the compressed RLE form')
        value, shift = value | (group & 31) << shift, shift + 5
        if not group & 32:
            value -= (group & 16) << (shift - 4)
            found.append(_whole(value + (found[-2] if len(found) > 2 else 0), "counts"))
            value = shift = 0
    if shift:
        raise ValueError('"counts" is cut short')
    return found
