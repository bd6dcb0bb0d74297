"""Takes a conversation back to before one of its messages."""

from threadkeep._context.wording import UNKNOWN_OUTCOME
from threadkeep._errors import InputError
from threadkeep._log import edits, pins, summaries
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.tools.ledger import Ledger
from threadkeep._messages.record import Record

_ALREADY_RAN = (
    "These tools ran in turns that were later withdrawn, and what they did was not undone: {}. "
    "Check before repeating anything that has side effects."
)


def rewind(ledger: Ledger, seq: int) -> list[int]:
    """Add to one commit all that a rewind writes, and return the messages that it withdraws."""
    reader = ledger.reader
    first = edits.find_standing(reader, seq).original
    if first.kind is not Kind.MESSAGE:
        raise InputError(f"Entry {seq} is not a message. Give a `seq` from history().")
    messages = edits.standing(reader.entries(first.seq), Kind.MESSAGE)
    posted = pins.read_pins_and_notes(reader)
    later = [one for one in posted if one.note.seq > first.seq]
    said = [Record.from_body(one.body(reader)).message.text for one in messages] if later else []
    outdated = [one.note.seq for one in later if _came_of(one, first.seq, said)]
    withdrawn = (*(one.original for one in messages), *reader.pick(outdated))
    ledger.drafts += (edits.draft_edit(entry, None) for entry in withdrawn)
    ledger.drafts += _undo_folds(reader, first.seq)
    warned = {one.note.text for one in posted if one.note.seq not in outdated}
    for text in _close_calls(ledger, first.seq):
        if text not in warned:
            warning = pins.Note(0, "warning", text, irreversible=True)
            ledger.drafts.append(pins.draft_posted(pins.Posted(warning, pinned=False)))
    return [one.original.seq for one in messages]


def _came_of(posted: pins.Posted, start: int, said: list[str]) -> bool:
    """Whether a pin or a note that was made after entry `start` goes with those messages."""
    note = posted.note
    if note.irreversible or UNKNOWN_OUTCOME in note.text:
        return False  # no rewind undoes a side effect
    if not posted.pinned:
        return True
    if note.sources:
        return any(one.session is None and (one.seq or 0) >= start for one in note.sources)
    # Any other pin is the application's own rule, which a user's edit must not lift.
    return note.by != "caller" or any(note.text in text for text in said)


def _undo_folds(reader: Reader, start: int) -> list[Draft]:
    standing = summaries.standing_folds(reader)
    undone = next((seq for seq, summary in standing.items() if summary.end > start), None)
    if undone is None:
        return []
    earlier = [summary for seq, summary in standing.items() if seq < undone]
    return [summaries.FoldEntry(earlier[-1] if earlier else None, undone).draft()]


def _close_calls(ledger: Ledger, start: int) -> list[str]:
    """End the open calls of the withdrawn replies, and say which calls the model must know of."""
    reader = ledger.reader
    open_runs = [run for run in ledger.runs.values() if run.reply >= start]
    for run in open_runs:
        ledger.close(run, {"lost": True})
    # With no arguments, which may repeat the words that were withdrawn.
    warnings = [
        f"The call {name} began, and is no longer in the history. {UNKNOWN_OUTCOME}"
        for name in sorted({run.name for run in open_runs if run.began})
    ]
    still_open = {run.place for run in open_runs}
    ran = {
        body["name"]
        for body in map(reader.body, reader.indexed(EntryIndex.TOOLS, start))
        if body["status"] == "started" and body["reply"] >= start
        if (body["reply"], body["position"]) not in still_open
    }
    return warnings + [_ALREADY_RAN.format(", ".join(sorted(ran)))] * bool(ran)
