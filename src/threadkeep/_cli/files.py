"""Writes a command's output to a file, and never over the store."""

import os
from pathlib import Path

from threadkeep import InputError
from threadkeep._admin.files import new_file, require_free
from threadkeep._storage.sqlite.backend import file_path
from threadkeep.backends import Backend


def require_writable(path: str | os.PathLike[str], store: Backend, *, force: bool) -> None:
    """Refuse early what `write_file` would, to spare the work of making the text."""
    if not _is_stream(target := file_path(path)):
        require_free(target, store, force=force)


def write_file(path: str | os.PathLike[str], text: str, store: Backend, *, force: bool) -> None:
    """Write a file that only its owner may read. It replaces another only with `force`."""
    target = file_path(path)
    try:
        if _is_stream(target):
            target.write_text(text, encoding="utf-8")
            return
        with new_file(target, store, force=force) as draft:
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
