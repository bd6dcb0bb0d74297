"""The life of each tool call: awaiting approval, approved, denied, started, settled.

Every entry lists the entries of the runs that are still open, so the newest one finds them all.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any, Final, Literal, TypeVar

from threadkeep._backends.port import Delete, Operation, Put
from threadkeep._errors import NotFoundError
from threadkeep._formats.convert import carry
from threadkeep._formats.parts import Call, Message, Result, Text, to_json
from threadkeep._formats.record import Record
from threadkeep._formats.registry import format_named
from threadkeep._log import catalog, edits, keys
from threadkeep._log.database import Database
from threadkeep._log.entries import Draft, Entry, Kind, Lane
from threadkeep._log.head import Head
from threadkeep._log.log import Effects, Log
from threadkeep._log.reader import PrunedError, Reader
from threadkeep._log.values import pack, pack_plain
from threadkeep._plain import Json

T = TypeVar("T")

Status = Literal["awaiting_approval", "approved", "denied", "started"]

_LOG: Final = b"w"  # + a log's key, in the partition of open runs


@dataclass(frozen=True, slots=True)
class ToolRun:
    """A call that the agent has taken up, and that has no final result yet."""

    reply: int
    """The entry of the assistant message that holds the call."""
    position: int  # among that message's calls
    call_id: str
    name: str
    arguments: Json
    """What it runs with: the model's arguments, or the approver's."""
    digest: str  # of the call as the model made it
    status: Status
    question: int = 0  # the entry that asked for approval, or that started it
    reason: str | None = None  # for a denial
    edited: bool = False  # the approver changed the arguments
    rerun: bool = False  # approved to run again after an unknown outcome
    deferred: bool = False  # the conversation went on without its result
    lease: bytes | None = None  # of the worker that started it
    child: bytes | None = None  # the log of the subagent that works on it
    seq: int = 0  # the entry that holds this status

    @property
    def place(self) -> tuple[int, int]:
        return self.reply, self.position

    @property
    def id(self) -> str:
        """Names one question about one call. Models reuse their own ids, so those will not do."""
        return f"{self.question}-{self.digest[:8]}"


_STORED = [field.name for field in fields(ToolRun) if field.name != "seq"]


def new_run(reader: Reader, reply: int, position: int, call: Call, status: Status) -> ToolRun:
    digest = call_digest(reader, reply, position, call)
    return ToolRun(reply, position, call.id, call.name, call.input, digest, status)


def call_digest(reader: Reader, reply: int, position: int, call: Call) -> str:
    """The same in the forks that share the call, and different for every other call."""
    written = reader.entry(reply).at
    return fingerprint([reader.meta.owner.hex(), written, reply, position, call.name, call.input])


def fingerprint(value: object) -> str:
    """Of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def open_runs(reader: Reader) -> list[ToolRun]:
    """In the order of their calls. Reads nothing older than the oldest one's reply.

    A run is void once its call was replaced or withdrawn, or someone else logged its result.
    """
    latest = reader.latest(Lane.TOOLS)
    if latest is None:
        return []
    stored = [read_run(reader, entry) for entry in reader.pick(reader.body(latest)["open"])]
    runs: list[ToolRun] = []
    for reply in sorted({run.reply for run in stored}):
        if (record := _standing_reply(reader, reply)) is None:
            continue
        calls = record.message.calls
        answered, moved_on = answered_calls(reader, reply, calls)
        for run in stored:
            if run.reply != reply or (run.position in answered and not run.deferred):
                continue
            if now := _as_it_stands(reader, run, calls):
                runs.append(replace(now, deferred=True) if moved_on else now)
    return sorted(runs, key=lambda run: run.place)


def read_run(reader: Reader, entry: Entry) -> ToolRun:
    body = reader.body(entry)
    return ToolRun(**{name: body[name] for name in _STORED if name in body}, seq=entry.seq)


def answered_calls(reader: Reader, reply: int, calls: list[Call]) -> tuple[set[int], bool]:
    """The positions of the calls that were given a result, and whether the model spoke again."""
    results: Counter[str] = Counter()
    moved_on = False
    for entry in reader.entries(reply + 1):
        if entry.kind is Kind.MESSAGE:
            message = Record.from_body(reader.body(entry)).message
            if moved_on := message.role == "assistant":
                break
            results.update(result.id for result in message.results)
    answered = set()
    for position, call in enumerate(calls):
        if results[call.id]:
            results[call.id] -= 1
            answered.add(position)
    return answered, moved_on


def _standing_reply(reader: Reader, reply: int) -> Record | None:
    try:
        return Record.from_body(edits.find_standing(reader, reply).body(reader))
    except PrunedError:
        raise
    except NotFoundError:
        return None  # withdrawn


def _as_it_stands(reader: Reader, run: ToolRun, calls: list[Call]) -> ToolRun | None:
    began = run.status == "started" or run.rerun
    inherited = run.status == "approved" and run.seq <= reader.meta.base
    # No edit undoes a side effect, so a call that began stays open for as long as its id is there.
    if began:
        places = [at for at, call in enumerate(calls) if call.id == run.call_id]
        if not places:
            return None
        run = run if run.position in places else replace(run, position=places[0])
        return replace(run, status="started", rerun=False) if inherited else run
    call = calls[run.position] if run.position < len(calls) else None
    if call is None or call.id != run.call_id:
        return None
    if call_digest(reader, run.reply, run.position, call) != run.digest:
        return None
    if inherited:
        # The parent may act on that approval too, and one approval is for one run.
        return replace(run, status="awaiting_approval", arguments=call.input, edited=False)
    return run


class Ledger:
    """The open runs as of one head, and the entries that one commit will add to them."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.runs = {run.place: run for run in open_runs(reader)}
        self.drafts: list[Draft] = []

    @property
    def next_seq(self) -> int:
        return self.reader.upto + len(self.drafts) + 1

    def record(self, run: ToolRun, *, decision: Json | None = None) -> ToolRun:
        """Give a run a new status. `decision` is a person's answer, kept to recognise a repeat."""
        run = self.runs[run.place] = replace(run, seq=self.next_seq)
        values = ((name, getattr(run, name)) for name in _STORED)
        self._add({k: v for k, v in values if v is not None and v is not False}, decision)
        return run

    def ask(self, run: ToolRun) -> ToolRun:
        return self.record(replace(run, status="awaiting_approval", question=self.next_seq))

    def start(self, run: ToolRun, lease: bytes | None) -> ToolRun:
        started = replace(run, status="started", question=self.next_seq, rerun=False, lease=lease)
        return self.record(started)

    def defer(self, run: ToolRun, text: str) -> None:
        """Answer the call for the time being, and keep its run open."""
        self.record(replace(run, deferred=True))
        self._answer(run.reply, Result(run.call_id, [Text(text)]))

    def settle(
        self,
        run: ToolRun,
        text: str,
        *,
        is_error: bool = False,
        decision: Json | None = None,
        refused: str | None = None,
    ) -> None:
        """Close a run, and log the call's result. `refused` is how it went beyond permissions."""
        self.runs.pop(run.place, None)
        names = ("reply", "position", "call_id", "name", "digest", "question")
        body = {name: getattr(run, name) for name in names} | {"status": "settled"}
        if refused:
            body |= {"refused": refused, "arguments": run.arguments}
        self._add(body, decision)
        call_id, arguments = run.call_id, to_json(run.arguments)
        if run.edited:
            text = f"[The approver changed the arguments to {arguments}.]\n{text}"
        if run.deferred:
            # Its call has an answer already. Under an id of its own it is sent as the newest news.
            call_id = f"late_{run.reply}_{run.position}"
            text = f"[Outcome of the earlier call {run.name} {arguments:.500}]\n{text}"
        self._answer(run.reply, Result(call_id, [Text(text)], is_error))

    def _add(self, body: dict[str, Any], decision: Json | None) -> None:
        body["open"] = [run.seq for run in self.runs.values()]
        if decision is not None:
            body["decision"] = decision
        self.drafts.append(Draft(Kind.TOOL, pack(body, "the tool call"), Lane.TOOLS))

    def _answer(self, reply: int, result: Result) -> None:
        format = Record.from_body(self.reader.body(self.reader.entry(reply))).format
        # A format with no error flag gets the word in the text, which is all that carry() reports.
        message = carry(
            Message("user", [result]), format_named("anthropic"), format, lambda _: None
        )
        for item in format.write(message):
            self.drafts.append(Draft(Kind.MESSAGE, pack_plain(Record(format, item).body())))


def update(log: Log, work: Callable[[Ledger], T], effects: Effects | None = None) -> T:
    """Commit what `work` adds to the ledger, with the store's index. `work` may be asked again.

    `effects` join a commit that holds a result.
    """
    any_open = any_result = False

    def decide(reader: Reader) -> tuple[list[Draft], T]:
        nonlocal any_open, any_result
        ledger = Ledger(reader)
        result = work(ledger)
        any_open = bool(ledger.runs)
        any_result = any(draft.kind is Kind.MESSAGE for draft in ledger.drafts)
        return ledger.drafts, result

    def index(head: Head) -> list[Operation]:
        row = index_row(log.key) if any_open else Delete(keys.OPEN_RUNS, _LOG + log.key)
        return [row, *(effects(head) if effects and any_result else ())]

    return log.decide(decide, index)


def index_row(log: bytes) -> Put:
    return Put(keys.OPEN_RUNS, _LOG + log, keys.PRESENT)


def logs_with_open_runs(db: Database) -> Iterator[Log]:
    """From the index, which may name too many. Rows of deleted sessions go as they are met."""
    rows = db.scan(keys.OPEN_RUNS, _LOG)
    while batch := [key for key, _ in islice(rows, 50)]:
        live = {log.key: log for log, head in catalog.load(db, batch) if not head.deleted}
        if gone := [Delete(keys.OPEN_RUNS, _LOG + key) for key in batch if key not in live]:
            db.commit(gone)
        yield from live.values()
