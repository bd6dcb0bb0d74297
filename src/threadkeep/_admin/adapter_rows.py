"""How erasure, export and pruning reach an adapter's own rows, such as a graph's checkpoints.

Erasure needs to know nothing about them. They lie in a session's partition or in a user's
sub-namespace, and `erasure` purges both whole. Export and pruning have to read them, so they ask
`integrations/adapter/_row_rules.py`, which is a layer above this one and is loaded as a plug-in.
"""

from collections.abc import Iterable
from importlib import import_module
from typing import Protocol, cast

from threadkeep._log.writer import Log
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._plain import Json
from threadkeep._search.search import Search
from threadkeep._storage.database import Database

_RULES = "threadkeep.integrations.adapter._row_rules"


class Rules(Protocol):
    """What export and pruning ask about adapters' rows. No answer needs a framework installed."""

    exported_holders: tuple[bytes, ...]  # of the sub-namespaces that `export_user` covers

    def export_session(self, log: Log) -> Json:
        """More fields for the session's part of an export."""

    def export_user(self, db: Database, user: str) -> Json:
        """More fields for the user's export."""

    def drop_older(self, log: Log, before: int) -> None:
        """Remove the session's rows that are older than that time, and no longer needed."""

    def needed_entries(self, log: Log, before: int) -> Iterable[int]:
        """The entries that the rows which `drop_older` leaves still point at."""

    def remove_expired(self, search: Search, namespace: Namespace) -> int:
        """Remove a sub-namespace's expired rows, and return how many there were."""


def rules() -> Rules:
    return cast(Rules, import_module(_RULES))
