"""Exports and prunes adapters' rows, for `_admin.adapter_rows`, with no framework installed.

A built-in adapter has a module of rules. Any other adapter's rows are exported as they are stored,
and stay until they expire or their session is deleted.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from threadkeep._log.writer import Log
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._plain import Json
from threadkeep._search.search import Search
from threadkeep._storage.database import Database
from threadkeep.integrations.adapter._rows import BUILT_IN, SessionRows
from threadkeep.integrations.adapter._user_rows import CACHE, ITEMS, UserRows, subnamespace_of

exported_holders = tuple(placement.holder for placement in BUILT_IN.values())


def _rules() -> Iterator[tuple[str, Any]]:
    return ((name, import_module(one.rules)) for name, one in BUILT_IN.items() if one.rules)


def export_session(log: Log) -> Json:
    found: Json = {}
    for name, rules in _rules():
        found |= rules.export_session(SessionRows._of_log(log, name))
    return found


def export_user(db: Database, user: str) -> Json:
    found: Json = {}
    for name, rules in _rules():
        home = subnamespace_of(db, name, user).find()
        found |= rules.export_user(
            *(UserRows(home, root).stored() if home else [] for root in (ITEMS, CACHE))
        )
    return found


def drop_older(log: Log, before: int) -> None:
    for name, rules in _rules():
        rules.drop_older(SessionRows._of_log(log, name), before)


def needed_entries(log: Log, before: int) -> Iterator[int]:
    for name, rules in _rules():
        yield from rules.needed_entries(SessionRows._of_log(log, name), before)


def remove_expired(search: Search, namespace: Namespace) -> int:
    if removed := sum(UserRows(namespace, root)._sweep() for root in (ITEMS, CACHE)):
        search.catch_up(namespace.owner)
    return removed
