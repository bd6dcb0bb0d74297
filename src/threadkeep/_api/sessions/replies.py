"""Each reply's usage, and what happened to the prefix before it. No request is built."""

from dataclasses import dataclass

from threadkeep._context.entries import Reduction
from threadkeep._context.inputs import Inputs, read_inputs
from threadkeep._context.reduction_entry import read_reduction
from threadkeep._context.window import PrefixChange, Window
from threadkeep._log.calls.billing import response_in
from threadkeep._log.entries import Entry, Kind
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record
from threadkeep._providers.parts import Usage


@dataclass(frozen=True, slots=True)
class LoggedReply:
    seq: int  # its first entry
    at: int
    moves: list[PrefixChange]  # since the reply before it
    usage: Usage | None  # None for a bare message
    model: str | None
    asked: Inputs | None  # of its request, if that was built here
    is_replacement: bool = False  # `replace` brought it in, and `seq` is that entry


def read_replies(reader: Reader) -> list[LoggedReply]:
    """A whole log's replies, withdrawn ones too, with the prefix changes that explain() named."""
    return _Walk(reader).replies(reader)


class _Walk(Window):
    """A window that passes through every reduction."""

    def __init__(self, reader: Reader) -> None:
        self._moved: list[PrefixChange] = []
        self._asked: Inputs | None = None
        super().__init__(reader.before(1), Reduction())

    def replies(self, reader: Reader) -> list[LoggedReply]:
        replies, self.mark = [], reader.mark
        for entry in reader.entries(self.upto + 1):
            if entry.kind is Kind.REDUCTION:
                self._reduce(reader, entry)
            elif entry.kind is Kind.INPUTS:
                self._asked = read_inputs(reader, entry)
            self._apply(reader, entry)
            if (item := self.items.get(entry.seq)) and item.reply == item.seq:
                replies.append(self._describe(entry, item.record))
                self._moved = []
            elif entry.kind is Kind.REPLACE and (record := response_in(reader, entry)):
                replies.append(self._describe(entry, record))
            # The reply that came after a change may have been pruned, though the change was kept.
            self._moved += self.moves if entry.seq >= reader.head.watermark else ()
            self.moves, self.recalls, self.upto = [], [], entry.seq
        return replies

    def _reduce(self, reader: Reader, entry: Entry) -> None:
        reduction = read_reduction(reader, entry)
        if reduction.start < self.reduction.start:
            self.items = Window(reader.before(entry.seq + 1)).items
        needed = reduction.needs
        self.items = {
            s: item for s, item in self.items.items() if s >= reduction.start or s in needed
        }
        self.reduction, self.reflected = reduction, entry.seq

    def _describe(self, entry: Entry, record: Record) -> LoggedReply:
        asked = self._asked if self._asked and self._asked.format is record.format else None
        named = asked.model if asked else None
        answered = record.outcome.model if record.outcome else None
        if entry.kind is Kind.REPLACE:  # which another model may have written
            model = answered or named
            return LoggedReply(entry.seq, entry.at, [], record.usage, model, asked, True)
        # The name that was asked for tells Bedrock's price from the maker's.
        model = named or answered
        return LoggedReply(entry.seq, entry.at, self._moved, record.usage, model, asked)
