"""What the public API reads from a sample, as JSON, and how that is compared with a record."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from datetime import datetime

import msgspec

from threadkeep._cli.output import to_json

USERS = ("mina", "joon", "sora")
QUESTIONS = ("greyhound", "도서관", "oboe", "lives")  # each has one plainly best answer
_LONGEST = 2000
_STAND_IN = re.compile(
    r'(\{"text": ")?<threadkeep:(left-out|handover|record)>.*?</threadkeep:\2>(?(1)"\}, )'
    r'|(?<=\[Preview of )(?:[^"\\]|\\.)*'
)


def plain(value):
    """Keeps the types that JSON lacks apart, and shortens long values to a digest."""
    if isinstance(value, str | bytes) and len(value) > _LONGEST:
        return f"sha256:{hashlib.sha256(ascii(value).encode()).hexdigest()}"
    if isinstance(value, str):
        return ascii(value) if any("\ud800" <= letter <= "\udfff" for letter in value) else value
    if value is None or isinstance(value, int | float):
        return value
    if dataclasses.is_dataclass(value) or isinstance(value, msgspec.Struct):
        names = getattr(value, "__struct_fields__", None) or value.__dataclass_fields__
        return {name: plain(getattr(value, name)) for name in names if name[0] != "_"}
    if isinstance(value, Mapping):
        return {key if type(key) is str else f"<{key}>": plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [plain(member) for member in value]
    text = value.isoformat() if isinstance(value, datetime) else str(value)
    return f"{type(value).__name__}:{text}"


def exactly(value):
    """With the order of its keys."""
    return json.dumps(value, ensure_ascii=False, default=bytes.hex)


def differences(recorded, found, path=""):
    """A later release may add fields to a record. It may not drop or change one."""
    if path == "/pending":
        # Format 1's release listed a store's calls in no stated order.
        recorded, found = (sorted(calls, key=lambda one: one["id"]) for calls in (recorded, found))
    if isinstance(recorded, dict) and isinstance(found, dict):
        for key, member in recorded.items():
            yield from differences(member, found.get(key, "<missing>"), f"{path}/{key}")
    elif isinstance(recorded, list) and isinstance(found, list) and len(recorded) == len(found):
        for position, pair in enumerate(zip(recorded, found, strict=True)):
            yield from differences(*pair, f"{path}/{position}")
    elif "/requests/" in path and isinstance(recorded, str) and isinstance(found, str):
        # Previews, and what stands in for dropped turns, are in the words of today's release.
        if _STAND_IN.sub("", recorded) != _STAND_IN.sub("", found):
            yield f"{path}: {found!r:.300} was {recorded!r:.300}"
    elif recorded != found or type(recorded) is not type(found):
        yield f"{path}: {found!r:.300} was {recorded!r:.300}"


def export(store):
    """As `threadkeep export-user` writes it."""
    return json.loads(to_json(store.export(user="mina")))


def read_store(store, requests):
    """`requests` are, by session, the entries as of which a request was built."""
    sessions = store.sessions(subagents=True)
    return {
        "listed": plain(sessions),
        "sessions": {
            info.id: _read_session(store.session(info.id), requests.get(info.id, ()))
            for info in sessions
        },
        "jobs": plain(store.jobs()),
        "pending": plain(store.pending()),
        "spend": [
            plain((row.day, row.user, row.app, row.session, row.model, row.calls, row.usage))
            for row in store.usage(by=["day", "user", "app", "session", "model"])
        ],
        "retention": plain(store.retention()),
        "unfinished": store.stats().unfinished,
        "memories": {user: _read_memory(store.memory(user)) for user in USERS},
        "shared": _read_memory(store.memory(scope="team")),
        "recalled": [store.memory("mina").recall(asked)[0].text for asked in QUESTIONS],
        "recalled then": store.memory("mina").recall("lives", as_of="2025-03-01")[0].text,
        "forgotten": [hit.text for hit in store.memory("mina").recall("fountain")].count(
            "My locker is by the fountain."
        ),
    }


def _read_session(session, requests):
    received = session.received()
    usage = [(call.purpose, call.model, call.usage) for call in session.usage().calls]
    parts = {
        "kinds": " ".join(entry.kind for entry in session.entries()),
        "messages": exactly(session.messages()),
        "state": session.state.snapshot(),
        "types": [repr(value) for value in session.state.values() if isinstance(value, list)],
        "pins": session.pins(),
        "notes": session.notes(),
        "folds": session.folds(),
        "usage": usage,
        "permissions": session.permissions(),
        "subagents": session.subagents(),
        "delegated by": session.delegated_by(),
        "received": received and json.loads(received.to_json()),
    }
    past = [exactly(session.context(at=at).request) for at in requests]
    return {name: plain(part) for name, part in parts.items()} | {"requests": past}


def _read_memory(memory):
    items = plain(memory.list(all=True))
    for item in items:
        del item["pending"]  # it turns true when another PyStemmer has the index built again
    return [items, plain(memory.instructions()), plain(memory.proposals())]
