"""Deleted rows leave a SQLite file and its log. The tests search the raw bytes."""

import os
import random
import re
import subprocess
import threading
from contextlib import closing
from datetime import timedelta

import apsw
import pytest

import threadkeep as tk
from threadkeep._storage.port import Delete, Put, scrub_lightly
from threadkeep._storage.sqlite import scrubbing
from threadkeep._storage.sqlite.backend import SQLiteBackend, faults

SIZES = [*range(1, 50), 90, 700]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def backend(path):
    with closing(SQLiteBackend(path, durability="process")) as opened:
        yield opened


@pytest.fixture
def rewrites(monkeypatch):
    made, vacuum = [], scrubbing._vacuum
    monkeypatch.setattr(scrubbing, "_vacuum", lambda cursor: made.append(vacuum(cursor)))
    return made


def raw(path):
    """Read by another process, since closing the file here would drop SQLite's locks."""
    files = [file for file in (path, f"{path}-wal") if os.path.lexists(file)]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def marks_in(path):
    return set(re.findall(rb"<\d{6}>", raw(path)))


class Rows:
    """Random writes, each with a mark of its own. The port stores values as they are."""

    def __init__(self, seed):
        self.random, self.live, self.count = random.Random(seed), {}, 0

    def write(self, backends, count):
        for _ in range(count // 10):
            batch = {}
            for _ in range(10):
                self.count += 1
                row = b"p%d" % self.random.randrange(12), b"k%d" % self.random.randrange(400)
                self.live[row] = b"<%06d>" % self.count * self.random.choice(SIZES)
                batch[row] = Put(*row, self.live[row])
            assert self.random.choice(backends).commit(list(batch.values()))

    def delete(self, backend):
        partition = self.random.choice(sorted(self.live))[0]
        backend.purge(partition)
        self.live = {row: value for row, value in self.live.items() if row[0] != partition}
        for row in self.random.sample(sorted(self.live), 30):
            assert backend.commit([Delete(*row)])
            del self.live[row]

    def traces(self, path):
        return marks_in(path) - {value[:8] for value in self.live.values()}

    def are_whole(self, backend):
        return backend.get(list(self.live)) == list(self.live.values()) and not faults(backend)


@pytest.mark.parametrize("seed", range(4))
def test_no_deleted_row_stays_and_nothing_is_rewritten(path, backend, rewrites, seed):
    scrub = SQLiteBackend.scrub if seed % 2 else scrub_lightly
    rows = Rows(seed)
    with closing(SQLiteBackend(path, durability="process")) as other:
        for _ in range(8):
            rows.write([backend, other], 1500)
            rows.delete(rows.random.choice([backend, other]))
            scrub(rows.random.choice([backend, other]))
            assert rows.traces(path) == set()
            assert rows.are_whole(backend)
    assert rewrites == []


def test_a_file_that_was_written_without_secure_delete_is_rewritten_once(path, rewrites):
    rows = Rows(1)
    with closing(SQLiteBackend(path, durability="process")) as old:
        old._main.cursor.execute("PRAGMA secure_delete = OFF").fetchall()
        old._main.cursor.execute("DROP TABLE scrubbing")
        rows.write([old], 1500)
        rows.delete(old)
    assert rows.traces(path)
    with closing(SQLiteBackend(path, durability="process")) as backend:
        for _ in range(3):
            rows.delete(backend)
            scrub_lightly(backend)
            assert rows.traces(path) == set()
        assert rows.are_whole(backend)
    assert len(rewrites) == 1


@pytest.mark.parametrize("finisher", ["its close", "another's write"])
def test_a_reader_puts_the_scrub_off_until_it_has_gone(path, backend, finisher):
    rows = Rows(2)
    rows.write([backend], 1500)
    with closing(apsw.Connection(str(path))) as reader:
        count = reader.execute("BEGIN; SELECT count(*) FROM cells").get
        rows.delete(backend)
        scrub_lightly(backend)
        assert reader.execute("SELECT count(*) FROM cells").get == count
        assert rows.traces(path)
        reader.execute("COMMIT")
        if finisher == "its close":
            backend.close()
        else:
            with closing(SQLiteBackend(path)) as other:
                assert other.commit([Put(b"any", b"row", b"v")])
                assert rows.traces(path) == set()
        assert rows.traces(path) == set()


def test_scrubbing_beside_writers_loses_nothing(path, backend):
    rows = Rows(3)
    with closing(SQLiteBackend(path, durability="process")) as other:
        writer = threading.Thread(target=rows.write, args=([other], 6000))
        writer.start()
        while writer.is_alive():
            scrub_lightly(backend)
            writer.join(0.01)
    scrub_lightly(backend)
    assert rows.count == 6000
    assert rows.are_whole(backend)
    assert rows.traces(path) == set()


@pytest.mark.parametrize("seed", range(3))
def test_deleted_and_pruned_chats_leave_the_file(path, rewrites, seed):
    chance, marks = random.Random(seed), {}
    with tk.open(path, durability="process") as store:
        for _ in range(300):
            id = f"chat-{chance.randrange(12)}"
            text = chance.randbytes(chance.choice([20, 100, 600, 5000])).hex()
            store.session(id, user=id).append({"role": "user", "content": text})
            marks.setdefault(id, []).append(text[:24].encode())
        for id in chance.sample(sorted(marks), 6):
            # The stored bytes are sought too, since a value may be compressed.
            tails = {value[-24:] for value in values_of(store) if len(value) > 60}
            if chance.random() < 0.5:
                store.delete(id)
            else:
                store.prune(idle=timedelta(microseconds=1), user=id)
            live, left = b"".join(values_of(store)), raw(path)
            gone = [tail for tail in tails if tail not in live]
            assert gone
            assert [trace for trace in gone + marks[id] if trace in left] == []
        assert store.check().ok
    assert rewrites == []


def values_of(store):
    backend = store._db.backend
    for partition in backend.partitions():
        yield from (value for _, value in backend.scan(partition, b"\0", b"\xff" * 9, limit=9999))


def test_a_backend_with_only_the_public_methods_is_scrubbed():
    class Outside:
        scrubs = 0

        def scrub(self):
            self.scrubs += 1

    scrub_lightly(outside := Outside())
    assert outside.scrubs == 1
