"""How reductions store the facts that they share."""

import json

import pytest

import threadkeep as tk
from tests.handover.work import call, quarters, say, shown
from tests.uncached import uncached
from threadkeep._context import reduction_entry
from threadkeep._log.entries import EntryIndex

POLICY = tk.Policy(budget=2_000, count_tokens=quarters)


def work(session, turns, odd=""):
    """Yields the request after each turn. Each looks an order up."""
    for n in turns:
        say(session, f"Where is order ORD-{n:04}? {odd}" + "It was due long ago. " * 20)
        lines = {f"note{k}": f"parcel PK-{n:03}{k} waits at the depot " * 4 for k in range(9)}
        call(session, "get_order", {"id": f"ORD-{n:04}"}, json.dumps(lines))
        yield shown(session, policy=POLICY)
        say(session, "It is on its way. " * 20, "assistant")


def stored(session):
    reader = session._log.reader()
    return reader.body(reader.latest(EntryIndex.REDUCTIONS))


def blob_bytes(session):
    log = session._log
    digests = {digest for entry in log.reader().entries() for digest in entry.blobs}
    return sum(map(len, log.blobs.load(list(digests)).values()))


@pytest.mark.parametrize("odd", ["", "\ud83d "])
def test_sharing_saves_disk_and_changes_no_request(monkeypatch, odd):
    def run():
        with tk.open(":memory:") as store:
            session = store.session("s")
            requests = list(work(session, range(60), odd))
            assert shown(uncached(store, "s"), policy=POLICY) == shown(session, policy=POLICY)
            assert store.check().ok
            records = [entry.data for entry in session.entries(kinds=["reduction"])]
            return requests, records, blob_bytes(session)

    *shared, small = run()
    monkeypatch.setattr(reduction_entry, "_BATCH_CHARS", float("inf"))
    *whole, large = run()
    assert shared == whole
    assert small < large / 2


@pytest.mark.parametrize("remove", ["withdraw", "replace", "prune"])
def test_a_batch_does_not_carry_removed_words_on(store, session, remove):
    first = say(session, "My diagnosis is private. The case is ZX-4471.")
    turns = work(session, range(100))
    while "diagnosis" not in str(stored(session).get("batches") if session.head > 20 else ""):
        next(turns)
    if remove == "withdraw":
        session.withdraw(first)
    elif remove == "replace":
        session.replace(first, {"role": "user", "content": "Never mind."})
    else:
        assert store.prune(keep=session.head - first - 4).entries
    for _ in range(4):
        next(turns)
    assert "ORD-" in str(stored(session))
    assert "diagnosis" not in str(stored(session))
