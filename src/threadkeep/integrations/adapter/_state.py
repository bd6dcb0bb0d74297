"""A session's state as one commit sees and changes it."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from threadkeep._api.internals import state_index
from threadkeep._api.sessions.session import Session
from threadkeep._log.entries import Draft
from threadkeep._log.reader import Reader
from threadkeep._log.state import draft_changes, pack_value, read_change
from threadkeep._storage.codec import Packed


class StateChanges(MutableMapping[str, Any]):
    """The state as of one head. Reads show that head, and writes are gathered for the commit."""

    def __init__(self, session: Session, reader: Reader) -> None:
        self._reader = reader
        self._index = state_index(session, reader)
        self._changes: dict[str, Packed | None] = {}

    def __getitem__(self, key: str) -> Any:
        return read_change(self._reader, self._reader.entry(self._index.holders[key]))[2]

    def __contains__(self, key: object) -> bool:
        return key in self._index.holders

    def __iter__(self) -> Iterator[str]:
        return iter(self._index.holders)

    def __len__(self) -> int:
        return len(self._index.holders)

    def __setitem__(self, key: str, value: Any) -> None:
        self._changes[key] = pack_value(key, value)

    def __delitem__(self, key: str) -> None:
        self._changes[key] = None

    def drafts(self) -> list[Draft]:
        return draft_changes(self._index, self._changes)
