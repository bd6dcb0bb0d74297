"""A session's title and metadata, and whether it is archived. No model is ever sent these."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any, Final

from threadkeep._errors import InputError, VersionError
from threadkeep._log.head import Shelf, relist, swap_head
from threadkeep._log.writer import Log
from threadkeep._plain import plain, require_flag
from threadkeep._storage import keys
from threadkeep._storage.codec import pack, unpack
from threadkeep._storage.database import attempts, damaged
from threadkeep._storage.port import Check, Operation, Put

MAX_TITLE_LENGTH: Final = 1_000
MAX_METADATA_BYTES: Final = 8_192


@dataclass(frozen=True, slots=True)
class Description:
    """What an application shows of a session in a list of them."""

    title: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    def encode(self) -> bytes:
        return pack([self.title, self.metadata], inline=True).data

    @classmethod
    def decode(cls, stored: bytes | None) -> "Description":
        match [None, {}] if stored is None else unpack(stored):
            case [str() | None as title, dict(metadata)]:
                return cls(title, metadata)
        raise damaged("A session's title cannot be read")


def read(log: Log) -> Description:
    return Description.decode(log.db.get(log.key, keys.DESCRIPTION))


def write(
    log: Log,
    title: str | EllipsisType | None = ...,
    metadata: Mapping[str, Any] | EllipsisType | None = ...,
    archived: bool | None = None,
) -> None:
    """Change what is given, in one commit that leaves the time of the last write as it is."""
    given: dict[str, Any] = {}
    if title is not ...:
        given["title"] = _require_title(title)
    if metadata is not ...:
        given["metadata"] = _require_metadata(metadata)
    if archived is not None:
        require_flag(archived, "archived")
    for _ in attempts(log.name):
        log.require_lease(head := log.head())
        operations: list[Operation] = []
        if given:
            stored = log.db.get(log.key, keys.DESCRIPTION)
            changed = replace(Description.decode(stored), **given)
            operations.append(Put(log.key, keys.DESCRIPTION, changed.encode(), stored))
        if archived not in (None, head.archived):
            if head.shelf is None:
                raise VersionError(
                    f"{log.name} was started by an older threadkeep that is still running. "
                    "Stop that, and open the store again."
                )
            new = head.changed(shelf=int(head.shelf ^ Shelf.ARCHIVED))
            operations += (swap_head(log.key, head, new), *relist(log.key, log.meta, head, new))
        elif operations:
            operations.append(Check(log.key, keys.HEAD, head.encode()))
        if not operations or log.db.commit(operations):
            return


def _require_title(title: object) -> str | None:
    if title is None:
        return None
    if not isinstance(title, str) or len(title) > MAX_TITLE_LENGTH:
        raise InputError(
            f"title is {title!r:.40}. Give a string of at most {MAX_TITLE_LENGTH:,} characters, "
            "or None to remove it."
        )
    return str.__str__(title)


def _require_metadata(metadata: object) -> dict[str, Any]:
    if not isinstance(metadata, Mapping | None):
        raise InputError(
            f"metadata is {metadata!r:.40}. Give a dict, such as {{'channel': 'web'}}."
        )
    value: dict[str, Any] = plain(dict(metadata or {}), "metadata")
    if len(pack(value, inline=True).data) > MAX_METADATA_BYTES:
        raise InputError(
            f"metadata is over {MAX_METADATA_BYTES >> 10} KB, and every listing carries it. "
            "Keep larger values in session.state."
        )
    return value
