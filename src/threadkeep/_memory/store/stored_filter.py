"""The store's filter, which every process follows, whatever it was opened with."""

import logging
import re
import time
from typing import Final

import msgspec

from threadkeep._errors import CorruptionError, InputError, StorageError, UnavailableError
from threadkeep._memory.store.records import decode, encode
from threadkeep._privacy.filter import Filter, fingerprint_of, secrets_only
from threadkeep._storage import keys
from threadkeep._storage.database import Database, damaged
from threadkeep._storage.port import Put

_logger = logging.getLogger("threadkeep.memory")
_PLACE: Final = (keys.SETTINGS, keys.FILTER)
_FRESH_SECONDS: Final = 1.0


class _Settings(msgspec.Struct, frozen=True):
    allow: tuple[str, ...]
    patterns: tuple[tuple[str, int], ...]


class StoredFilter:
    """`given` replaces the stored filter, and still applies here if another replaces it later."""

    def __init__(self, db: Database, given: Filter | None) -> None:
        if given is not None and not isinstance(given, Filter):
            raise InputError("filter must be a threadkeep.Filter.")
        self._db = db
        self._given = given
        self._known: tuple[bytes | None, Filter] = (None, Filter())
        self._fresh_until = 0.0

    def save(self) -> None:
        if self._given is None:
            return
        try:
            if self._read() == self._given:
                return
        except CorruptionError:
            _logger.warning("The stored filter was damaged, and is being replaced.")
        patterns = tuple((pattern.pattern, pattern.flags) for pattern in self._given.patterns)
        try:
            self._db.commit([Put(*_PLACE, encode(_Settings(self._given.allow, patterns)))])
        except UnavailableError:
            raise
        except StorageError as error:
            _logger.warning("The filter was not stored, and holds in this process only. %s", error)
        self._fresh_until = 0.0

    def fingerprint(self, fresh: bool = True) -> str:
        return fingerprint_of(self._read() if fresh else self._recent())

    def mask(self, text: str) -> str:
        for one in self._in_force():
            text = one.mask(text)
        return text

    def mask_secrets(self, text: str) -> str:
        """As `mask`, but contact and account details stay."""
        for one in self._in_force():
            text = secrets_only(one).mask(text)
        return text

    def _in_force(self) -> tuple[Filter, ...]:
        stored, given = self._recent(), self._given
        return (given, stored) if given and given != stored else (stored,)

    def _recent(self) -> Filter:
        return self._known[1] if time.monotonic() < self._fresh_until else self._read()

    def _read(self) -> Filter:
        row, known = self._db.get(*_PLACE), self._known
        if row != known[0]:
            self._known = known = row, _decode(row) if row else Filter()
        self._fresh_until = time.monotonic() + _FRESH_SECONDS
        return known[1]


def _decode(row: bytes) -> Filter:
    settings = decode(row, _Settings)
    try:
        patterns = [re.compile(source, flags & ~re.DEBUG) for source, flags in settings.patterns]
        return Filter(allow=settings.allow, patterns=patterns)
    except (re.error, ValueError, OverflowError, RecursionError, InputError) as error:
        raise damaged(
            "The stored filter cannot be used; opening with filter= replaces it"
        ) from error
