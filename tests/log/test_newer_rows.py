"""What a release does with rows from a later one, and with rows that claim too much."""

import tracemalloc

import pytest
from msgspec.msgpack import Ext, decode, encode

import threadkeep as tk
from tests.admin.kit import dump
from tests.histories import user
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._storage import compression, keys
from threadkeep._storage.codec import Packed, as_blob, pack
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.port import FORMAT_VERSION, Put

FIRST = keys.ENTRY + keys.number(1)


def with_entry(position, field):
    def change(value):
        nonce, [entry] = decode(expand(value))
        entry[position : position + 1] = [field]
        return compress(encode([nonce, [entry]]))

    return FIRST, change


def with_a_field(value):
    return encode([*decode(value), "new"])


NEWER = {
    "kind": with_entry(1, max(Kind) + 1),
    "lane": with_entry(4, max(EntryIndex) + 1),
    "entry field": with_entry(7, "new"),
    "type of value": with_entry(3, encode(Ext(99, b"\0"))),
    "compression": (FIRST, lambda value: b"\x09" + value[1:]),
    "head field": (keys.HEAD, with_a_field),
    "description field": (keys.META, lambda value: encode([*decode(value), None, False, 0, "new"])),
}


@pytest.mark.parametrize(("key", "change"), NEWER.values(), ids=NEWER)
def test_a_session_from_a_later_release_is_refused_spared_and_erasable(store, session, key, change):
    for _ in range(3):
        session.append(user("Hello."))
    store.session("other").append(user("Fine."))
    db, log = store._db, session._log.key
    db.commit([Put(log, key, change(db.get(log, key)))])
    before = dump(store)
    with pytest.raises(tk.VersionError, match="Upgrade threadkeep"):
        store.session("test").messages()
    assert store.session("other").messages() == [user("Fine.")]
    assert "Upgrade threadkeep" in store.prune(keep=1).skipped[0].text
    assert not store.check().ok
    assert dump(store) == before
    store.erase(user="mina")
    assert [row for row in dump(store) if row.partition == log] == []


def test_an_unknown_field_inside_an_entry_is_passed_over_and_kept(session):
    body = {"kind": "decision", "text": "Aisle.", "mood": "sure"}
    session._log.append([Draft(Kind.NOTE, pack(body), EntryIndex.PINS)])
    session.replace(1, "Window.")
    assert session.notes()[0].text == "Window."
    assert session.entries()[1].data["mood"] == "sure"


def test_rows_of_a_later_format_are_refused_on_any_backend(store_url, store):
    with tk.open(store_url) as newer:
        newer._db.commit([Put(keys.SETTINGS, keys.FORMAT, keys.number(FORMAT_VERSION + 1))])
        before = dump(newer)
        with pytest.raises(tk.VersionError, match="Upgrade threadkeep"):
            tk.open(store_url, filter=tk.Filter(patterns=["B-[0-9]+"]))
        with pytest.raises(tk.VersionError):
            newer.copy(store._db.backend)
        assert dump(newer) == before


def test_an_export_names_its_format(store):
    assert store.export(user="mina")["version"] == 1


def peak_of_refusing(read):
    tracemalloc.start()
    try:
        with pytest.raises(tk.CorruptionError):
            read()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_small_row_cannot_claim_much_memory(store, session):
    session.append(user("Hello."))
    bomb = b"\1" + compression.zstd.compress(bytes(100 << 20))
    store._db.commit([Put(session._log.key, FIRST, bomb)])
    assert len(bomb) < 4000
    assert peak_of_refusing(session.messages) < 4 << 20


def test_blobs_that_multiply_each_other_are_refused(session):
    value = pack("x" * 5000)
    for _ in range(8):
        value = as_blob(Packed(b"\x9f" + value.data * 15, value.blobs))
    session._log.append([Draft(Kind.STATE, pack(["key", value, None]), EntryIndex.STATE)])
    assert peak_of_refusing(session.state.snapshot) < 8 << 20


@pytest.mark.parametrize("size", [2**20 - 1, 2**20, 2**20 + 1, 5 << 20])
def test_what_compresses_without_end_still_comes_back(size):
    assert expand(compress(bytes(size))) == bytes(size)
