"""Reads a file of JSON values, one a line or pretty-printed, and says where in it a thing is."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadkeep._errors import InputError
from threadkeep._plain import MAX_DEPTH

MAX_FILE_BYTES = 512 * 2**20
MOST_WRAPPERS = 6
STDIN = "-"

_DECODER = json.JSONDecoder()
# Files that were joined end to end have a byte order mark at each seam.
_BETWEEN_VALUES = re.compile("[\\s\ufeff]*")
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
        """The file and line. This parses the text again, so it is for errors only."""
        position = self.start
        with suppress(RecursionError):  # the stack is deeper now than at the first parse
            for step in self.path:
                position = _position_of(step, self.text, position)
        return f"{self.file}, line {_line_at(self.text, position)}"

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where()}: {self.place or 'the value'} {cause}")


def name_of(path: str) -> str:
    return "standard input" if path == STDIN else path


def read_json(path: str) -> Iterator[Node]:
    """The top-level values of a file, or of standard input for "-"."""
    name = name_of(path)
    text = _decode(_read(path, name), name)
    position = _skip(_BETWEEN_VALUES, text, 0)
    while position < len(text):
        value, end = _parse(text, position, name)
        yield Node(value, name, text, position)
        position = _skip(_BETWEEN_VALUES, text, end)


def _read(path: str, name: str) -> bytes:
    too_large = InputError(
        f"{name} is over {MAX_FILE_BYTES >> 20} MB. Split it into several files."
    )
    try:
        if path == STDIN:
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        elif Path(path).stat().st_size > MAX_FILE_BYTES:
            raise too_large
        else:
            with Path(path).open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise too_large
    return data


def _decode(data: bytes, name: str) -> str:
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding, "surrogatepass")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{name}, line {line}: this is not {error.encoding.upper()} text ({error.reason}). "
            "Save the file as UTF-8, and check that it was not cut off."
        ) from None


def _parse(text: str, start: int, name: str) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        first = _line_at(text, start)
        if error.msg.startswith("Unterminated") or not text[error.pos :].strip():
            cause = f"the file ends inside the value that starts on line {first}. Was it cut off?"
        else:
            inside = f", in the value that starts on line {first}" * (first != error.lineno)
            found = text[error.pos : error.pos + 20]
            cause = f"this is not JSON{inside}. {error.msg.removesuffix(' at')} at {found!r}."
        raise InputError(f"{name}, line {error.lineno}, column {error.colno}: {cause}") from None
    except RecursionError:
        cause = f"the value is nested over {MAX_DEPTH} deep. Flatten it."
    except ValueError:
        cause = "the value holds a number of thousands of digits. Put it in quotes."
    raise InputError(f"{name}, line {_line_at(text, start)}: {cause}")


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
    return text.count("\n", 0, position) + 1
