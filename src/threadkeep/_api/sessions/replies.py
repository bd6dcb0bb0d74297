"""Each reply's usage, and what happened to the prefix before it. No request is built."""

from dataclasses import dataclass

from threadkeep._context.entries import Reduction
from threadkeep._context.inputs import Inputs, read_inputs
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
    last_format: str | None  # of the last request before it, which a bare message may not share
    is_replacement: bool = False  # `replace` brought it in, and `seq` is that entry

    @property
    def long_cache(self) -> bool:
        """Whether its cache writes are priced as those that last an hour."""
        asked = self.asked
        return bool(asked and asked.format.strict_turns and asked.settings.get("cache") == "long")


class ReplyWalk(Window):
    """Reads a whole log's replies, with the same prefix changes that explain() would name.

    It is a window that passes through every reduction. To go on later, it needs a reader that
    still holds its `mark`.
    """

    def __init__(self, reader: Reader) -> None:
        self._moved: list[PrefixChange] = []
        self._asked: Inputs | None = None
        super().__init__(reader.before(1), Reduction())

    def go_on(self, reader: Reader) -> list[LoggedReply]:
        """The replies that are new since the last call, withdrawn ones included."""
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
            self._moved += self.moves
            self.moves, self.recalls, self.upto = [], [], entry.seq
        return replies

    def _reduce(self, reader: Reader, entry: Entry) -> None:
        reduction = reader.struct(entry, Reduction)
        if reduction.start < self.reduction.start:
            self.items = Window(reader.before(entry.seq + 1)).items
        needed = reduction.needs
        self.items = {
            s: item for s, item in self.items.items() if s >= reduction.start or s in needed
        }
        self.reduction, self._reflected = reduction, entry.seq

    def _describe(self, entry: Entry, record: Record) -> LoggedReply:
        asked = self._asked if self._asked and self._asked.format is record.format else None
        named = asked.model if asked else None
        answered = record.outcome.model if record.outcome else None
        last_format = self._asked.format.name if self._asked else None
        if entry.kind is Kind.REPLACE:  # which another model may have written
            model = answered or named
            return LoggedReply(entry.seq, entry.at, [], record.usage, model, asked, None, True)
        # The name that was asked for tells Bedrock's price from the maker's.
        model = named or answered
        return LoggedReply(
            entry.seq, entry.at, self._moved, record.usage, model, asked, last_format
        )
