"""Reads what a command is given as a file, or as - for standard input, and writes its output."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from threadkeep._admin.files import new_file, require_free
from threadkeep._api.store import Store
from threadkeep._errors import InputError
from threadkeep._parsing.json_text import Node, values_in
from threadkeep._storage.sqlite.backend import file_path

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


def require_writable(path: str | os.PathLike[str], store: Store, *, force: bool) -> None:
    """Refuses early what `write_file` would, to spare the work of making the text."""
    if not _is_stream(target := file_path(path)):
        require_free(target, store._db.backend, force=force)


def write_file(path: str | os.PathLike[str], text: str, store: Store, *, force: bool) -> None:
    """Only its owner may read the file. It replaces another only with `force`."""
    target = file_path(path)
    try:
        if _is_stream(target):
            target.write_text(text, encoding="utf-8")
            return
        with new_file(target, store._db.backend, force=force) as draft:
            draft.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror}. Choose another path."
        ) from error


def _is_stream(path: Path) -> bool:
    """Whether it is a pipe or a terminal, which holds nothing to write over."""
    try:
        return path.is_fifo() or path.is_char_device()
    except OSError:
        return False
