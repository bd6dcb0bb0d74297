"""A page of a session's log, as rows to read."""

from collections.abc import Iterable

from threadkeep._context.entries import RecallEntry, Reduction
from threadkeep._context.inputs import read_inputs
from threadkeep._context.wording import summary_text
from threadkeep._log import edits, state
from threadkeep._log.entries import Entry, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.summaries import read_fold
from threadkeep._messages.record import Record
from threadkeep._plain import Json
from threadkeep._server.inspector.blocks import block, blocks_of, pretty
from threadkeep._storage import clock

_MOST_ROWS = 500
_BLOCK_CHARS = 4_000


def page(reader: Reader, start: int, end: int) -> list[Json]:
    """Long texts are cut, with their `length`. `whole` has the rest."""
    rows = _rows(reader, reader.before(min(end, start + _MOST_ROWS)).entries(start), start)
    for row in rows:
        for shown in row["blocks"]:
            if len(text := shown["text"]) > _BLOCK_CHARS:
                shown.update(text=text[:_BLOCK_CHARS], length=len(text))
    return rows


def whole(reader: Reader, seq: int) -> Json:
    return _rows(reader, [reader.entry(seq)], seq)[0]


def _rows(reader: Reader, entries: Iterable[Entry], start: int) -> list[Json]:
    later = (
        entry
        for index in (EntryIndex.EDITS, EntryIndex.PINS)
        for entry in reader.indexed(index, start)
    )
    edited = {
        edits.target(edit): {"seq": edit.seq, "withdrawn": edit.kind is Kind.WITHDRAW}
        for edit in later
        if edit.kind in edits.EDITS
    }
    return [
        {
            "seq": entry.seq,
            "kind": entry.kind.name.lower(),
            "at": clock.to_datetime(entry.at, entry.offset),
            "edit": edited.get(entry.seq),
            "blocks": [],
            **_details(reader, entry),
        }
        for entry in entries
    ]


def _details(reader: Reader, entry: Entry) -> Json:
    match entry.kind:
        case Kind.MESSAGE | Kind.PIN | Kind.NOTE:
            return _content(reader, entry)
        case Kind.REPLACE:
            return {**_content(reader, entry), "target": edits.target(entry)}
        case Kind.WITHDRAW:
            return {"summary": f"entry {edits.target(entry)} was withdrawn"}
        case Kind.STATE:
            key, present, value = state.read_change(reader, entry)
            return _event(key, pretty(value)) if present else _event(f"{key} was deleted")
        case Kind.INPUTS:
            inputs, moved = read_inputs(reader, entry), reader.body(entry)[0]["moved"]
            facts = (inputs.model, inputs.format.name, f"budget {inputs.budget:,}")
            return _event(moved or ", ".join(filter(None, facts)), pretty(inputs.body()))
        case Kind.REDUCTION:
            return _reduction(reader.struct(entry, Reduction), entry.seq)
        case Kind.FOLD:
            return _fold(reader, entry)
        case Kind.RECALL:
            recall = reader.struct(entry, RecallEntry)
            if recall.removes:
                return _event(f"{len(recall.removes)} recalled earlier and since removed")
            return _event(f"{len(recall.mentions) or 'nothing'} recalled for entry {recall.turn}")
        case Kind.TOOL:
            body = reader.body(entry)
            return _event(f"{body['name']}: {body['status'].replace('_', ' ')}", pretty(body))
        case Kind.HANDOVER:
            source = reader.body(entry)["lineage"][-1]
            return _event(f"resumed from {source['session']} at its entry {source['head']}")
    return _event("", pretty(reader.body(entry)))


def _event(summary: str, detail: str = "", kind: str = "data") -> Json:
    return {"summary": summary, "blocks": [block(kind, detail)] if detail else []}


def _content(reader: Reader, entry: Entry) -> Json:
    body = edits.content(reader, entry)
    if entry.index is EntryIndex.PINS:
        text = "\n".join(filter(None, (body["text"], body.get("reason"))))
        role = "pin" if entry.kind is Kind.PIN else "note"
        return {"role": role, "speaker": body.get("kind"), "blocks": [block("text", text)]}
    record = Record.from_body(body)
    message = record.message
    return {
        "role": "tool" if message.results and not message.text else message.role,
        "speaker": message.speaker,
        "stop": "broke off" if record.incomplete else record.outcome and record.outcome.stop,
        "blocks": blocks_of(message.parts),
    }


def _reduction(plan: Reduction, seq: int) -> Json:
    start = f"; requests start at entry {plan.start}" if plan.start > 1 else ""
    row = _event((plan.reason if plan.moved_at == seq else "the prefix held") + start)
    if plan.briefing:
        row |= {"kind": "handover", "blocks": [block("text", plan.briefing)]}
    return row


def _fold(reader: Reader, entry: Entry) -> Json:
    fold = read_fold(reader, entry)
    if fold.undoes or not fold.summary:
        return _event(f"the fold at entry {fold.undoes} was undone")
    made = fold.summary
    summary = f"entries {made.start} to {made.end - 1}, summarised by {made.model}"
    return _event(summary, summary_text(made.claims), "text")
