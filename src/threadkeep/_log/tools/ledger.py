"""The life of each tool call: awaiting approval, approved, denied, started, settled."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, Final, Literal, NamedTuple, TypeVar

from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._log.head import Head, open_runs_row
from threadkeep._log.reader import Reader
from threadkeep._log.tools.index import (
    STORED,
    Exchange,
    Status,
    ToolIndex,
    ToolRun,
    call_digest,
    once,
)
from threadkeep._log.writer import Effects, Log
from threadkeep._messages.convert import holding, with_error_shown
from threadkeep._messages.record import Record
from threadkeep._plain import Json
from threadkeep._providers.parts import Call, Message, Part, Result, Text, to_json
from threadkeep._storage import keys
from threadkeep._storage.codec import pack, pack_plain
from threadkeep._storage.port import Delete, Operation

T = TypeVar("T")

_SHORT_LIST: Final = 16


def new_run(reader: Reader, reply: int, position: int, call: Call, status: Status) -> ToolRun:
    digest = call_digest(reader, reply, position, call)
    return ToolRun(reply, position, call.id, call.name, call.input, digest, status)


def open_runs(reader: Reader) -> list[ToolRun]:
    """Return the open runs in the order of their calls, reading back only to the oldest's reply.

    A run is void once its call was replaced or withdrawn, or someone else logged its result.
    """
    return sorted(ToolIndex(reader).standing.values(), key=lambda run: run.place)


def answered_calls(reader: Reader, reply: int, calls: list[Call]) -> tuple[set[int], bool]:
    """The positions of the calls that were given a result, and whether the model spoke again."""
    exchange = Exchange(reader, reply, calls)
    return exchange.answered, exchange.moved_on


def last_record(reader: Reader, run: ToolRun) -> Json:
    """Return the newest tool entry about this call. It is empty if there has been none."""
    for entry in reader.indexed(EntryIndex.TOOLS, run.reply + 1, reverse=True):
        body: Json = reader.body(entry)
        if (body["reply"], body["position"], body["call_id"]) == (*run.place, run.call_id):
            return body
    return {}


AttemptEnd = Literal["started", "failed", "finished", "edited", "decided"]
"""How far an earlier attempt at a call came. It is "edited" if it finished and the call was changed
since, and "decided" if a person has had the last word on it."""


class Earlier(NamedTuple):
    """An earlier attempt at a call, with the result that it kept, if any."""

    ending: AttemptEnd
    result: Any = None


class Ledger:
    """The open runs as of one head, and the entries that one commit will add to them."""

    def __init__(self, reader: Reader, tool_index: ToolIndex) -> None:
        self.reader = reader
        self.runs = tool_index.places.copy()
        self.drafts: list[Draft] = []
        self.rows: list[Operation] = []  # to be written in the same commit
        self._tool_index = tool_index
        self._void = sorted(tool_index.void)
        self._changes = tool_index.changes
        self._written: dict[tuple[int, int], ToolRun | None] = {}

    @property
    def next_seq(self) -> int:
        return self.reader.upto + len(self.drafts) + 1

    def record(self, run: ToolRun, *, decision: Json | None = None) -> ToolRun:
        """Give a run a new status. `decision` is a person's answer, kept to recognise a repeat."""
        run = self.runs[run.place] = replace(run, seq=self.next_seq)
        values = ((name, getattr(run, name)) for name in STORED)
        self._add({k: v for k, v in values if v is not None and v is not False}, decision)
        return run

    def ask(self, run: ToolRun) -> ToolRun:
        return self.record(replace(run, status="awaiting_approval", question=self.next_seq))

    def start(self, run: ToolRun, lease: bytes | None) -> ToolRun:
        started = replace(run, status="started", question=self.next_seq, rerun=False, lease=lease)
        return self.record(started)

    def claim(
        self, runs: Sequence[ToolRun], lease: bytes | None, rerun_after: Collection[AttemptEnd]
    ) -> Earlier | None:
        """Log the starts of all these calls, or of none: then return the attempt in the way.

        A tool may run only once this has been committed, which is what makes it run at most once.
        `rerun_after` names the earlier attempts that are no reason to refuse.
        """
        for run in runs:
            if (earlier := self._earlier(run)) and earlier.ending not in rerun_after:
                return earlier
        for run in runs:
            self.start(self.runs.get(run.place, run), lease)
        return None

    def _earlier(self, run: ToolRun) -> Earlier | None:
        if standing := self.runs.get(run.place):
            return Earlier("started" if standing.status == "started" else "decided")
        last = last_record(self.reader, run)
        if last.get("status") == "started":
            return Earlier("started")
        if "result" in last:
            return Earlier("finished" if last["digest"] == run.digest else "edited", last["result"])
        if "decision" in last:
            return Earlier("decided")
        return Earlier("failed") if last.get("failed") else None

    def defer(self, run: ToolRun, text: str) -> None:
        """Answer the call for the time being, and keep its run open."""
        self.record(replace(run, deferred=True))
        self._answer(run.reply, Result(run.call_id, [Text(text)], name=run.name))

    def settle(
        self,
        run: ToolRun,
        result: str | Sequence[Part],
        *,
        is_error: bool = False,
        decision: Json | None = None,
        refused: str | None = None,
    ) -> None:
        """Close a run, and log the call's result. `refused` is how it went beyond permissions."""
        outcome = {"refused": refused, "arguments": run.arguments} if refused else {}
        self.close(run, outcome, decision)
        call_id, arguments = run.call_id, to_json(run.arguments)
        parts: Sequence[Part] = [Text(result)] if isinstance(result, str) else list(result)
        if run.edited:
            parts = _headed(f"[The approver changed the arguments to {arguments}.]", parts)
        if run.deferred:
            # Its call has an answer already. Under an id of its own it is sent as the newest news.
            call_id = f"late_{run.reply}_{run.position}"
            parts = _headed(f"[Outcome of the earlier call {run.name} {arguments:.500}]", parts)
        name = None if run.deferred else run.name
        self._answer(run.reply, Result(call_id, parts, is_error, name=name))

    def close(self, run: ToolRun, outcome: Json, decision: Json | None = None) -> None:
        """End a run. If no result follows in this commit, `outcome` has a key that says why."""
        self.runs.pop(run.place, None)
        names = ("reply", "position", "call_id", "name", "digest", "question")
        body = {name: getattr(run, name) for name in names}
        self._add({**body, "status": "settled", **outcome}, decision)

    def _add(self, body: dict[str, Any], decision: Json | None) -> None:
        place = body["reply"], body["position"]
        earlier = self._written.get(place, self._tool_index.places.get(place))
        self._written[place] = self.runs.get(place)
        # A full list once in as many entries as it is long keeps both writing and reading linear.
        if len(self.runs) <= max(_SHORT_LIST, self._changes):
            body["open"] = [run.seq for run in self.runs.values()]
            self._changes = 0
        else:
            body["close"] = [*self._void, earlier.seq] if earlier else self._void
            # Lost calls are looked for here, without reading the whole list.
            body["open"] = [run.seq for run in self.runs.values() if _is_under_way(run)]
            self._changes += 1
        self._void = []
        if decision is not None:
            body["decision"] = decision
        self.drafts.append(Draft(Kind.TOOL, pack(body, "the tool call"), EntryIndex.TOOLS))

    def _answer(self, reply: int, result: Result) -> None:
        reader = self.reader
        format = once(
            reader,
            "format",
            reply,
            lambda: Record.from_body(reader.body(reader.entry(reply))).format,
        )
        format, result = holding(result, format)
        for item in format.write(Message("user", [with_error_shown(result, format)])):
            self.drafts.append(Draft(Kind.MESSAGE, pack_plain(Record(format, item).body())))


def _headed(heading: str, parts: Sequence[Part]) -> list[Part]:
    if isinstance(first := parts[0], Text):
        return [Text(f"{heading}\n{first.text}"), *parts[1:]]
    return [Text(heading), *parts]


def _is_under_way(run: ToolRun) -> bool:
    return run.began and not run.deferred


def update(log: Log, work: Callable[[Ledger], T], effects: Effects | None = None) -> T:
    """Commit what `work` adds to the ledger, with the store's index. `work` may be asked again.

    `effects` join a commit that holds a result.
    """
    any_open = any_result = False
    rows: list[Operation] = []

    def decide(reader: Reader) -> tuple[list[Draft], T]:
        nonlocal any_open, any_result
        kept = reader.memo.pop(ToolIndex, None)
        tool_index = reader.memo[ToolIndex] = kept.moved_to(reader) if kept else ToolIndex(reader)
        ledger = Ledger(reader, tool_index)
        result = work(ledger)
        any_open, rows[:] = bool(ledger.runs), ledger.rows
        any_result = any(draft.kind is Kind.MESSAGE for draft in ledger.drafts)
        return ledger.drafts, result

    def index(head: Head) -> list[Operation]:
        row = (
            open_runs_row(log.key) if any_open else Delete(keys.OPEN_RUNS, keys.OPEN_LOG + log.key)
        )
        return [row, *rows, *(effects(head) if effects and any_result else ())]

    # Parallel tools share one index, and would only make each other's commits fail.
    with log.ledger_lock:
        return log.decide(decide, index)
