"""`session.state`."""

from collections.abc import Callable, ItemsView, Iterator, MutableMapping, ValuesView
from typing import Any, TypeVar

from threadkeep._errors import InputError, ThreadkeepError
from threadkeep._log import state
from threadkeep._log.entries import Draft
from threadkeep._log.marks import Mark
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log

T = TypeVar("T")

_REQUIRED: Any = object()


class _MissingKeyError(ThreadkeepError, KeyError):
    """A KeyError, as a mapping has to raise."""


class State(MutableMapping[str, Any]):
    """A mapping that is saved with the session and never sent to the model.

    Each assignment is a durable entry. Each read gives a copy, so assign a changed value again.

    Keys are strings. Values come back with their types, nested in any way: None, bool, int, float,
    str, bytes, list, tuple, dict, set, frozenset, Decimal, UUID, datetime, date, time and
    timedelta. Any other type, a subclass included, raises InputError.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._known: tuple[Mark | None, state.StateIndex | None] = None, None

    def __getitem__(self, key: str) -> Any:
        def read(reader: Reader) -> Any:
            return self._value(reader, self._index(reader), key)

        return self._log.read(read)

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def __delitem__(self, key: str) -> None:
        def delete(reader: Reader) -> tuple[list[Draft], None]:
            index = self._index(reader)
            if key not in index.holders:
                raise _MissingKeyError(key)
            return state.draft_changes(index, {key: None}), None

        self._log.decide(delete)

    def __contains__(self, key: object) -> bool:
        return key in self._log.read(self._index).holders

    def __iter__(self) -> Iterator[str]:
        return iter(self._log.read(self._index).holders)

    def __len__(self) -> int:
        return len(self._log.read(self._index).holders)

    def __repr__(self) -> str:
        return f"State({self.snapshot()!r})"

    def update(self, values: Any = (), /, **named: Any) -> None:
        """Set several keys atomically."""
        try:
            given = dict(values, **named)
        except (TypeError, ValueError) as error:
            raise InputError(f"update() takes a mapping, pairs or keywords ({error}).") from error
        changes = {key: state.pack_value(key, value) for key, value in given.items()}
        self._log.decide(lambda reader: (state.draft_changes(self._index(reader), changes), None))

    # The mixins of MutableMapping take several steps, between which another writer could come.

    def items(self) -> ItemsView[str, Any]:
        """Of one moment. It does not follow later changes."""
        return self.snapshot().items()

    def values(self) -> ValuesView[Any]:
        """Of one moment. It does not follow later changes."""
        return self.snapshot().values()

    def setdefault(self, key: str, default: Any = None) -> Any:
        """Of writers that race, one sets the key and all get its value."""

        def fill(reader: Reader) -> tuple[list[Draft], Any]:
            index = self._index(reader)
            if key in index.holders:
                return [], self._value(reader, index, key)
            return state.draft_changes(index, {key: state.pack_value(key, default)}), default

        return self._log.decide(fill)

    def pop(self, key: str, default: Any = _REQUIRED) -> Any:
        """Of callers that race, exactly one gets the value."""

        def take(reader: Reader) -> tuple[list[Draft], Any]:
            index = self._index(reader)
            if key not in index.holders and default is not _REQUIRED:
                return [], default
            return state.draft_changes(index, {key: None}), self._value(reader, index, key)

        return self._log.decide(take)

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the key that was added last, with its value."""

        def take(reader: Reader) -> tuple[list[Draft], tuple[str, Any]]:
            index = self._index(reader)
            if not index.holders:
                raise _MissingKeyError("The state is empty.")
            key = list(index.holders)[-1]
            return state.draft_changes(index, {key: None}), (key, self._value(reader, index, key))

        return self._log.decide(take)

    def clear(self) -> None:
        """Delete every key atomically."""

        def delete(reader: Reader) -> tuple[list[Draft], None]:
            index = self._index(reader)
            return state.draft_changes(index, dict.fromkeys(index.holders)), None

        self._log.decide(delete)

    def modify(self, key: str, change: Callable[[Any], T], default: Any = None) -> T:
        """Set a key to `change(value)` with no lost update. `change` may be called again."""
        if not callable(change):
            raise InputError("modify() takes a function from the old value to the new one.")

        def apply(reader: Reader) -> tuple[list[Draft], T]:
            index = self._index(reader)
            value = change(self._value(reader, index, key) if key in index.holders else default)
            return state.draft_changes(index, {key: state.pack_value(key, value)}), value

        return self._log.decide(apply)

    def snapshot(self, *, at: int | None = None) -> dict[str, Any]:
        """Every key and value at one moment: now, or as of entry `at`."""
        return self._log.read(lambda reader: state.read_values(reader, self._index(reader)), at)

    def _index(self, reader: Reader) -> state.StateIndex:
        mark, known = self._known
        index = state.read_index(reader, known if reader.holds(mark) else None)
        self._known = reader.mark, index
        return index

    @staticmethod
    def _value(reader: Reader, index: state.StateIndex, key: str) -> Any:
        if key not in index.holders:
            raise _MissingKeyError(key)
        return state.read_change(reader, reader.entry(index.holders[key]))[2]
