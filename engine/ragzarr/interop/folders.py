"""Folders of images or sounds, with a class from each subfolder."""

from collections.abc import Collection, Iterator
from typing import Any

from ragzarr.interop.files import File, Options, Path, SourceError, Tree, locate
from ragzarr.interop.media import AudioSurvey, ImageSurvey, content, header_of
from ragzarr.interop.source import Skips, Source
from ragzarr.schema.fields import ClassLabel, Text

IMAGES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
SOUNDS = (".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def from_images(
    source: Path | Tree,
    *,
    decode: bool = False,
    exclude: Collection[str] = (),
    skip_errors: bool = False,
    storage_options: Options = None,
) -> Source:
    """A row for each image: `image`, `path`, and from the subfolders `label` and `split`.

    JPEG and PNG files are kept as they are, unless `decode` asks for pixels. If depths differ,
    `bit_depth` gives each row's, since values are never rescaled.
    """
    tree, skips = locate(source, storage_options), Skips(skip_errors)
    files, ignored = tree.pick(IMAGES, "images")
    survey = ImageSurvey(decode=decode)
    rows = [
        {"image": file, "bit_depth": 8 * header.dtype.itemsize}
        for file, header in _surveyed(tree, files, survey, skips)
    ]
    depth = {"bit_depth": "uint8"} if len(survey.dtypes) > 1 else {}
    schema = {"image": survey.declare(), **depth, **_add_places(rows, "image")}
    return Source(
        tree, schema, rows, _read, exclude=exclude, skips=skips, ignored=ignored, large_items=False
    )


def from_audio(
    source: Path | Tree,
    *,
    exclude: Collection[str] = (),
    skip_errors: bool = False,
    storage_options: Options = None,
) -> Source:
    """A row for each sound: `audio`, `path`, and from the subfolders `label` and `split`.

    The dtype is the narrowest that holds every file. If rates differ, `sample_rate` gives each
    row's, since nothing is resampled.
    """
    tree, skips = locate(source, storage_options), Skips(skip_errors)
    files, ignored = tree.pick(SOUNDS, "sounds")
    survey = AudioSurvey()
    rows = [
        {"audio": file, "sample_rate": header.sample_rate}
        for file, header in _surveyed(tree, files, survey, skips)
    ]
    rate = {"sample_rate": "int32"} if len(survey.rates) > 1 else {}
    schema = {"audio": survey.declare(), **rate, **_add_places(rows, "audio")}
    return Source(
        tree, schema, rows, _read, exclude=exclude, skips=skips, ignored=ignored, large_items=False
    )


def _surveyed(
    tree: Tree, files: list[File], survey: ImageSurvey | AudioSurvey, skips: Skips
) -> Iterator[tuple[File, Any]]:
    for start in range(0, len(files), 1024):
        some = files[start : start + 1024]
        headers = tree.storage.map(lambda file: header_of(survey, file), some)
        for file, header in zip(some, headers, strict=True):
            if isinstance(header, SourceError):
                skips.add(str(header))
            else:
                survey.add(header)
                yield file, header
    if len(skips.messages) == len(files):
        raise SourceError(f"Nothing in {tree.where} is readable. {skips.messages[0]}")


def _add_places(rows: list[dict[str, Any]], name: str) -> dict[str, Any]:
    """Gives each row what its path tells, and returns the schema of that."""
    for row in rows:
        row["path"] = row[name].key.encode(errors="backslashreplace").decode()
    folders = [row["path"].split("/")[:-1] for row in rows]
    # A folder that merely wraps the classes is not one of them.
    while len({tuple(each[:1]) for each in folders}) == 1 and max(map(len, folders)) > 1:
        folders = [each[1:] for each in folders]
    split = all(each and each[0].lower() in _SPLITS for each in folders)
    schema: dict[str, Any] = {}
    for depth, column in enumerate(["split", "label"] if split else ["label"]):
        values = [each[depth] if depth < len(each) else None for each in folders]
        if names := sorted(set(filter(None, values))):
            schema[column] = ClassLabel(names, optional=None in values)
            for row, value in zip(rows, values, strict=True):
                row[column] = value
    return {**schema, "path": Text()}


def _read(row: dict[str, Any], names: list[str]) -> list[dict[str, Any]]:
    return [{n: content(row[n]) if isinstance(row[n], File) else row[n] for n in names}]
