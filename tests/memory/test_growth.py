"""What a call reads does not grow with the user's memories."""

import os

import pytest

import threadkeep as tk
from tests.memory.kit import Pupil, lesson, teach, texts
from threadkeep._memory.store import indexes
from threadkeep._memory.store.repository import REVISION
from threadkeep._storage import database
from threadkeep._storage.port import Delete, Put


@pytest.fixture
def rows_read(monkeypatch):
    """Gives the number of memory's rows that a call reads."""

    def count(call):
        keys, unseal = [], database.unseal
        with monkeypatch.context() as patch:
            patch.setattr(database, "unseal", lambda *row: keys.append(row[1]) or unseal(*row))
            call()
        return sum(key.startswith(b"m") for key in keys)

    return count


@pytest.mark.parametrize(
    "update",
    [
        lambda memory, n: memory.remember(f"Mood {n}", topic="mood"),
        lambda memory, n: memory.remember(["Online", "Offline"][n % 2], topic="status"),
        lambda memory, n: memory.remember(f"Mood {n}", topic="mood", at=f"{2020 - n}-01-01"),
        lambda memory, n: memory.remember(f"Mood {n}", topic="mood", at="2020-01-01"),
        lambda memory, n: memory.remember(f"Say {n}", topic="tone", kind="procedure"),
    ],
)
def test_an_update_to_a_topic_reads_no_more_as_its_history_grows(memory, rows_read, update):
    reads = [rows_read(lambda n=n: update(memory, n)) for n in range(60)]
    assert 0 < reads[-1] <= max(reads[:25]) and len(memory.list()) == 1


def test_withdrawing_and_proposals_read_only_their_own(store, memory, rows_read):
    pupil = Pupil(lesson("I sail"), lesson("I row"), lesson("Be brief", kind="procedure"))
    teach(store, pupil, "Be brief", id="rules")
    reads = []
    for said, more in (("I sail", 5), ("I row", 50)):
        teach(store, pupil, said, id=said)
        for number in range(more):
            memory.remember(f"Fact {more} {number}")
        store.memory("mina").recall("fact")
        withdraw = store.session(said).withdraw
        reads.append((rows_read(lambda: withdraw(1)), rows_read(memory.proposals)))  # noqa: B023
        assert said not in texts(memory.list())
    assert reads[0] == reads[1] and min(reads[0]) > 0


def test_a_memory_with_sources_in_many_sessions_is_found_from_each(store, memory):
    for number in range(9):
        teach(store, Pupil(lesson("I sail")), "I sail", id=str(number))
    store.session("4").withdraw(1)
    assert len(memory.list()[0].sources) == 8


def test_a_scope_without_the_indexes_gives_right_answers_and_gains_them(store, memory):
    pupil = Pupil(lesson("I sail"), lesson("I row"), lesson("Be brief", kind="procedure"))
    teach(store, pupil, "I sail", "I row", "Be brief")
    memory.retire(memory.list()[1].id)
    memory.remember("Lives in Busan", topic="home")
    repo, home = memory._scope.read(), memory._scope.open().partition
    new = (indexes.BY_TEXT, indexes.BY_TOPIC, indexes.BY_SOURCE, indexes.CHANGED)
    rows = [one + key for one in (*new, indexes.of_kind("proposed")) for key, _ in repo.rows(one)]
    store._db.commit([Put(home, REVISION, os.urandom(8)), *(Delete(home, key) for key in rows)])

    assert len(memory.proposals()) == 1 and memory.recall("row")[0].outdated
    assert not memory._scope.read().is_indexed
    memory.remember("Lives in Daegu", topic="home")
    store.session("chat").withdraw(1)
    assert texts(memory.list()) == ["Lives in Daegu"] and len(memory.proposals()) == 1
    assert memory._scope.read().is_indexed and isinstance(memory.forget_all(), tk.Forgotten)
