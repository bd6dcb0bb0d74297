"""Says what the files that a command read were, and writes its output, never over the store."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from threadkeep import InputError
from threadkeep._admin.files import new_file, require_free
from threadkeep._storage.sqlite.backend import file_path
from threadkeep.backends import Backend

if TYPE_CHECKING:
    from threadkeep import TranscriptFile


def recognised(files: Sequence["TranscriptFile"]) -> Iterator[str]:
    """Say which kinds of transcript were found, and what was left out of them."""
    kinds, skipped = Counter[str](), Counter[str]()
    for file in files:
        kinds.update(list(file.kinds))
        skipped.update(file.skipped)
    for kind, number in kinds.items():
        yield f"Recognised: {kind}" + f", in {number:,} files" * (len(files) > 1 and number > 1)
    for what, number in skipped.most_common():
        yield f"Skipped {what}: {number:,}"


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
