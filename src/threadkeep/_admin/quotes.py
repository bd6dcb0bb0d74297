"""The memories whose source messages are deleted or pruned. They stay, and lose their quotes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial

import msgspec

from threadkeep._admin import raw_rows
from threadkeep._admin.fork_tree import read_family
from threadkeep._errors import CorruptionError
from threadkeep._log.head import Meta
from threadkeep._memory.store.records import Evidence
from threadkeep._memory.store.repository import Edit, Repository, Services
from threadkeep._namespaces.namespaces import Namespace, find_namespace
from threadkeep._storage import keys
from threadkeep._storage.database import Database


class Removed:
    """The entries that one run of `delete` or `prune` takes out of their sessions."""

    def __init__(self) -> None:
        self._by_home: dict[bytes, dict[bytes, list[tuple[int, Callable[[int], bool]]]]] = {}

    def add(self, log: bytes, meta: Meta, goes: Callable[[int], bool] = lambda seq: True) -> None:
        """A fork's entries include those that it inherited."""
        held = self._by_home.setdefault(meta.home, defaultdict(list))
        for holder, last in (*meta.ancestry, (log, 2**63)):
            held[holder].append((last, goes))

    def count_memories(self, db: Database) -> int:
        """How many memories were learned from them."""
        count = 0
        for home, logs in self._by_home.items():
            with suppress(
                CorruptionError
            ):  # one user's damage must not stop the others' maintenance
                count += sum(
                    any(
                        seq <= last and goes(seq)
                        for log, seq in record.places
                        for last, goes in logs[log]
                    )
                    for record in Repository(find_namespace(db, home)).all()
                )
        return count


def drop_quotes(services: Services, namespace: Namespace) -> None:
    """Remove each quote from a message that no session shows any more."""

    @cache
    def shown_in(log: bytes) -> Callable[[int], bool]:
        exists = raw_rows.get(namespace.db, log, keys.HEAD)
        return read_family(namespace.db, log).needed() if exists else lambda seq: False

    def is_stale(one: Evidence) -> bool:
        return bool(one.quote and one.log and not shown_in(one.log)(one.entries[0]))

    def unquote(edit: Edit, id: str, stale: Iterable[Evidence]) -> None:
        for record in edit.load([id]):
            evidence = (
                msgspec.structs.replace(one, quote="") if one in stale else one
                for one in record.evidence
            )
            edit.put(record.changed(evidence=tuple(evidence)))

    for record in list(Repository(namespace).all()):
        if stale := [*filter(is_stale, record.evidence)]:
            services.change(namespace, partial(unquote, id=record.id, stale=stale))


def drop_cached_results(namespace: Namespace) -> None:
    """Empty a user's cache of tool results, since it does not say which session each came from."""
    raw_rows.remove(
        namespace.db, raw_rows.scan(namespace.db, namespace.partition, keys.TOOL_RESULT)
    )
