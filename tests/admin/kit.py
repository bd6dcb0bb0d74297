"""What the tests of upkeep share."""

import random
from itertools import count

import threadkeep as tk
from tests.histories import assistant, user
from threadkeep._admin import raw_rows
from threadkeep._namespaces import namespaces
from threadkeep._storage import keys
from threadkeep._storage.port import Put
from threadkeep._storage.sqlite.backend import SQLiteBackend

SMALL = tk.Policy(budget=600, recall=0)


def large(seed, size=3000):
    """Text that is stored as a blob, and that compression cannot hide."""
    return random.Random(seed).randbytes(size).hex()


def chat(session, turns, *, at=None):
    for turn in range(turns):
        session.append([user(f"question {turn} " * 8), assistant(f"answer {turn} " * 8)], at=at)
    return session


def populate(store, name):
    """One user's worth of everything, with rows that upkeep knows nothing about."""
    session = chat(store.session(f"{name}-1", user=name), 2)
    session.append(user(large(name)), key="once")
    session.state["step"] = large(f"{name} state")
    session.pin(f"Keep {name} safe.")
    fork = session.fork(f"{name}-2", at=5)
    fork.append(assistant(large(f"{name} fork")))
    chat(fork.fork(f"{name}-3"), 1)
    store._db.commit([Put(session._log.key, b"zz", f"extra of {name}".encode())])
    namespace = namespaces.open_namespace(store._db, keys.user(name))
    namespace.commit([Put(namespace.partition, b"zz", f"derived for {name}".encode())])
    return session


def dump(store):
    """Every row but the format's version, which even an empty store has."""
    db = store._db
    rows = (row for partition in raw_rows.partitions(db) for row in raw_rows.scan(db, partition))
    return [row for row in rows if (row.partition, row.key) != (keys.SETTINGS, keys.FORMAT)]


def view(session):
    return session.head, repr(session.messages()), dict(session.state), session.pins()


def ids(store, **filters):
    return sorted(info.id for info in store.sessions(subagents=True, **filters))


class Killed(BaseException):
    """Leaves what a killed process would."""


class Watched(SQLiteBackend):
    """A real backend that calls `before` ahead of its n-th write."""

    def __init__(self, path, n, before):
        super().__init__(path, durability="process")
        self.reached = False
        self._writes, self._n, self._before = count(), n, before

    def commit(self, operations):
        self._count()
        return super().commit(operations)

    def purge(self, partition):
        self._count()
        super().purge(partition)

    def scrub(self):
        self._count()
        super().scrub()

    def _count(self):
        if next(self._writes) == self._n:
            self.reached = True
            self._before()


def kill(*_):
    raise Killed


def at_every_write(tmp_path, prepare, operation, intrude):
    """Yields a store, once for each write of `operation` that `intrude` can come before."""
    for n in count():
        path = tmp_path / f"{n}.db"
        with tk.open(path, durability="process") as store:
            prepared = prepare(store)
            backend = Watched(path, n, lambda: intrude(store, prepared))  # noqa: B023
            with tk.open(backend) as watched:
                try:
                    operation(watched)
                except Killed:
                    assert store.check().problems == ()
            if not backend.reached:
                assert n > 1
                return
            yield store, prepared
            assert store.check().problems == ()
