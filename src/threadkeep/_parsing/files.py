"""Reads a file of bounded size, or standard input."""

import sys
from collections.abc import Iterator
from pathlib import Path

from threadkeep._errors import InputError
from threadkeep._parsing.json_text import Node, values_in

MAX_FILE_BYTES = 512 * 2**20

STDIN = "-"


def name_of(path: str) -> str:
    return "standard input" if path == STDIN else path


def read_json(path: str) -> Iterator[Node]:
    return values_in(read_file(path), name_of(path))


def read_file(path: str) -> bytes:
    name = name_of(path)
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
