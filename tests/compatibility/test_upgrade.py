"""A store of format 1 is upgraded by opening it, whatever gets in the way."""

import json
import threading
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import pytest

import threadkeep as tk
from tests.compatibility import dumps, readings
from tests.compatibility.setting import HERE, open_sample, seconds_after_making
from tests.histories import user
from tests.log.test_ledger import response
from threadkeep._admin import raw_rows
from threadkeep._log import catalog
from threadkeep._log.entries import Draft, Kind
from threadkeep._log.head import Head
from threadkeep._storage import keys
from threadkeep._storage.codec import pack
from threadkeep._storage.database import Database
from threadkeep.backends import SQLiteBackend

OLD = HERE / "format-1"


class Killed(BaseException):
    """Leaves what a killed process would."""


class Failing(SQLiteBackend):
    """Lets so many commits through, and then raises."""

    def __init__(self, path, commits, error):
        super().__init__(path, durability="process", migrate=False)
        self.commits, self.error = commits, error

    def commit(self, operations):
        if self.commits == 0:
            raise self.error
        self.commits -= 1
        return super().commit(operations)


def rows(path):
    with closing(SQLiteBackend(path)) as backend:
        db = Database(backend)
        return [row for one in raw_rows.partitions(db) for row in raw_rows.scan(db, one)]


def upgrade(location):
    tk.open(location, background=False).close()


@pytest.fixture
def path(tmp_path):
    return dumps.load_sqlite(OLD, tmp_path)


@pytest.fixture
def upgraded(tmp_path):
    (folder := tmp_path / "at once").mkdir()
    upgrade(path := dumps.load_sqlite(OLD, folder))
    return rows(path)


def test_killed_after_every_few_commits_it_ends_the_same(path, upgraded):
    for kills in range(500):
        with closing(Failing(path, 3, Killed)) as backend, suppress(Killed):
            upgrade(backend)
            break
        if not kills:  # from the first commit on, the older release refuses the store
            stored = {(row.partition, row.key): row.value for row in rows(path)}
            assert keys.read_number(stored[keys.SETTINGS, keys.FORMAT]) == 2
    assert kills > 5
    assert rows(path) == upgraded
    upgrade(Failing(path, 0, Killed))  # with nothing left to write


def test_several_openers_at_once_end_the_same(path, upgraded):
    openers = [threading.Thread(target=upgrade, args=(path,)) for _ in range(3)]
    for opener in openers:
        opener.start()
    for opener in openers:
        opener.join()
    assert rows(path) == upgraded


def test_a_running_older_release_can_write_no_session(path, upgraded):
    def fields(found):
        heads = (row.value for row in found if row.partition[:1] + row.key == b"L" + keys.HEAD)
        return {len(msgspec.msgpack.decode(one)) for one in heads if not Head.decode(one).deleted}

    assert (fields(rows(path)), fields(upgraded)) == ({11}, {12})


def test_a_session_that_an_older_release_started_later_is_taken_in(path):
    with tk.open(path, background=False) as store:
        meta = catalog.new_meta(key := keys.new_log(), "late", "mina", "shop", False)
        head = Head(0, 0, meta.created, meta.created, shelf=None)
        store._db.commit(catalog.start_operations(key, meta, head))
    with tk.open(path, background=False) as store:
        assert [info.id for info in store.sessions(user="mina", app="shop")] == ["late"]
        assert store.check().problems == ()


def test_a_malformed_entry_keeps_no_store_from_opening(path):
    with tk.open(path, background=False) as store:
        meta = catalog.new_meta(key := keys.new_log(), "late", "late", None, False)
        head = Head(0, 0, meta.created, meta.created, shelf=None)
        store._db.commit(catalog.start_operations(key, meta, head))
        store.session("late").append(response())
        store.session("late")._log.append([Draft(Kind.MESSAGE, pack(None))])
        assert store.usage(user="late")[0].calls == 0
    with tk.open(path, background=False) as store:
        assert store.usage(user="late")[0].calls == 1
        with pytest.raises(tk.CorruptionError, match="malformed entry 2"):
            store.session("late").messages()


def test_one_that_cannot_be_written_is_read_and_left_as_it_is(path, tmp_path):
    recorded = json.loads((OLD / "readings.json").read_text())["store"]
    before = Path(path).read_bytes()
    backend = Failing(path, 0, tk.StorageError("It is read-only."))
    with seconds_after_making(600), open_sample(backend) as store:
        listed = store.sessions(subagents=True)
        assert {info.id for info in listed} == set(recorded["sessions"])
        assert (
            [info.subagent for info in listed].count(True)
            == len(listed) - len(store.sessions())
            > 0
        )
        exported = json.loads(json.dumps(readings.export(store)))
        assert not [*readings.differences(json.loads((OLD / "export.json").read_text()), exported)]
        assert store.check().problems == ()
        store.copy(tmp_path / "copy.db")
        with pytest.raises(tk.StorageError, match="read-only"):
            store.session("board").append(user("More."))
        assert Path(path).read_bytes() == before

        backend.commits = -1  # as when a full disk has room again
        store.session("board").append(user("More."))
    for location in (path, tmp_path / "copy.db"):
        with tk.open(location, background=False) as store:
            assert len(store.sessions(subagents=True)) == len(listed)
            assert store.check().problems == ()
