"""JSON as people save it: any Unicode encoding, a byte-order mark, any line ending."""

import codecs
import contextlib
import io
import json
import re
from collections.abc import Iterator
from typing import IO, Any, NoReturn

from ragzarr.interop.files import File, SourceError, blaming

MAX_VALUE = 2**28  # characters in a line, or in one value of a list that is read piece by piece
_PIECE = 2**20
_SPACE = re.compile(r"[ \t\r\n]*")


class RepeatedKeyError(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if value is not found[key] and value != found[key]:
                raise RepeatedKeyError(f"the key {key!r:.80} comes twice, with different values")
    return found


# Not strict, so that a raw tab inside a string is a tab.
DECODER = json.JSONDecoder(object_pairs_hook=_object, strict=False)


def encoding_of(stream: IO[bytes]) -> str:
    head = stream.read(4)
    stream.seek(0)
    return json.detect_encoding(head)


def describe(error: Exception) -> str:
    """Why some text did not parse."""
    if isinstance(error, UnicodeError):
        return "the text is not UTF-8. Save the file as UTF-8"
    if isinstance(error, RecursionError):
        return "it is nested too deep"
    if isinstance(error, json.JSONDecodeError):
        near = error.doc[max(error.pos - 20, 0) : error.pos + 20].strip()
        return f"it is not valid JSON ({error.msg.removesuffix(' at')}, near {near!r})"
    return str(error).partition(";")[0]


class Cursor:
    """Walks the outer objects and lists of a document, holding one inner value at a time."""

    def __init__(self, stream: IO[bytes], where: str) -> None:
        self._stream, self._where = stream, where
        plain = codecs.getincrementaldecoder(encoding_of(stream))()
        self._decoder = io.IncrementalNewlineDecoder(plain, translate=True)
        self._text, self._at, self._ended = "", 0, False
        self._line, self._counted = 1, 0

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def fail(self, cause: str) -> NoReturn:
        raise SourceError(f"{self._where} line {self.line}: {cause}.")

    def _fill(self) -> None:
        """At least doubles what is left, so that parsing a long value again stays linear."""
        _ = self.line
        left = self._text[self._at :]
        if len(left) > MAX_VALUE:
            self.fail(f"a value is not valid JSON, or is over {MAX_VALUE} characters long")
        data = self._stream.read(max(_PIECE, len(left)))
        self._ended = not data
        try:
            more = self._decoder.decode(data, self._ended)
        except UnicodeDecodeError as error:
            self._line += left.count("\n") + error.object.count(b"\n", 0, error.start)
            self.fail(describe(error))
        self._text, self._at, self._counted = left + more, 0, 0

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or self._ended:
                return self._text[self._at : self._at + 1]
            self._fill()

    def take(self, *marks: str) -> str:
        found = self.peek()
        if found not in marks:
            wanted = " or ".join(repr(mark) if mark else "the end" for mark in marks)
            near = repr(self._text[self._at : self._at + 20]) if found else "the end of the file"
            self.fail(f"it is not valid JSON (expected {wanted}, but found {near})")
        self._at += len(found)
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._text, self._at)
                if self._ended or end + 2 < len(self._text):  # else a number may go on: 1e+5
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if self._ended or not cut:
                    self._at = error.pos
                    self.fail(describe(error))
            except (ValueError, RecursionError) as error:
                self.fail(describe(error))
            self._fill()

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self.take(opening)
        while self.peek() != closing:
            yield
            if self.take(",", closing) == closing:
                return
        self.take(closing)

    def items(self) -> Iterator[tuple[int, Any]]:
        """The values of a list, each with its line."""
        for _ in self._members("[", "]"):
            yield self.line, self.value()

    def keys(self) -> Iterator[str]:
        """The keys of an object. The caller takes each key's value before it asks for the next."""
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                self.take('"')
            key = self.value()
            self.take(":")
            yield key


@contextlib.contextmanager
def cursor_on(file: File) -> Iterator[Cursor]:
    with blaming(file.where), file.inflated() as stream:
        yield Cursor(stream, file.where)


def load(file: File) -> Any:
    """A whole small document."""
    with cursor_on(file) as cursor:
        value = cursor.value()
        cursor.take("")
        return value
