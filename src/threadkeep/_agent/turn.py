"""Where a session's turn stands. The loop keeps nothing in memory that a crash could lose."""

from collections.abc import Iterator
from dataclasses import dataclass

from threadkeep._api.internals import log_of
from threadkeep._api.sessions.session import Session
from threadkeep._log import edits
from threadkeep._log.entries import Entry, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.tools import ledger
from threadkeep._log.tools.index import ToolRun
from threadkeep._messages.record import Record
from threadkeep._providers.parts import Compaction, Message, Stop


@dataclass(frozen=True, slots=True)
class TurnState:
    """What the log says about the current turn, from which the loop decides its next step."""

    text: str = ""  # of the model's last reply, unless the user has spoken since
    stop: Stop = "finished"  # of that reply
    user_spoke: bool = False  # since that reply
    wants_model: bool = False  # once every call has an answer
    runs: tuple[ToolRun, ...] = ()  # the open ones, of any reply
    fresh: tuple[ToolRun, ...] = ()  # that reply's calls that nobody has taken up
    may_have_run: bool = False  # those calls, if another loop logged the reply

    @property
    def blocked(self) -> bool:
        return any(not run.deferred for run in self.runs)


def read_turn(reader: Reader, only: int | None = None) -> TurnState:
    """Read the turn's state, back to the last reply. `only` limits `fresh` to that position."""
    runs = tuple(ledger.open_runs(reader))
    since: list[Message] = []
    replies: list[tuple[int, Record]] = []  # newest first: a paused reply comes in several parts
    for seq, record in _newest_first(reader):
        if _only_compacts(record):
            continue
        if record.message.role == "assistant":
            if replies and record.incomplete:  # it was asked for again, not continued
                break
            replies.append((seq, record))
        elif replies:
            break
        else:
            since.append(record.message)
    user_spoke = any(map(is_speech, since))
    if not replies:
        return TurnState(user_spoke=user_spoke, wants_model=user_spoke, runs=runs)

    seq, record = replies[0]
    stop, calls = stop_of(record), record.message.calls
    answers = {result.id for message in since for result in message.results}
    if stop == "refused":
        answers -= {call.id for call in calls}
    goes_on = stop == "paused" or record.incomplete or bool(calls and stop != "refused")
    return TurnState(
        text="" if user_spoke else "".join(part.message.text for _, part in reversed(replies)),
        stop=stop,
        user_spoke=user_spoke,
        wants_model=user_spoke or bool(answers) or goes_on,
        runs=runs,
        # A call that nobody took up does not run behind a newer message, which may retract it.
        fresh=() if user_spoke or not calls else tuple(_fresh(reader, seq, record, runs, only)),
        may_have_run=bool(calls) and not _is_agents(reader, seq, record),
    )


def last_turn(session: Session) -> TurnState:
    return log_of(session).read(read_turn)


def read_closed_turn(reader: Reader, start: int) -> TurnState | None:
    """The turn that the message at `start` began, if it had its answer before the next began."""
    for entry in reader.entries(start + 1):
        if entry.kind is Kind.MESSAGE and is_speech(Record.from_body(reader.body(entry)).message):
            turn = read_turn(reader.before(entry.seq))
            return None if turn.wants_model else turn
    return None


def was_rewound(reader: Reader, head: int) -> bool:
    """Whether the message that was the last at entry `head` has been withdrawn since."""
    gone = {edits.target(e) for e in reader.entries(head + 1) if e.kind is Kind.WITHDRAW}
    return bool(gone) and next(_newest_first(reader.before(head + 1)), (0,))[0] in gone


def is_speech(message: Message) -> bool:
    return message.role == "user" and not message.results


def stop_of(record: Record) -> Stop:
    if record.incomplete:
        return "cut_off"
    return (record.outcome and record.outcome.stop) or "finished"


def _is_agents(reader: Reader, seq: int, record: Record) -> bool:
    """Whether an Agent logged the reply at `seq`, which may have been replaced since."""
    return record.by_agent or Record.from_body(reader.body(reader.entry(seq))).by_agent


def _only_compacts(record: Record) -> bool:
    """Whether a response holds only a provider's summary, which leaves the turn as it was."""
    parts = record.message.parts
    alone = bool(parts) and all(isinstance(part, Compaction) for part in parts)
    return alone or record.value.get("object") == "response.compaction"


def _fresh(
    reader: Reader, reply: int, record: Record, runs: tuple[ToolRun, ...], only: int | None
) -> Iterator[ToolRun]:
    calls = record.message.calls
    answered, _ = ledger.answered_calls(reader, reply, calls)
    taken = {run.position for run in runs if run.reply == reply}
    ids = set()
    for position, call in enumerate(calls):
        # Results find their calls by id and order, so calls that share an id take turns.
        if position not in answered and call.id not in ids:
            ids.add(call.id)
            if position not in taken and only in (None, position):
                yield ledger.new_run(reader, reply, position, call, "approved")


def _newest_first(reader: Reader) -> Iterator[tuple[int, Record]]:
    edited: dict[int, Entry] = {}
    for entry in reader.backwards():
        if entry.kind in edits.EDITS:
            edited.setdefault(edits.target(entry), entry)
        elif entry.kind is Kind.MESSAGE:
            version = edited.get(entry.seq, entry)
            if version.kind is not Kind.WITHDRAW:
                yield entry.seq, Record.from_body(edits.content(reader, version))
