"""Reads a file of bounded size, or standard input."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from threadkeep._errors import InputError

MAX_FILE_BYTES = 512 * 2**20
_CHUNK_BYTES = 2**20

STDIN = "-"


def name_of(path: str) -> str:
    return "standard input" if path == STDIN else path


def read_file(path: str) -> bytes:
    with open_file(path, MAX_FILE_BYTES) as file:
        return b"".join(chunks_of(file, name_of(path), MAX_FILE_BYTES))


@contextmanager
def open_file(path: str, most: int) -> Iterator[IO[bytes]]:
    """Open a file, unless it has more than `most` bytes."""
    with ExitStack() as stack:
        try:
            if path != STDIN and Path(path).stat().st_size > most:
                raise _too_large(path, most)
            file = sys.stdin.buffer if path == STDIN else stack.enter_context(Path(path).open("rb"))
        except OSError as error:
            raise _unreadable(path, error) from error
        yield file


def chunks_of(file: IO[bytes], name: str, most: int) -> Iterator[bytes]:
    """Read a file piece by piece. A pipe has no size to check beforehand, so this counts."""
    size = 0
    try:
        while chunk := file.read(_CHUNK_BYTES):
            if (size := size + len(chunk)) > most:
                raise _too_large(name, most)
            yield chunk
    except OSError as error:
        raise _unreadable(name, error) from error


def _too_large(name: str, most: int) -> InputError:
    return InputError(f"{name} is over {most >> 20:,} MB. Split it into several files.")


def _unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"{name} cannot be read: {error.strerror or error}.")
