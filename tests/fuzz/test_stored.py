"""Rows that pass their checksum and hold something else."""

import msgspec
from msgspec.msgpack import decode, encode

import threadkeep as tk
from tests.fuzz.kit import garbled, mutated, rounds
from tests.fuzz.world import fill
from threadkeep._storage import keys
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.port import Put

READERS = {
    "entries": lambda store, session: session.entries(),
    "messages": lambda store, session: session.messages("openai-chat"),
    "context": lambda store, session: session.context(preview=True),
    "state": lambda store, session: dict(session.state),
    "board": lambda store, session: (session.pins(), session.notes()),
    "usage": lambda store, session: session.usage(),
    "pending": lambda store, session: store.pending(),
    "subagents": lambda store, session: (session.subagents(), session.permissions()),
    "handover": lambda store, session: session.handover(),
    "sessions": lambda store, session: store.sessions(user="mina"),
    "fork": lambda store, session: store.session("branch", create=False).entries(),
    "export": lambda store, session: store.export(user="mina"),
    "prune": lambda store, session: store.prune(keep=2, force=True, dry_run=True),
    "check": lambda store, session: store.check(),
}


def changed(data, rng):
    try:
        return garbled(data, rng) if rng.random() < 0.3 else encode(mutated(decode(data), rng))
    except (msgspec.DecodeError, ValueError):
        return garbled(data, rng)


def damage(partition, key, value, rng):
    is_entry = partition[:1] == keys.LOG_PREFIX and key[:1] == keys.ENTRY
    if not is_entry and not (partition[:1] == b"B" and key[:1] == keys.BLOB):
        return changed(value, rng) or b"\0"
    if not is_entry or rng.random() < 0.25:
        return compress(changed(expand(value), rng))
    row = decode(expand(value))
    entry = rng.choice(row[1])
    body = decode(entry[3])
    if isinstance(body, list) and bytes in map(type, body[1:2]) and rng.random() < 0.6:
        entry[3] = encode([body[0], changed(body[1], rng), *body[2:]])  # a value packed apart
    else:
        entry[3] = changed(entry[3], rng)
    return compress(encode(row))


def test_readers_raise_only_our_errors(findings, monkeypatch):
    monkeypatch.setattr("threadkeep._log.writer._COMMIT_IN_FLIGHT_PAUSES", ())
    with tk.open(":memory:", background=False) as store:
        session, db = fill(store), store._db
        for read in READERS.values():
            read(store, session)
        rows = [(p, *row) for p in sorted(db.backend.partitions()) for row in db.scan(p, b"")]
        rows = [row for row in rows if row[2] != keys.PRESENT]
        rows.sort(key=lambda row: (row[0][:1], row[1][:1], len(row[2])))
        weights = [len(value) ** 0.5 for _, _, value in rows]
        for rng in rounds(100):
            [(partition, key, value)] = rng.choices(rows, weights)
            bad = damage(partition, key, value, rng)
            db.commit([Put(partition, key, bad)])
            for name, read in READERS.items():
                if name != "check" or rng.random() < 0.2:
                    with findings.watching((name, key, bad)):
                        read(store, store.session("main", create=False))
            db.commit([Put(partition, key, value)])
    findings.require_none()
