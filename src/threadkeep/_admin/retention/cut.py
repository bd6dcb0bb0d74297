"""Decides which of one session's entries a rule removes. It writes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from threadkeep._admin import adapter_rows
from threadkeep._admin.retention.keep import KEEPERS, request_start
from threadkeep._context.window import starts_turn
from threadkeep._log import edits
from threadkeep._log.entries import Kind
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._messages.convert import continues
from threadkeep._messages.record import Record


@dataclass(frozen=True, slots=True)
class Cut:
    """What pruning does to a session: its new watermark, and the entries kept below that."""

    watermark: int
    kept: frozenset[int] = frozenset()
    lost: int = 0
    held: bool = False  # the rule asked for entries that the next request reads


def rows_cutoff(reader: Reader, before: int | None, keep: int | None) -> int:
    """The time before which rows that age count as old: by a count, that of the oldest entry."""
    oldest = reader.pick([reader.upto - keep + 1]) if keep and reader.upto > keep else []
    return max([before or 0, *(entry.at for entry in oldest)])


def plan_cut(
    log: Log, reader: Reader, before: int | None, keep: int | None, cutoff: int, *, force: bool
) -> Cut:
    """Plan to drop entries older than `before` or beyond the newest `keep`, but never the last."""
    wanted = max(reader.head.watermark, 1 if keep is None else reader.upto - keep + 1)
    if before is not None:
        newer = (entry.seq for entry in reader.entries(wanted) if entry.at >= before)
        wanted = next(newer, reader.upto)
    watermark = wanted if force else min(wanted, request_start(reader) or wanted)
    held = watermark < wanted and wanted > max(reader.head.watermark, 1)
    if watermark <= max(reader.head.watermark, 1):
        return Cut(reader.head.watermark, held=held)

    needed = set(_framing(reader, watermark))
    for keeper in set(KEEPERS.values()):
        needed.update(keeper(log, reader, watermark))
    needed.update(adapter_rows.rules().needed_entries(log, cutoff))
    shown, last_edits = set(), {}
    for entry in reader.before(watermark).entries():
        shown.add(entry.seq)
        if entry.kind not in KEEPERS:
            needed.add(entry.seq)
        elif entry.kind in edits.EDITS:
            last_edits[edits.target(entry)] = entry.seq
    needed.update([edit for target, edit in last_edits.items() if target in needed])
    return Cut(watermark, frozenset(shown & needed), len(shown - needed), held)


def _framing(reader: Reader, watermark: int) -> list[int]:
    """The messages below the watermark without which the rest would not be a well-formed history.

    Those are the leading system messages and, if the watermark falls inside a turn, its user
    message and the reply whose calls are answered above the watermark.
    """
    leading: list[int] = []
    asked: list[int] = []
    exchange: list[int] = []
    last = None
    for seq, record in _messages(reader):
        role = record.message.role
        if starts_turn(record):
            asked, exchange = [seq], []
        elif role == "system" and not asked and not exchange:
            leading.append(seq)
        elif role == "assistant" and not (last and continues(last, record)):
            exchange = [seq]
        else:
            exchange.append(seq)
        if seq >= watermark:
            break
        last = record
    return leading + asked + exchange


def _messages(reader: Reader) -> Iterator[tuple[int, Record]]:
    for entry in reader.entries():
        if entry.kind is Kind.MESSAGE:
            yield entry.seq, Record.from_body(reader.body(entry))
