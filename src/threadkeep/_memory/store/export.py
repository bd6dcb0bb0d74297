"""All that a scope's memory holds, as dictionaries and lists."""

from dataclasses import asdict
from typing import Any

from threadkeep._memory.store import procedures
from threadkeep._memory.store.files import File, all_files, old_versions
from threadkeep._memory.store.records import MemoryRecord, decode
from threadkeep._memory.store.repository import INSTRUCTIONS, RECORD, Repository
from threadkeep._memory.store.views import describe
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._storage.clock import to_datetime

PREFIX = b"m"
"""Starts every row of memory in a namespace."""


def memories(namespace: Namespace | None) -> list[dict[str, Any]]:
    """List every stored memory, expired ones included."""
    records = (decode(value, MemoryRecord) for _, value in Repository(namespace).rows(RECORD))
    unstored = ("scope", "shared", "pending")
    return [
        {k: v for k, v in asdict(describe(None, record)).items() if k not in unstored}
        | ({"cues": list(record.cues)} if record.cues else {})
        | ({"preference": True} if record.preference else {})
        for record in records
    ]


def instructions(namespace: Namespace | None) -> list[dict[str, Any]]:
    repo = Repository(namespace)
    editions = [decode(value, procedures.Edition) for _, value in repo.rows(INSTRUCTIONS)]
    return [
        {
            "version": e.number,
            "at": to_datetime(e.at),
            "rules": [*procedures.rules(repo, e).values()],
        }
        for e in editions
    ]


def files(namespace: Namespace | None) -> list[dict[str, Any]]:
    """Those that exist, and then the earlier versions that can still be restored."""
    repo = Repository(namespace)
    return [*map(_file, all_files(repo)), *(_file(f) | {"old": True} for f in old_versions(repo))]


def _file(file: File) -> dict[str, Any]:
    return {"path": file.path, "text": file.text, "updated": to_datetime(file.updated)}


SECTIONS = {"memories": memories, "instructions": instructions, "memory_files": files}
