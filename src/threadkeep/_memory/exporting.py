"""All that a scope's memory holds, as dictionaries and lists."""

from dataclasses import asdict
from typing import Any

from threadkeep._log.clock import to_datetime
from threadkeep._log.spaces import Space
from threadkeep._memory import procedures
from threadkeep._memory.book import INSTRUCTIONS, RECORD, Book
from threadkeep._memory.files import File, all_files, old_versions
from threadkeep._memory.records import Record, decode
from threadkeep._memory.views import describe

PREFIX = b"m"
"""Starts every row of memory in a space."""


def memories(space: Space | None) -> list[dict[str, Any]]:
    """Expired ones too, for as long as they are stored."""
    items = (describe(None, decode(value, Record)) for _, value in Book(space).rows(RECORD))
    unstored = ("scope", "shared", "pending")
    return [{k: v for k, v in asdict(item).items() if k not in unstored} for item in items]


def instructions(space: Space | None) -> list[dict[str, Any]]:
    book = Book(space)
    editions = [decode(value, procedures.Edition) for _, value in book.rows(INSTRUCTIONS)]
    return [
        {
            "version": e.number,
            "at": to_datetime(e.at),
            "rules": [*procedures.rules(book, e).values()],
        }
        for e in editions
    ]


def files(space: Space | None) -> list[dict[str, Any]]:
    """Those that exist, and then the earlier versions that can still be restored."""
    book = Book(space)
    return [*map(_file, all_files(book)), *(_file(f) | {"old": True} for f in old_versions(book))]


def _file(file: File) -> dict[str, Any]:
    return {"path": file.path, "text": file.text, "updated": to_datetime(file.updated)}


SECTIONS = {"memories": memories, "instructions": instructions, "memory_files": files}
