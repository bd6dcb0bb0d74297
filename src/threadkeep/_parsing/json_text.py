"""Reads JSON text as people save it, and says on which line a thing is."""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from threadkeep._errors import InputError
from threadkeep._plain import MAX_DEPTH

MOST_WRAPPERS = 6
MAX_VALUE_CHARS = 512 * 2**20

_DECODER = json.JSONDecoder()
# Files that were joined end to end have a byte order mark at each seam, and text that was
# copied from a chat has a code fence round it.
_BETWEEN_VALUES = re.compile("(?:[\\s\ufeff]++|```+[A-Za-z]*)*+")
_SPACE = re.compile(r"\s*")
_PUNCTUATION = re.compile(r"[\s,:]*")
# So near the end of what was read, a number, a word or an escape may be only half there.
_MARGIN = 32


@dataclass(frozen=True, slots=True)
class Node:
    """A value of a file, and the `path` to it from a top-level value.

    `text` is the record that holds it, and starts on `line`. A record is a top-level value or,
    with `array` set to that array's number in the file, one item of a top-level array.
    """

    value: Any
    file: str
    text: str
    line: int
    path: tuple[str | int, ...] = ()
    array: int = 0

    def child(self, step: str | int) -> "Node":
        path = (*self.path, step)
        return Node(self.value[step], self.file, self.text, self.line, path, self.array)

    def children(self) -> list["Node"]:
        steps = self.value if isinstance(self.value, dict) else range(len(self.value))
        return [self.child(step) for step in steps]

    @property
    def is_record(self) -> bool:
        return len(self.path) == bool(self.array)

    @property
    def place(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step:.60}" for step in self.path)
        return "".join(steps).removeprefix(".")

    def where(self) -> str:
        """Name the file and line. This parses the text again, so it is for errors only."""
        position = 0
        with suppress(RecursionError):  # the stack is deeper now than at the first parse
            for step in self.path[bool(self.array) :]:
                position = _position_of(step, self.text, position)
        line = self.line + self.text.count("\n", 0, position)
        return f"{self.file}, line {line}"

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where()}: {self.place or 'the value'} {cause}")


def values_in(data: str | bytes, name: str) -> Iterator[Node]:
    """Read the top-level values of JSON or JSON Lines. `name` is what an error calls the text.

    A repeated key is refused, since either could be meant.
    """
    encoded = data.encode("utf-8-sig", "surrogatepass") if isinstance(data, str) else data
    return _Window([encoded], name).records(open_arrays=False)


def records_in(chunks: Iterable[bytes], name: str) -> Iterator[Node]:
    """Like `values_in`, but it gives a top-level array item by item, and holds one at a time."""
    return _Window(chunks, name).records(open_arrays=True)


def only_value(data: str | bytes, name: str) -> Node:
    nodes = list(islice(values_in(data, name), 2))
    if not nodes:
        raise InputError(f"{name} is empty.")
    if len(nodes) > 1:
        raise InputError(f"{nodes[1].where()}: a second JSON value starts. Keep one to a file.")
    return nodes[0]


def _refuse_repeats(top: Node) -> None:
    with suppress(RecursionError):  # whoever reads the value refuses that depth
        pairs = json.JSONDecoder(object_pairs_hook=tuple).decode(top.text)
        if path := _first_repeat(pairs):
            raise replace(top, path=top.path + path).error("is given twice. Keep one.")


def _first_repeat(value: Any) -> tuple[str | int, ...]:
    """Find the path of the first repeated key, in a value whose objects are tuples of pairs."""
    members = value if type(value) is tuple else enumerate(value) if type(value) is list else ()
    seen = set()
    for step, _ in value if type(value) is tuple else ():
        if step in seen:
            return (step,)
        seen.add(step)
    for step, member in members:
        if type(member) in (tuple, list) and (path := _first_repeat(member)):
            return step, *path
    return ()


class _Window:
    """The unread part of a text, from which the standard decoder takes one value at a time."""

    def __init__(self, chunks: Iterable[bytes], name: str) -> None:
        self._name = name
        self._chunks = iter(chunks)
        first = next(self._chunks, b"")
        self._chunks = chain([first], self._chunks)
        characters = codecs.getincrementaldecoder(json.detect_encoding(first))("surrogatepass")
        self._characters = io.IncrementalNewlineDecoder(characters, translate=True)
        self._decoder = json.JSONDecoder(object_pairs_hook=self._to_object)
        self._text, self._at, self._line, self._column = "", 0, 1, 1
        self._has_ended = self._has_repeats = False

    def records(self, *, open_arrays: bool) -> Iterator[Node]:
        arrays = 0
        while start := self._next_after(_BETWEEN_VALUES):
            if open_arrays and start == "[":
                arrays += 1
                yield from self._items(arrays)
            else:
                yield self._record(self._line)

    def _items(self, array: int) -> Iterator[Node]:
        first, index = self._line, 0
        self._advance(self._at + 1)
        while self._next_after(_SPACE) != "]":
            if index:
                if not self._text.startswith(",", self._at):
                    raise self._not_json("Expecting ',' delimiter", self._at, first)
                self._advance(self._at + 1)
                self._next_after(_SPACE)
            yield self._record(first, (index,), array)
            index += 1
        self._advance(self._at + 1)

    def _record(self, first: int, path: tuple[int, ...] = (), array: int = 0) -> Node:
        value, end = self._decode(first)
        node = Node(value, self._name, self._text[self._at : end], self._line, path, array)
        if self._has_repeats:
            _refuse_repeats(node)
        self._advance(end)
        return node

    def _decode(self, first: int) -> tuple[Any, int]:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
                if self._is_certain(end):
                    return value, end
            except json.JSONDecodeError as error:
                stop = len(self._text) if error.msg.startswith("Unterminated") else error.pos
                if self._is_certain(stop):
                    raise self._not_json(error.msg, error.pos, first) from None
            except RecursionError:
                raise self._error(
                    f"the value is nested over {MAX_DEPTH} deep. Flatten it."
                ) from None
            except ValueError:
                cause = "the value holds a number of thousands of digits. Put it in quotes."
                raise self._error(cause) from None
            self._read_more()

    def _to_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        self._has_repeats |= len(members) < len(pairs)
        return members

    def _next_after(self, blanks: re.Pattern[str]) -> str:
        """Pass over blanks, and give the character that follows, or "" at the end."""
        while not self._is_certain(end := _skip(blanks, self._text, self._at)):
            self._read_more()
        self._advance(end)
        return self._text[end : end + 1]

    def _is_certain(self, position: int) -> bool:
        return self._has_ended or position + _MARGIN < len(self._text)

    def _read_more(self) -> None:
        """At least double what is unread, so that a long value is not decoded often."""
        pieces = [self._text[self._at :]]
        if (wanted := len(pieces[0])) > MAX_VALUE_CHARS:
            raise self._error(f"the value is over {MAX_VALUE_CHARS >> 20} MB. Split it up.")
        while wanted >= 0 and not self._has_ended:
            chunk = next(self._chunks, b"")
            self._has_ended = not chunk
            try:
                pieces.append(self._characters.decode(chunk, final=not chunk))
            except UnicodeDecodeError as error:
                pieces.append(error.object[: error.start].decode(error.encoding, "replace"))
                self._line += "".join(pieces).count("\n")
                raise self._error(
                    f"this is not {error.encoding.upper()} text ({error.reason}). "
                    "Save the file as UTF-8, and check that it was not cut off."
                ) from None
            wanted -= len(pieces[-1])
        self._text, self._at = "".join(pieces), 0

    def _advance(self, to: int) -> None:
        if lines := self._text.count("\n", self._at, to):
            self._line += lines
            self._column = to - self._text.rfind("\n", self._at, to)
        else:
            self._column += to - self._at
        self._at = to

    def _not_json(self, complaint: str, position: int, first: int) -> InputError:
        self._advance(position)
        if complaint.startswith("Unterminated") or not self._text[position:].strip():
            cause = f"the file ends inside the value that starts on line {first}. Was it cut off?"
        else:
            inside = f", in the value that starts on line {first}" * (first != self._line)
            found = self._text[position : position + 20]
            cause = f"this is not JSON{inside}. {complaint.removesuffix(' at')} at {found!r}."
        return InputError(f"{self._name}, line {self._line}, column {self._column}: {cause}")

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self._name}, line {self._line}: {cause}")


def _position_of(step: str | int, text: str, container: int) -> int:
    position, index, found = _skip(_PUNCTUATION, text, container + 1), 0, container
    while text[position] not in "]}":
        key: str | int = index
        if isinstance(step, str):
            key, position = _pass_value(text, position)
        if key == step:
            found = position  # of a repeated key, the parser keeps the last
        position, index = _pass_value(text, position)[1], index + 1
    return found


def _pass_value(text: str, position: int) -> tuple[Any, int]:
    value, end = _DECODER.raw_decode(text, position)
    return value, _skip(_PUNCTUATION, text, end)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
