"""Real calls to live providers, as the judge of our readers, rules, requests and estimate."""

import argparse
import base64
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from harness.data import RECORDED_CALLS, Message
from harness.results import Measure
from harness.script import Run, main

import threadkeep as tk
from threadkeep._messages.record import to_records
from threadkeep._plain import plain
from threadkeep._providers.base import Format
from threadkeep._providers.parts import Media, leaves
from threadkeep._providers.registry import MARKERS, format_named, format_names
from threadkeep._rules import violations

FIRST_PARTY = ("api.anthropic.com", "api.openai.com", "bedrock-runtime.", "googleapis.com")
# With these, the provider adds to the prompt what the request does not hold.
HELD_ELSEWHERE = (
    *("previous_response_id", "conversation", "cachedContent", "mcp_servers", "container"),
    "web_search_options",
)
SHORTEST = 300
ROOMY = tk.Policy(budget=1_000_000, cache="off")
CASES = Measure("Cases", better=None)


@dataclass
class Call:
    line: int
    host: str
    model: str
    format: Format
    request: Message
    reply: Any  # a response, or a stream's events

    @property
    def history(self) -> list[Message]:
        given = self.request.get(self.format.messages_key) or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def tools(self) -> list[Message]:
        given = self.request.get("tools") or self.request.get("toolConfig", {}).get("tools") or []
        return given if isinstance(given, list) else [given]  # Gemini takes a lone one too

    @property
    def system(self) -> str | None:
        parts = self.request.get("systemInstruction", {}).get("parts", [])
        texts = [part["text"] for part in parts] or self.format.system_texts(self.request)
        return "\n\n".join(texts) or None

    @property
    def stands_alone(self) -> bool:
        return not any(self.request.get(key) for key in HELD_ELSEWHERE)

    def context(self, policy: tk.Policy | None = None) -> tk.Context:
        with tk.open(":memory:") as store:
            chat = store.session("recorded")
            chat.append(self.history, format=self.format.name)
            return chat.context(
                self.format.name,
                system=self.system,
                tools=self.tools or None,
                model=self.model,
                policy=policy,
            )


def _decoded(fields: Message) -> Message:
    keys = [key for key in ("bytes", "redactedContent") if isinstance(fields.get(key), str)]
    return fields | {key: base64.b64decode(fields[key]) for key in keys}


@cache
def accepted(folder: Path | None) -> list[Call]:
    """The calls that were answered with 200, in the formats that threadkeep has."""
    calls = []
    for line, one in enumerate(RECORDED_CALLS.read(folder)):
        if one["status"] == 200 and one["format"] in format_names():
            format = format_named(one["format"])
            if format.takes_bytes:
                one = json.loads(json.dumps(one), object_hook=_decoded)
            reply = one.get("events") or one["response"]
            calls.append(Call(line, one["host"], one["model"], format, one["request"], reply))
    return calls


def tally(
    run: Run, title: str, failing: str, calls: list[Call], fault: Callable[[Call], str | None]
) -> float:
    """Puts the calls that have a fault in a table, by format and host. Returns their percentage."""
    found: dict[str, list[bool]] = defaultdict(list)
    calls = calls[:: run.size(1, quick=10)]
    for call in calls:
        try:
            why = fault(call)
        except tk.ThreadkeepError as error:
            why = f"{type(error).__name__}: {error}"
        row = f"{call.format.name}, {call.host}"
        found[row].append(bool(why))
        if why and run.options.list is not None and run.options.list in row:
            print(f"{title}: line {call.line + 1}, {row}, {call.model}: {why:.400}")
    table, faults = run.table(title), [one for row in found.values() for one in row]
    for row, ones in [*sorted(found.items()), ("All", faults)]:
        table.put(row, CASES, len(ones))
        table.put(row, Measure(failing, better=None), sum(ones))
    return 100 * sum(faults) / max(len(faults), 1)


def _is_complete(call: Call) -> bool:
    last = call.reply[-1] if isinstance(call.reply, list) else call.reply
    return not last.get("error") and last.get("status") not in ("queued", "in_progress")


def _reply_fault(call: Call) -> str | None:
    with tk.open(":memory:") as store:
        chat = store.session("recorded")
        chat.append(call.reply)
        [record] = to_records(call.reply, None)
        if record.format is not call.format:
            return f"it is read as {record.format.name}"
        if record.incomplete:
            return "it is read as broken off"
        # A stream has no one original, so it is compared with what its events add up to.
        whole = record.value if isinstance(call.reply, list) else plain(call.reply, "reply")
        return _difference(call.format.items_of(whole), list(chat.messages()))


def replies(run: Run) -> None:
    calls = [call for call in accepted(run.data) if _is_complete(call)]
    share = tally(run, "Complete replies", "Refused or changed", calls, _reply_fault)
    run.figure("replies_kept", 100 - share)


def rules(run: Run) -> None:
    def fault(call: Call) -> str:
        return "; ".join(violations(call.format.name, call.request, model=call.model))

    share = tally(run, "Accepted requests", "Refused by our rules", accepted(run.data), fault)
    run.figure("wrongly_refused", share)


def _meaning(value: Any) -> Any:
    """The value without empty fields and cache markers."""
    if isinstance(value, list):
        return [one for one in map(_meaning, value) if one != {}]
    if not isinstance(value, dict):
        return value
    fields = {key: _meaning(one) for key, one in value.items() if key not in MARKERS}
    return {key: one for key, one in fields.items() if one not in (None, "", [], False)}


def _blocks(history: list[Message]) -> Iterator[Message]:
    """Each block with its message's fields, from the first that is not the system prompt's."""
    begun = False
    for message in _meaning(history):
        begun |= message.get("role") not in ("system", "developer")
        content = message.pop("content", None) or message.pop("parts", None) or [{}]
        for block in ([{"text": content}] if isinstance(content, str) else content) * begun:
            yield {**message, "block": {"text": block["text"]} if "text" in block else block}


def _difference(given: list[Message], got: list[Message]) -> str | None:
    for one, other in zip([*given, {}], [*got, {}], strict=False):
        if keys := [key for key in one | other if one.get(key, ...) != other.get(key, ...)]:
            before, after = ({key: side.get(key) for key in keys} for side in (one, other))
            return f"{before!r:.190} became {after!r:.190}"
    return None


def histories(run: Run) -> None:
    def fault(call: Call) -> str | None:
        sent = call.context(ROOMY).request[call.format.messages_key]
        return _difference(list(_blocks(call.history)), list(_blocks(sent)))

    calls = [call for call in accepted(run.data) if call.stands_alone and call.history]
    tally(run, "Accepted histories", "Changed by context()", calls, fault)


def _count(call: Call) -> int:
    [record] = to_records(call.reply, call.format)
    return (record.outcome and record.outcome.prompt_size) or 0


def _kind(call: Call) -> str | None:
    """Whether a request is "text" or "media". None if its count says nothing of our estimate."""
    if not (call.stands_alone and call.history and any(one in call.host for one in FIRST_PARTY)):
        return None
    if any(call.format.read_tool(t) is None and MARKERS.isdisjoint(t) for t in call.tools):
        return None
    try:
        count, records = _count(call), to_records(call.history, call.format)
    except tk.InputError:  # the other tables show it
        return None
    parts = (part for record in records for part in leaves(record.message.parts))
    if not (media := [part for part in parts if isinstance(part, Media)]):
        return "text" if count >= SHORTEST else None
    is_seen = all(m.data and (m.kind == "image" or m.mime == "application/pdf") for m in media)
    return "media" if count and is_seen else None


def estimate(run: Run) -> None:
    kinds = [(call, _kind(call)) for call in accepted(run.data)]
    for kind, low, high in (("text", 0.95, 1.3), ("media", 0.5, 2)):

        def fault(call: Call, low: float = low, high: float = high) -> str | None:
            ours, theirs = call.context().tokens, _count(call)
            is_near = low <= ours / theirs <= high
            return None if is_near else f"{ours} for {theirs}, {ours / theirs:.2f}×"

        calls = [call for call, found in kinds if found == kind]
        share = tally(run, f"Estimates of {kind}", f"Outside {low} to {high}×", calls, fault)
        run.figure(f"estimate_{kind}", 100 - share)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--list",
        nargs="?",
        const="",
        metavar="WORD",
        help="print each failing case, or those whose format or host has this word",
    )


if __name__ == "__main__":
    main(__doc__, [replies, rules, histories, estimate], add_options)
