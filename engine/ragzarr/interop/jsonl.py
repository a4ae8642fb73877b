"""JSON Lines. One pass finds the schema, and cuts the files into runs of lines for the second."""

import io
import json
from collections.abc import Collection, Iterator
from functools import partial
from typing import IO, Any, NamedTuple

from ragzarr.compute.steps import Columns
from ragzarr.interop import jsontext
from ragzarr.interop.files import File, Options, Path, SourceError, Tree, blaming, locate
from ragzarr.interop.jsontypes import Seen
from ragzarr.interop.nesting import Route, flatten, follow
from ragzarr.interop.source import Skips, Source

SUFFIXES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")
_RUN_BYTES = 4 * 2**20
_BATCH_ROWS = 4096
_BLANK = " \t\r\n\ufeff\x1a"  # joined files have marks inside, and DOS ends a file with 1A


class _Run(NamedTuple):
    file: File
    start: int = 0  # bytes
    stop: int | None = None  # None for a whole file
    line: int = 1


class _Record(NamedTuple):
    line: int
    end: int | None  # the byte after it, where reading can start again from there
    row: dict[str, Any]


def from_jsonl(
    source: Path | Tree,
    *,
    exclude: Collection[str] = (),
    skip_errors: bool = False,
    storage_options: Options = None,
) -> Source:
    """A file, or a folder of files, with a JSON object on each line. Gzip is fine.

    A file that is one JSON list of objects, or indented objects one after another, reads too.
    """
    tree, skips, seen = locate(source, storage_options), Skips(skip_errors), Seen()
    named = any(key.lower().endswith(SUFFIXES) for key in tree.keys)
    suffixes = SUFFIXES if named else (*SUFFIXES, ".json", ".json.gz")
    files, ignored = tree.pick(suffixes, "JSON Lines files")
    runs = [run for file in files for run in _scan(file, seen, skips)]
    if seen.refused:
        raise SourceError(f"{tree.where} cannot be imported: {seen.refused.reason}.")
    columns = flatten(seen.children())
    routes = {name: column.route for name, column in columns.items()}
    schema = {name: column.declared for name, column in columns.items()}
    read = partial(_read, routes, skip_errors)
    return Source(tree, schema, runs, read, exclude=exclude, skips=skips, ignored=ignored)


def _scan(file: File, seen: Seen, skips: Skips) -> Iterator[_Run]:
    run = _Run(file)
    with skips.guard():
        for line, end, row in _records(run, skips):
            seen.add(row, f"{file.key} line {line}")
            if end is not None and end - run.start >= _RUN_BYTES:
                yield run._replace(stop=end)
                run = _Run(file, end, None, line + 1)
        yield run


def _read(routes: dict[str, Route], skip: bool, run: _Run, names: list[str]) -> Iterator[Columns]:
    rows: list[dict[str, Any]] = []
    size = 0

    def batch() -> Columns:
        return Columns({name: [follow(row, routes[name]) for row in rows] for name in names})

    for record in _records(run, Skips(skip)):  # the scan has listed the bad lines
        rows.append(record.row)
        size += _weight(record.row)
        if len(rows) == _BATCH_ROWS or size > _RUN_BYTES:
            yield batch()
            rows, size = [], 0
    if rows:
        yield batch()


def _weight(value: Any) -> int:
    if type(value) is dict:
        return sum(map(_weight, value.values()))
    if type(value) is list:
        return len(value) * _weight(value[0]) if value else 0
    return 8 + len(value) if type(value) is str else 8


def _records(run: _Run, skips: Skips) -> Iterator[_Record]:
    where = run.file.where
    with blaming(where), run.file.inflated() as stream:
        whole = run.start == 0 and _spans_lines(stream)
        for record in _document(stream, where) if whole else _lines(stream, run, skips):
            if type(record.row) is dict:
                yield record
            else:
                skips.add(
                    f"{where} line {record.line}: expected an object such as "
                    f'{{"text": "..."}}, but found {json.dumps(record.row):.40}.'
                )


def _spans_lines(stream: IO[bytes]) -> bool:
    """Whether the file is one list of objects, or has indented ones."""
    encoding = jsontext.encoding_of(stream)
    head = stream.read(4096).decode(encoding, "replace").lstrip(_BLANK)
    stream.seek(0)
    if head.startswith("["):
        return head[1:].lstrip()[:1] in ("{", "]")
    return head.startswith("{") and head[1:].lstrip(" \t")[:1] in ("\r", "\n")


def _document(stream: IO[bytes], where: str) -> Iterator[_Record]:
    cursor = jsontext.Cursor(stream, where)
    while mark := cursor.peek():
        for line, row in cursor.items() if mark == "[" else [(cursor.line, cursor.value())]:
            yield _Record(line, None, row)


def _lines(stream: IO[bytes], run: _Run, skips: Skips) -> Iterator[_Record]:
    encoding = jsontext.encoding_of(stream)
    narrow = encoding.startswith("utf-8")
    seekable, at = narrow and isinstance(stream, io.BufferedReader), run.start
    stream.seek(at)
    # Latin-1 gives a character for each byte, so offsets are known and a bad byte spoils one line.
    with io.TextIOWrapper(stream, "latin-1" if narrow else encoding, newline="") as text:
        lines = iter(partial(text.readline, jsontext.MAX_VALUE + 1), "")
        for number, line in enumerate(lines, run.line):
            where = f"{run.file.where} line {number}"
            if len(line) > jsontext.MAX_VALUE:
                raise SourceError(f"{where} is over {jsontext.MAX_VALUE} characters long.")
            at += len(line)
            try:
                if narrow and not line.isascii():
                    line = line.encode("latin-1").decode()
                if line := line.strip(_BLANK):
                    yield _Record(number, at if seekable else None, jsontext.DECODER.decode(line))
            except (ValueError, RecursionError) as error:
                skips.add(f"{where}: {jsontext.describe(error)}.")
            if at == run.stop:
                return
