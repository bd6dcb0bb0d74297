"""What each feature needs pruning to spare. One with its own entries or rows adds a line."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Final

from threadkeep._context.reduction_entry import read_reduction
from threadkeep._log import edits, state, summaries
from threadkeep._log.entries import EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.tools import ledger
from threadkeep._log.writer import Log
from threadkeep._messages.convert import continues
from threadkeep._messages.record import Record
from threadkeep._summaries.background import BackgroundSummaries

Keeper = Callable[[Log, Reader, int], Iterable[int]]
"""Lists the entries below a session's new watermark that have to stay. More do no harm."""


def request_start(reader: Reader) -> int | None:
    """The entry from which the next request reads every one. None if no request was ever built."""
    if entry := reader.latest(EntryIndex.REDUCTIONS):
        return min(read_reduction(reader, entry).start, entry.seq)
    return 1 if reader.head.last_in(EntryIndex.INPUTS) else None


def _nothing(log: Log, reader: Reader, watermark: int) -> Iterable[int]:
    return ()


def _state(log: Log, reader: Reader, watermark: int) -> Iterable[int]:
    index = state.read_index(reader.before(watermark))
    return [*index.holders.values(), *index.chain]


def _board(log: Log, reader: Reader, watermark: int) -> Iterable[int]:
    posted = edits.standing(reader.before(watermark).indexed(EntryIndex.PINS), Kind.PIN, Kind.NOTE)
    return [found.original.seq for found in posted]


def _inputs(log: Log, reader: Reader, watermark: int) -> Iterable[int]:
    entry = reader.before(watermark).latest(EntryIndex.INPUTS)
    return [entry.seq] if entry else []


def _reduction(log: Log, reader: Reader, watermark: int) -> Iterator[int]:
    """The one in force, and the edits that keep what was redacted since out of its texts."""
    if entry := reader.latest(EntryIndex.REDUCTIONS):
        plan = read_reduction(reader, entry)
        yield from (entry.seq, *plan.needs)
        covered = max(plan.start, plan.summary_end, entry.seq if plan.pruned else 0)
        later = reader.indexed(EntryIndex.EDITS, entry.seq + 1)
        yield from (edit.seq for edit in later if edits.target(edit) < covered)


def _summaries(log: Log, reader: Reader, watermark: int) -> Iterator[int]:
    """The summary in force, and the edits that keep a redacted claim from coming back."""
    last, fold = summaries.last_fold(reader)
    yield last
    usable = [
        summary for seq, summary in summaries.standing_folds(reader).items() if seq >= watermark
    ]
    for summary in (
        *usable,
        fold.summary,
        BackgroundSummaries(log, lambda: None).candidate(reader),
    ):
        if summary:
            cited = {seq for claim in summary.claims for seq in claim.entries}
            later = reader.indexed(EntryIndex.EDITS, summary.read_upto + 1)
            yield from (edit.seq for edit in later if edits.target(edit) in cited)


def _tool_runs(log: Log, reader: Reader, watermark: int) -> Iterator[int]:
    # Also as they stood at the watermark, since a fork may branch anywhere from there on.
    for view in (reader.before(watermark), reader):
        if (runs := ledger.open_runs(view)) and (latest := view.latest(EntryIndex.TOOLS)):
            yield latest.seq
            for run in runs:
                yield from (run.seq, run.question, *_exchanges_from(reader, run.reply))
    # A graph that resumes comes to the last reply's calls again, the closed ones too.
    if latest := reader.latest(EntryIndex.TOOLS):
        reply = reader.body(latest)["reply"]
        if reader.shows(reply) and not ledger.answered_calls(reader, reply, [])[1]:
            yield from (entry.seq for entry in reader.indexed(EntryIndex.TOOLS, reply))
            yield from _exchanges_from(reader, reply)


def _exchanges_from(reader: Reader, reply: int) -> Iterator[int]:
    """A reply and the next, each with its results: they show whether a call is still open."""
    last, replies = None, 0
    for entry in reader.entries(reply):
        if entry.kind is Kind.MESSAGE:
            record = Record.from_body(reader.body(entry))
            if not record.message.results and not (last and continues(last, record)):
                if replies == 2:
                    return
                replies += record.message.role == "assistant"
            last = record
            yield entry.seq


KEEPERS: Final[Mapping[Kind, Keeper]] = {
    Kind.MESSAGE: _nothing,  # beyond those that keep the history well formed: see `cutting`
    Kind.REPLACE: _nothing,  # an entry that stays keeps its last edit
    Kind.WITHDRAW: _nothing,
    Kind.STATE: _state,
    Kind.PIN: _board,
    Kind.NOTE: _board,
    Kind.INPUTS: _inputs,
    Kind.REDUCTION: _reduction,
    Kind.FOLD: _summaries,
    Kind.TOOL: _tool_runs,
    Kind.RECALL: _nothing,
}
"""Entries of a kind that is not listed are never pruned."""
