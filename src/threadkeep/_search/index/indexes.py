"""A store's indexes in this process, each caught up when it is asked for."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from threadkeep._namespaces.namespaces import ErasedError, Namespace, find_namespace, open_namespace
from threadkeep._search.index.catch_up import CatchUp
from threadkeep._search.index.index import Index, IndexCache, IndexDamagedError, MovedOnError
from threadkeep._search.index.snapshot import Snapshot
from threadkeep._search.index.texts import Texts
from threadkeep._search.index.vectors import Vectors
from threadkeep._search.query import Mask, Query
from threadkeep._storage import keys
from threadkeep._storage.database import Database, attempts

_logger = logging.getLogger("threadkeep.search")


@dataclass(frozen=True, slots=True)
class View:
    """An owner's index, caught up."""

    owner: bytes
    index: Index
    snapshot: Snapshot
    vectors: Sequence[Vectors | None] = ()
    damaged: Sequence[str] = ()


class Indexes:
    """Finds, loads and updates the index of each owner."""

    def __init__(
        self,
        db: Database,
        mask: Mask,
        fingerprint: Callable[[], str],
        with_vectors: bool,
        cache_bytes: int,
    ) -> None:
        self._db = db
        self._mask = mask
        self._fingerprint = fingerprint
        self._with_vectors = with_vectors
        self.cache = IndexCache(cache_bytes)

    def view(self, owner: bytes, write: bool, query: Query | None = None) -> View:
        for _ in attempts("the search index"):
            with suppress(ErasedError, MovedOnError):
                return self._caught_up(owner, write, query)
        raise AssertionError("attempts() ends by raising")

    def new(self, namespace: Namespace | None, mask: str | None = None) -> Index:
        """An index that nothing has been loaded into, and that no other thread knows."""
        texts = Texts(self._db, namespace.partition if namespace else None, self._mask)
        return Index(namespace, texts, self._fingerprint() if mask is None else mask)

    def _caught_up(self, owner: bytes, write: bool, query: Query | None) -> View:
        namespace, mask = find_namespace(self._db, owner), self._fingerprint()
        if namespace is None and write and next(self._db.scan(owner, keys.MEMBER, page=1), None):
            namespace = open_namespace(self._db, owner)
        if namespace is None:
            index = self.new(None, mask)
        else:
            index = self.cache.get(namespace, mask, lambda: self.new(namespace, mask))
        with index.lock:
            run = CatchUp(self._db, owner, index, self._mask, write)
            snapshot = run.run(query.exclude if query else ())
            vectors: Sequence[Vectors | None] = [None] * len(snapshot.parts)
            try:
                if self._with_vectors:
                    vectors = index.vectors_or_outlines(snapshot.parts)
            except IndexDamagedError as error:
                _logger.warning("Vectors are damaged, and will be made again. %s", error)
                if write:
                    index.reset()
                    raise MovedOnError from error
        self.cache.weigh(owner)
        return View(owner, index, snapshot, vectors, tuple(run.damaged.values()))
