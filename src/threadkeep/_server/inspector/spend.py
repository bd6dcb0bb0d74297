"""Lays out one report of `Store.usage` as the tables of the spend screen."""

import json
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter

from threadkeep import CorruptionError, InputError, NotFoundError, SessionInfo, UsageRow
from threadkeep._plain import Json
from threadkeep._server.service import Call
from threadkeep._server.sessions import reference

_NAMES = ("day", "model", "app", "user", "purpose", "miss", "session", "deleted")
_ANY_MISS = "any"
_MOST_ROWS = 100


def read_filter(text: str | None) -> Json:
    """Read the values that calls must have. It is JSON, since null stands for "has none"."""
    try:
        only = json.loads(text or "{}")
    except (ValueError, RecursionError):
        only = None
    if not isinstance(only, dict) or only.keys() - set(_NAMES):
        raise InputError("The address is damaged. Choose Spend above to start again.")
    return only


def tables(call: Call, since: str | None, until: str | None, only: Json, listed: bool) -> Json:
    """Sum the calls by each name. `listed` adds the dearest of the calls themselves."""
    report = call.store.usage(
        user=call.caller.user or only.get("user", ...),
        app=only.get("app", ...),
        since=since,
        until=until,
        by=[*_NAMES, "seq"] if listed else _NAMES,
    )
    rows = [row for row in report if _passes(row, only)]
    missed, in_sessions = [r for r in rows if r.miss], [r for r in rows if r.session]
    sessions = _ranked(in_sessions, ("session", "user", "app", "deleted"))
    rank = "miss_cost" if only.get("miss") else "cost"
    calls = _ranked(rows, (*_NAMES, "seq"), rank) if listed else None
    found: dict[str, SessionInfo | None] = {}
    for shown in (*sessions["items"], *(calls["items"] if calls else ())):
        if not (id := shown["session"]) or shown["deleted"]:
            continue
        if id not in found:
            found[id] = _info(call, id)
        if info := found[id]:
            shown.update(ref=reference(info.id), title=info.title, private=info.private)
    return {
        "total": _sum(rows),
        "day": sorted(_sums(rows, ("day",)), key=itemgetter("day")),
        "miss": _ranked(missed, ("miss",), "miss_cost"),
        **{name: _ranked(rows, (name,)) for name in ("model", "app", "user", "purpose")},
        "session": sessions,
        "calls": calls,
    }


def _passes(row: UsageRow, only: Json) -> bool:
    return all(
        row.miss if (name, value) == ("miss", _ANY_MISS) else getattr(row, name) == value
        for name, value in only.items()
    )


def _sum(rows: Sequence[UsageRow]) -> Json:
    return {
        "calls": sum(row.calls for row in rows),
        "unknown_calls": sum(row.unknown_calls for row in rows),
        "cost": sum(row.known_cost for row in rows),
        "savings": sum(row.savings for row in rows),
        "miss_cost": sum(row.miss_cost or 0 for row in rows),
        "input": sum(row.usage.input for row in rows),
        "cached": sum(row.usage.cache_read for row in rows),
    }


def _sums(rows: Sequence[UsageRow], names: Sequence[str]) -> list[Json]:
    groups: dict[tuple[object, ...], list[UsageRow]] = defaultdict(list)
    for row in rows:
        groups[tuple(getattr(row, name) for name in names)].append(row)
    return [dict(zip(names, key, strict=True)) | _sum(own) for key, own in groups.items()]


def _ranked(rows: Sequence[UsageRow], names: Sequence[str], by: str = "cost") -> Json:
    sums = sorted(_sums(rows, names), key=itemgetter(by, "input"), reverse=True)
    return {"items": sums[:_MOST_ROWS], "count": len(sums)}


def _info(call: Call, id: str) -> SessionInfo | None:
    try:
        return call.store.session(id, create=False).info()
    except (NotFoundError, CorruptionError):
        return None
