"""What reaches the database: its size, its limits, and damage to it."""

import base64
import random
import sys
from contextlib import closing
from pathlib import Path

import apsw
import msgspec
import pytest

import threadkeep as tk
from tests.histories import assistant, reply, result, user
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._storage import keys
from threadkeep._storage.codec import Packed, pack
from threadkeep._storage.port import TABLES_VERSION, Delete, Put


def noise(length, seed=0):
    """Text that compresses only to three quarters."""
    return base64.b64encode(random.Random(seed).randbytes(length * 3 // 4)).decode()


def rows(store):
    backend = store._db.backend
    return [
        (partition, *row)
        for partition in backend.partitions()
        for row in backend.scan(partition, b"\0", keys.LAST, limit=10**6)
    ]


def size(store):
    return sum(len(part) for row in rows(store) for part in row)


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_a_20_mb_result_is_fine(any_store):
    session, text = any_store.session("s"), noise(20 << 20)
    session.append([user("Fetch it."), *reply("anthropic", calls=[("c", {})])])
    session.append(result("anthropic", "c", text))
    assert any_store.session("s").messages()[-1] == result("anthropic", "c", text)


def test_a_large_value_is_stored_once_for_each_user_and_compressed(store):
    text = noise(400_000)
    first = store.session("first", user="mina")
    first.append([user(text), assistant(text)])
    first.state["copy"] = {"text": text}
    store.session("second", user="mina").append(result("converse", "c", text))
    assert size(store) < 320_000
    store.session("third", user="joon").append(user(text))
    assert 600_000 < size(store) < 640_000


def test_growth_is_linear_and_a_fork_copies_nothing(store):
    session, sizes = store.session("s", user="mina"), [size(store)]
    for turn in range(1, 1001):
        session.append([user(noise(100, turn)), assistant(noise(200, turn))])
        session.state[f"key {turn}"] = turn
        if turn % 500 == 0:
            sizes.append(size(store))
    assert sizes[2] - sizes[1] < 1.1 * (sizes[1] - sizes[0])
    assert len(session.fork("fork").messages()) == 2000
    assert size(store) - sizes[2] < 1000


def test_deep_nesting_within_the_limit_is_fine(session):
    session.append(reply("anthropic", calls=[("c", {"tree": nested(120)})]))
    session.state["tree"] = nested(120)
    assert session.messages()[0]["content"][0]["input"] == dict(session.state)
    assert session.messages("openai-chat")[0]["tool_calls"]


def _loop():
    value = []
    value.append(value)
    return value


def _doubling():
    value = [0]
    for _ in range(60):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nested(140), "nested over 128"),
        (lambda: nested(100_000), "nested over 128"),
        (_loop, "contains itself"),
        (lambda: ["x" * (129 << 20)], "past 128 MB"),
        (lambda: ["x" * (1 << 20)] * 1000, "past 128 MB"),
        (lambda: [None] * 2_000_001, "2,000,000 parts"),
        (_doubling, "2,000,000 parts"),
    ],
)
def test_past_a_limit_is_refused(session, make, cause):
    value = make()
    with pytest.raises(tk.InputError, match=rf"message\.content\[0\]\.input\.v.*{cause}"):
        session.append(reply("anthropic", calls=[("c", {"v": value})])[0])
    with pytest.raises(tk.InputError, match=rf"state\['v'\].*{cause}"):
        session.state["v"] = value
    assert session.head == 0


def test_a_newer_store_is_refused_and_untouched(sqlite_url):
    with tk.open(sqlite_url) as store:
        store.session("s").append(user("hi"))
    with closing(apsw.Connection(sqlite_url)) as connection:
        assert connection.pragma("user_version") == TABLES_VERSION
        connection.pragma("user_version", TABLES_VERSION + 1)
    before = Path(sqlite_url).read_bytes()
    with pytest.raises(tk.VersionError, match="Upgrade threadkeep"):
        tk.open(sqlite_url)
    assert Path(sqlite_url).read_bytes() == before


def test_a_file_that_is_no_store_is_refused_and_untouched(tmp_path):
    text, foreign = tmp_path / "notes.txt", tmp_path / "other.db"
    text.write_text("Not a database. " * 100)
    with closing(apsw.Connection(str(foreign))) as connection:
        connection.execute("CREATE TABLE theirs (id)")
    for path in (text, foreign):
        before = path.read_bytes()
        with pytest.raises(tk.StorageError, match="not a threadkeep store"):
            tk.open(path)
        assert path.read_bytes() == before


def test_a_row_that_names_a_class_loads_nothing(session, tmp_path, monkeypatch):
    (tmp_path / "harmless.py").write_text("class Thing: ...")
    monkeypatch.syspath_prepend(tmp_path)
    names = {
        "lc": 2,
        "type": "constructor",
        "id": ["harmless", "Thing"],
        "py/object": "harmless.Thing",
    }
    session.state["data"] = {**names, "pickle": b"charmless\nThing\n)R."}
    assert session.state["data"] == {**names, "pickle": b"charmless\nThing\n)R."}

    refused = 0
    for tag in range(128):
        tagged = msgspec.msgpack.Ext(tag, msgspec.msgpack.encode(["harmless", "Thing", 0]))
        body = pack(["tagged", Packed(msgspec.msgpack.encode(tagged)), None])
        session._log.append([Draft(Kind.STATE, body, EntryIndex.STATE)])
        try:
            assert type(session.state["tagged"]) in (tuple, set, frozenset)
        except tk.StorageError:
            refused += 1
    assert refused == 125
    session._log.append([Draft(Kind.MESSAGE, pack(["harmless.Thing", user("hi"), 0]))])
    with pytest.raises(tk.VersionError, match="unknown format"):
        session.messages()
    assert "harmless" not in sys.modules


@pytest.mark.parametrize("harm", ["flip", "drop", "move"])
def test_a_damaged_entry_is_an_error_and_spares_other_sessions(any_store, harm):
    broken, whole = any_store.session("broken"), any_store.session("whole")
    for n in range(3):
        broken.append(user(str(n)))
    whole.append(user("fine"))
    backend = any_store._db.backend
    first, second = [(broken._log.key, keys.ENTRY + keys.number(seq)) for seq in (1, 2)]
    other, value = backend.get([first, second])
    harms = {
        "flip": Put(*second, value[:-1] + bytes([value[-1] ^ 1])),
        "drop": Delete(*second),
        "move": Put(*second, other),
    }
    backend.commit([harms[harm]])
    with pytest.raises(tk.CorruptionError, match=r"'broken' .*entry 2.*threadkeep check"):
        broken.messages()
    assert whole.messages() == [user("fine")]


def test_a_lost_large_value_is_an_error(store, session):
    session.append(user(noise(10_000)))
    store._db.purge(keys.blobs(keys.user("mina")))
    with pytest.raises(tk.CorruptionError, match="large value of entry 1"):
        session.messages()
