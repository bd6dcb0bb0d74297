"""Turns a stretch of a session's log into rows for the page to show."""

import msgspec

from threadkeep import Claim, Entry, NotFoundError, Session
from threadkeep._context.wording import summary_text
from threadkeep._plain import Json
from threadkeep._server.inspector.blocks import block, blocks_of, message_of, pretty

_MOST_ROWS = 500
_BLOCK_CHARS = 4_000


def page(session: Session, start: int, end: int) -> list[Json]:
    """Give the rows from `start` up to `end`. Long texts are cut, and have their `length`."""
    rows = _rows(session, start, min(end, start + _MOST_ROWS))
    for row in rows:
        for shown in row["blocks"]:
            if len(text := shown["text"]) > _BLOCK_CHARS:
                shown.update(text=text[:_BLOCK_CHARS], length=len(text))
    return rows


def whole(session: Session, seq: int) -> Json:
    """Give one row, with nothing cut."""
    for row in _rows(session, seq, seq + 1):
        return row
    raise NotFoundError(f"The session has no entry {seq}, or it was pruned.")


def _rows(session: Session, start: int, end: int) -> list[Json]:
    entries = session.entries(start, limit=max(end - start, 0))
    edited = {
        edit.target: {"seq": edit.seq, "withdrawn": edit.kind == "withdraw"}
        for edit in session.entries(start, kinds=["replace", "withdraw"])
    }
    return [
        {"seq": one.seq, "kind": one.kind, "at": one.at, "edit": edited.get(one.seq)}
        | _details(one)
        for one in entries
        if one.seq < end
    ]


def _details(entry: Entry) -> Json:
    data = entry.data
    match entry.kind:
        case "message" | "pin" | "note":
            return _content(entry)
        case "replace":
            return {**_content(entry), "target": entry.target}
        case "withdraw":
            return _event(f"entry {entry.target} was withdrawn")
        case "state" if "value" in data:
            return _event(data["key"], pretty(data["value"]))
        case "state":
            return _event(f"{data['key']} was deleted")
        case "inputs":
            facts = (data["model"], data["format"], f"budget {data['budget']:,}")
            return _event(entry.text or ", ".join(filter(None, facts)), pretty(data))
        case "reduction":
            return _reduction(entry)
        case "fold" if data.get("undoes") or not data["summary"]:
            return _event(f"the fold at entry {data.get('undoes', 0)} was undone")
        case "fold":
            made = data["summary"]
            title = f"entries {made['start']} to {made['end'] - 1}, summarised by {made['model']}"
            return _event(title, summary_text(msgspec.convert(made["claims"], list[Claim])), "text")
        case "recall" if data.get("removes"):
            return _event(f"{len(data['removes'])} recalled earlier and since removed")
        case "recall":
            count = len(data.get("mentions", ())) or "nothing"
            return _event(f"{count} recalled for entry {data.get('turn', 0)}")
        case "tool":
            return _event(f"{data['name']}: {data['status'].replace('_', ' ')}", pretty(data))
        case "handover":
            source = data["lineage"][-1]
            return _event(f"resumed from {source['session']} at its entry {source['head']}")
    return _event("", pretty(data))


def _event(summary: str, detail: str = "", kind: str = "data") -> Json:
    return {"summary": summary, "blocks": [block(kind, detail)] if detail else []}


def _content(entry: Entry) -> Json:
    if entry.format is None:
        text = "\n".join(filter(None, (entry.text, entry.data.get("reason"))))
        role = "pin" if entry.kind == "pin" else "note"
        return {"role": role, "speaker": entry.data.get("kind"), "blocks": [block("text", text)]}
    message = message_of(entry)
    return {
        "role": entry.role,
        "speaker": message.speaker,
        "stop": "broke off" if entry.incomplete else entry.stop,
        "blocks": blocks_of(message.parts),
    }


def _reduction(entry: Entry) -> Json:
    summary = (entry.text or "") if entry.data.get("moved_at") == entry.seq else "the prefix held"
    if (start := entry.data.get("start", 1)) > 1:
        summary += f"; requests start at entry {start}"
    return _event(summary, entry.data.get("briefing") or "", "text")
