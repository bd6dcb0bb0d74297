"""Reads JSON text as people save it, and says on which line a thing is."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from threadkeep._errors import InputError
from threadkeep._plain import MAX_DEPTH

MOST_WRAPPERS = 6

_DECODER = json.JSONDecoder()
# Files that were joined end to end have a byte order mark at each seam, and text that was
# copied from a chat has a code fence round it.
_BETWEEN_VALUES = re.compile("(?:[\\s\ufeff]++|```+[A-Za-z]*)*+")
_PUNCTUATION = re.compile(r"[\s,:]*")


@dataclass(frozen=True, slots=True)
class Node:
    """A value of a file, and the way to it from the top-level value that starts at `start`."""

    value: Any
    file: str
    text: str
    start: int
    path: tuple[str | int, ...] = ()

    def child(self, step: str | int) -> "Node":
        return Node(self.value[step], self.file, self.text, self.start, (*self.path, step))

    def children(self) -> list["Node"]:
        steps = self.value if isinstance(self.value, dict) else range(len(self.value))
        return [self.child(step) for step in steps]

    @property
    def place(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step:.60}" for step in self.path)
        return "".join(steps).removeprefix(".")

    def where(self) -> str:
        """Name the file and line. This parses the text again, so it is for errors only."""
        position = self.start
        with suppress(RecursionError):  # the stack is deeper now than at the first parse
            for step in self.path:
                position = _position_of(step, self.text, position)
        return f"{self.file}, line {_line_at(self.text, position)}"

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where()}: {self.place or 'the value'} {cause}")


def values_in(data: str | bytes, name: str) -> Iterator[Node]:
    """Read the top-level values of JSON or JSON Lines. `name` is what an error calls the text.

    A repeated key is refused, since either could be meant.
    """
    if isinstance(data, str):
        return _SequenceDecoder(name).decode(data)
    try:
        nodes: Iterator[Node] = json.loads(data, cls=_SequenceDecoder, name=name)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        raise InputError(
            f"{name}, line {_line_at(before, len(before))}: this is not {error.encoding.upper()} "
            f"text ({error.reason}). Save the file as UTF-8, and check that it was not cut off."
        ) from None
    return nodes


def only_value(data: str | bytes, name: str) -> Node:
    nodes = list(islice(values_in(data, name), 2))
    if not nodes:
        raise InputError(f"{name} is empty.")
    if len(nodes) > 1:
        raise InputError(f"{nodes[1].where()}: a second JSON value starts. Keep one to a file.")
    return nodes[0]


def _refuse_repeats(top: Node) -> None:
    with suppress(RecursionError):  # whoever reads the value refuses that depth
        pairs = json.JSONDecoder(object_pairs_hook=tuple).raw_decode(top.text, top.start)[0]
        if path := _first_repeat(pairs):
            raise replace(top, path=path).error("is given twice. Keep one.")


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


class _SequenceDecoder(json.JSONDecoder):
    """Decodes any number of values in a row, where the standard decoder takes one."""

    def __init__(self, name: str) -> None:
        super().__init__(object_pairs_hook=self._to_object)
        self._name = name
        self._has_repeats = False

    def decode(self, text: str) -> Iterator[Node]:  # type: ignore[override]
        position = _skip(_BETWEEN_VALUES, text, 0)
        while position < len(text):
            value, end = self._value_at(text, position)
            node = Node(value, self._name, text, position)
            if self._has_repeats:
                _refuse_repeats(node)
            yield node
            position = _skip(_BETWEEN_VALUES, text, end)

    def _to_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        self._has_repeats |= len(members) < len(pairs)
        return members

    def _value_at(self, text: str, start: int) -> tuple[Any, int]:
        try:
            return self.raw_decode(text, start)
        except json.JSONDecodeError as error:
            first, line = _line_at(text, start), _line_at(text, error.pos)
            column = min(error.colno, error.pos - text.rfind("\r", 0, error.pos))
            if error.msg.startswith("Unterminated") or not text[error.pos :].strip():
                cause = (
                    f"the file ends inside the value that starts on line {first}. Was it cut off?"
                )
            else:
                inside = f", in the value that starts on line {first}" * (first != line)
                found = text[error.pos : error.pos + 20]
                cause = f"this is not JSON{inside}. {error.msg.removesuffix(' at')} at {found!r}."
            raise InputError(f"{self._name}, line {line}, column {column}: {cause}") from None
        except RecursionError:
            cause = f"the value is nested over {MAX_DEPTH} deep. Flatten it."
        except ValueError:
            cause = "the value holds a number of thousands of digits. Put it in quotes."
        raise InputError(f"{self._name}, line {_line_at(text, start)}: {cause}")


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


def _line_at(text: str, position: int) -> int:
    lone_returns = text.count("\r", 0, position) - text.count("\r\n", 0, position + 1)
    return text.count("\n", 0, position) + lone_returns + 1
