"""Rebuilds the request before every reply of a transcript, in a store that lives in memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, cast

from threadkeep import BudgetError, InputError, Policy, Session, open
from threadkeep._cli.replay.costs import (
    CounterName,
    Figures,
    Ruler,
    SizedItem,
    Tally,
    Trimmer,
    WholeTally,
    first_mentions,
    identifiers,
)
from threadkeep._cli.replay.recorded import Recorded, price
from threadkeep._messages.convert import continues
from threadkeep._messages.record import Record
from threadkeep._models.profile import default_budget, to_profile
from threadkeep._providers.base import Format
from threadkeep._providers.registry import FormatName
from threadkeep._rules import violations
from threadkeep._transcripts.conversation import Conversation, TimedMessage


@dataclass(frozen=True, slots=True)
class ReplayedCall:
    """A model call. It follows the first `after` messages of its session."""

    after: int
    place: str
    tools: Any
    values: Sequence[str]


@dataclass(slots=True)
class ReplayedSession:
    """One session to replay. The first `leading` messages are its system prompt."""

    leading: int
    records: list[Record] = field(default_factory=list)
    units: list[SizedItem] = field(default_factory=list)
    steps: list[ReplayedCall] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class FormatResult:
    """How one format fared. A request that could not be built is neither valid nor fitting."""

    format: str
    valid: int
    fit: int
    figures: Figures
    problems: Sequence[str]
    tokens_by_request: Sequence[int]
    prefix_changed_at: Sequence[int]


@dataclass(frozen=True, slots=True)
class ReplayReport:
    conversations: int
    sessions: int
    messages: int
    requests: int
    budget: int
    counter: CounterName
    ok: bool
    formats: Sequence[FormatResult]
    trim_each_turn: Figures
    everything_cached: Figures
    everything_uncached: Figures
    recorded: Recorded


class Replay:
    """A replay of conversations. With `join` they are one session, under the first's prompt."""

    def __init__(
        self,
        conversations: Sequence[Conversation],
        *,
        join: bool = False,
        budget: int | None = None,
        model: str | None = None,
        counter: CounterName = "estimate",
    ) -> None:
        self._conversations, self._recorded = len(conversations), price(conversations, model)
        self._model, self._counter, self._ruler = model, counter, Ruler(counter)
        self._budget = default_budget(to_profile(model)) if budget is None else budget
        self._policy = Policy(budget=self._budget, count_tokens=self._ruler.count_tokens, recall=0)
        self._scripts: list[ReplayedSession] = []
        for conversation in conversations:
            self._add(conversation, join)
        self.requests = sum(len(script.steps) for script in self._scripts)
        if not self.requests:
            raise InputError("There is no assistant message, so there is no request to rebuild.")

    def run(
        self, formats: Sequence[Format], advance: Callable[[], None] = lambda: None
    ) -> ReplayReport:
        """Replay in each format, and call `advance` after each request."""
        outcomes = [self._rebuild(format, advance) for format in formats]
        trimmed, whole = self._alternatives()
        return ReplayReport(
            self._conversations,
            len(self._scripts),
            sum(len(script.records) for script in self._scripts),
            self.requests,
            self._budget,
            self._counter,
            not any(outcome.problems for outcome in outcomes),
            outcomes,
            trimmed,
            whole,
            replace(whole, cost=whole.mean_tokens),
            self._recorded,
        )

    def _add(self, conversation: Conversation, join: bool) -> None:
        turns = conversation.turns
        leading = len(list(takewhile(lambda turn: turn.record.message.role == "system", turns)))
        goes_on = join and bool(self._scripts)
        if not goes_on:
            self._scripts.append(ReplayedSession(leading))
        script = self._scripts[-1]
        first = len(script.units) + (0 if goes_on else leading)
        steps: list[ReplayedCall] = []
        for index in range(leading if goes_on else 0, len(turns)):
            record = turns[index].record
            if record.message.role == "assistant" and not _goes_on(turns, index):
                end = index + 1
                while end < len(turns) and _goes_on(turns, end):
                    end += 1
                calls = [call for turn in turns[index:end] for call in turn.record.message.calls]
                place = f"{conversation.id:.60}, before message {index + 1}"
                steps.append(
                    ReplayedCall(len(script.records), place, conversation.tools, identifiers(calls))
                )
            script.records.append(record)
            script.units.append(self._ruler.message(record.message))
        # Only the values that the model had to take from its conversation's earlier messages count.
        said = first_mentions((v for step in steps for v in step.values), script.units, first)
        for step in steps:
            used = [value for value in step.values if said.get(value, step.after) < step.after]
            script.steps.append(replace(step, values=used))

    def _rebuild(self, format: Format, advance: Callable[[], None]) -> FormatResult:
        name, ruler, tally = cast(FormatName, format.name), Ruler(self._counter, format), Tally()
        problems: list[str] = []
        valid = fit = 0
        with open(":memory:") as store:
            for number, script in enumerate(self._scripts):
                session, appended = store.session(str(number)), 0
                tally.start_session()
                for step in script.steps:
                    for record in script.records[appended : step.after]:
                        append_record(session, record)
                    appended = step.after
                    try:
                        context = session.context(
                            name, tools=step.tools, model=self._model, policy=self._policy
                        )
                    except BudgetError as error:
                        faults = [str(error)]
                    else:
                        faults = violations(name, context.request, model=self._model)
                        valid += not faults
                        size = tally.add(ruler.request(context.request), step.values)
                        if (size := max(size, context.tokens)) > self._budget:
                            faults.append(f"{size:,} tokens are over the budget")
                        fit += size <= self._budget
                    problems += [f"{step.place}: {fault}" for fault in faults]
                    advance()
        return FormatResult(name, valid, fit, tally.figures(), problems, tally.sizes, tally.moves)

    def _alternatives(self) -> tuple[Figures, Figures]:
        trimmed, whole = Tally(), WholeTally()
        for script in self._scripts:
            system, history = script.units[: script.leading], script.units[script.leading :]
            trimmer, sent = Trimmer(history), 0
            trimmed.start_session()
            whole.start_session()
            for step in script.steps:
                tools = self._ruler.tools(step.tools)
                fixed, end = tools + system, step.after - script.leading
                room = self._budget - sum(unit.tokens for unit in fixed)
                trimmed.add([*fixed, *trimmer.newest(end, room)], step.values)
                whole.grow(tools, script.units[sent : step.after], step.values)
                sent = step.after
        return trimmed.figures(), whole.figures()


def append_record(session: Session, record: Record) -> None:
    # A response's usage counts the request that was really sent, which ours is not.
    value = {**record.value, "usage": None} if record.is_response else record.value
    session.append(value, format=cast(FormatName, record.format.name), incomplete=record.incomplete)


def _goes_on(turns: Sequence[TimedMessage], index: int) -> bool:
    """Whether the message is a later item of the same reply as the one before it."""
    if index == 0:
        return False
    before, record = turns[index - 1].record, turns[index].record
    return continues(before, record) or (
        # An item that is plain text is not recognised as the Responses API's.
        before.format.itemised != record.format.itemised
        and all(r.message.role == "assistant" and not r.is_response for r in (before, record))
    )
