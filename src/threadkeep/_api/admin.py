"""A store's operations: pruning, deleting, erasing, exporting, copying and checking."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadkeep._api.resources import Resources
from threadkeep._errors import CorruptionError, log_warning
from threadkeep._log.catalog import Named, require_id
from threadkeep._log.reader import Reader
from threadkeep._namespaces import namespaces
from threadkeep._namespaces.subnamespaces import Subnamespace
from threadkeep._storage import clock, keys
from threadkeep._storage.database import Database
from threadkeep._storage.urls import Location, connect

if TYPE_CHECKING:
    from threadkeep._admin.reports import (
        CheckReport,
        CopyReport,
        DeleteReport,
        EraseReport,
        PruneReport,
        Retention,
        Stats,
        TablesReport,
    )
    from threadkeep._admin.tokens import IssuedToken, TokenInfo
    from threadkeep._models.profile import Prices
    from threadkeep._transcripts.importer import Imported
    from threadkeep._transcripts.transcript import Transcript


class Admin:
    """All of it may run beside writers.

    An interrupted `prune`, `delete` or `erase` is finished by the next of any of the three.
    A dry run writes nothing, and reports what the real one would.
    """

    _resources: Resources

    def prune(
        self,
        *,
        idle: clock.Duration | None = None,
        older_than: clock.Duration | None = None,
        keep: int | None = None,
        force: bool = False,
        user: Named = ...,
        dry_run: bool = False,
    ) -> PruneReport:
        """Delete the sessions not written for `idle`, and shorten the others.

        Entries go if they are `older_than` an age, or not among the newest `keep`. What the next
        request, a fork, a pin, the state or an open tool call needs stays; with `force`, the next
        request loses its old messages too. With no rule, the store's default applies. Memories past
        their own time to live leave storage too. It is safe beside writers, and to repeat.
        `user` narrows it to one user's sessions, or with None to those that have no user.
        """
        from threadkeep._admin import adapter_rows, raw_rows
        from threadkeep._admin.retention import prune as pruning
        from threadkeep._memory.store.forgetting import remove_expired

        rules = pruning.to_retention(idle, older_than, keep, force)
        db = self._resources.db
        report = pruning.prune(db, rules, user, self._swept, dry_run=dry_run)
        if not dry_run:
            owners = raw_rows.owners(db) if user is ... else _owners_for(db, user) if user else []
            for owner in owners:
                self._in_namespace(owner, partial(remove_expired, self._resources.memory))
                self._in_namespace(
                    owner, partial(adapter_rows.rules().remove_expired, self._resources.search)
                )
        return report

    def retention(self) -> Retention:
        """The store's default rules for `prune`."""
        from threadkeep._admin.retention import prune as pruning

        return pruning.read_retention(self._resources.db)

    def set_retention(
        self,
        *,
        idle: clock.Duration | None = None,
        older_than: clock.Duration | None = None,
        keep: int | None = None,
        force: bool = False,
    ) -> None:
        """Replace the store's default rules. Nothing goes until `prune` runs."""
        from threadkeep._admin.retention import prune as pruning

        rules = pruning.to_retention(idle, older_than, keep, force)
        pruning.write_retention(self._resources.db, rules)

    def delete(self, id: str, *, forks: bool = False, dry_run: bool = False) -> DeleteReport:
        """Delete a session, or raise NotFoundError. Its forks stay whole, or go with `forks`.

        The session ends in one commit. If the tidying after it is interrupted, the next `delete`,
        `prune` or `erase` finishes that.
        """
        from threadkeep._admin import erasure

        db = self._resources.db
        return erasure.delete(db, id, self._swept, with_forks=forks, dry_run=dry_run)

    def erase(self, *, user: str, dry_run: bool = False) -> EraseReport:
        """Remove a user's sessions, forks, large values, memories, indexes and jobs, in every app.

        Raises NotFoundError, and writes nothing, if there is no such user. After any other error,
        call it again. Writes and jobs that began before it fail. On SQLite the text has left the
        file and its write-ahead log when this returns.
        """
        from threadkeep._admin import erasure

        owners = _owners_for(self._resources.db, user)
        report = erasure.erase(self._resources.db, user, self._swept, dry_run=dry_run)
        for owner in () if dry_run else owners:
            self._resources.search.evict(owner)
            self._resources.evict(owner)
        return report

    def export(self, *, user: str) -> dict[str, Any]:
        """All that is stored for a user: each session's entries, and what was derived from them.

        It writes nothing. Each session is read at one moment, but not all at the same one.
        """
        from threadkeep._admin import export as exporting

        return exporting.export(self._resources.db, user, _exported_entries)

    def export_tables(
        self, to: str | os.PathLike[str], *, prices: Mapping[str, Prices] | None = None
    ) -> TablesReport:
        """Keep plain tables of the store in a SQLite file, "postgresql://…" or a Parquet folder.

        They are sessions, messages, tool_calls, model_calls and memories. A later call writes only
        what changed, removes what has left the store, and repairs what an interruption left.
        Raises InputError if something else is at `to`. `prices` is as for `usage`.
        """
        from threadkeep._api.tables.export import export_tables

        return export_tables(self._resources.db, to, prices)

    def import_transcripts(
        self, transcripts: Sequence[Transcript], *, progress: Callable[[], object] | None = None
    ) -> list[Imported]:
        """Add what `threadkeep.read_transcripts` read, except the messages that are stored already.

        Nothing is written unless every transcript agrees with its session. Each is then added
        atomically, and `progress` is called. After an interruption, call it again.
        It builds the keyword index, and calls no model and no embedder.
        """
        from threadkeep._transcripts.importer import import_transcripts

        return import_transcripts(self._resources.db, self._resources.filter, transcripts, progress)

    def copy(self, to: Location) -> CopyReport:
        """Copy everything into an empty store on any backend, and verify it by reading it back.

        After an interruption, call it again. Raises ConflictError if writers never let it settle.
        """
        from threadkeep._admin import backup as copying

        target = connect(to)
        try:
            return copying.copy(self._resources.db, Database(target))
        finally:
            if target is not to:
                target.close()

    def backup(self, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Write a SQLite store, as it is at one instant, to a new file that opens as a store.

        With `force` it replaces a file that exists.
        """
        from threadkeep._admin import backup as copying

        return copying.backup(self._resources.db, path, force=force)

    def check(self) -> CheckReport:
        """Verify every checksum and reference, and name what is damaged. It writes nothing."""
        from threadkeep._admin import integrity

        return integrity.check(self._resources.db)

    def stats(self) -> Stats:
        """Sizes, and the state of the job queue. It reads the whole store."""
        from threadkeep._admin import stats as measuring

        return measuring.measure(self._resources.db)

    def ping(self) -> None:
        """Read one row, once, for a readiness check. Raises StorageError if the store is down."""
        self._resources.db.backend.get([(keys.SETTINGS, keys.RETENTION)])

    def issue_token(
        self, user: str, *, label: str | None = None, ttl: clock.Duration | None = None
    ) -> IssuedToken:
        """Make a token with which one user calls the server, for `ttl` or until it is revoked.

        The store keeps only its hash, so the token is shown this once.
        """
        from threadkeep._admin import tokens

        return tokens.issue(self._resources.db, user, label=label, ttl=ttl)

    def tokens(self, user: str | None = None) -> list[TokenInfo]:
        """List a user's tokens, oldest first. Without a user, this reads the whole store."""
        from threadkeep._admin import tokens

        return tokens.listed(self._resources.db, user)

    def issue_service_token(self, *, replace: bool = False) -> str | None:
        """Make the server's token that acts for every user. The store keeps only its hash.

        If there is one already, this returns None, or with `replace` revokes it and makes another.
        """
        from threadkeep._admin import tokens

        return tokens.make_service_token(self._resources.db, replace=replace)

    def revoke_token(self, id: str, *, user: str | None = None) -> TokenInfo:
        """End a token at once in every server. Raises NotFoundError if it is not `user`'s."""
        from threadkeep._admin import tokens

        return tokens.revoke(self._resources.db, id, user)

    def _swept(self, owner: bytes) -> None:
        """Take removed entries out of what was derived from them."""
        from threadkeep._admin import quotes, raw_rows

        self._resources.evict(owner)
        self._in_namespace(owner, quotes.drop_cached_results)
        for home in raw_rows.homes(self._resources.db, owner):
            self._in_namespace(home, partial(quotes.drop_quotes, self._resources.memory))
            self._in_namespace(
                home, lambda namespace: self._resources.search.catch_up(namespace.owner)
            )

    def _in_namespace(self, owner: bytes, work: Callable[[namespaces.Namespace], object]) -> None:
        try:
            if namespace := namespaces.find_namespace(self._resources.db, owner):
                work(namespace)
        except namespaces.ErasedError:
            pass  # all of it is gone
        except CorruptionError as error:
            # One user's damage must not stop the maintenance of the others.
            log_warning("upkeep", "A user's index or memories could not be tidied. %s", error)


def _owners_for(db: Database, user: str) -> list[bytes]:
    """The user's partition, and those of their sub-namespaces."""
    from threadkeep._admin import raw_rows

    own = keys.user(require_id(user, "user"))
    return [
        own,
        *(
            Subnamespace(db, holder, own).owner
            for holder in raw_rows.suffixes(db, own, keys.SUBNAMESPACE)
        ),
    ]


def _exported_entries(reader: Reader) -> list[dict[str, Any]]:
    from threadkeep._api.sessions.history import read_entries

    names = ("target", "format", "stop", "usage", "incomplete")
    return [
        {"seq": entry.seq, "kind": entry.kind, "at": entry.at, "data": entry.data}
        | {name: value for name in names if (value := getattr(entry, name))}
        for entry in read_entries(reader, 1)
    ]
