"""Reads Codex's rollouts: items of the Responses API, among events that repeat and count them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.fields import text_at
from threadkeep._providers.parts import Text, Usage
from threadkeep._providers.registry import RESPONSES
from threadkeep._transcripts.building import Step, Turn, as_text, checked_record, lines_of
from threadkeep._transcripts.conversation import Conversation, OtherCall
from threadkeep._transcripts.readers.fields import time_of, tokens
from threadkeep._transcripts.source import Source

NAME = "Codex"

_LINES = ("session_meta", "response_item", "event_msg", "turn_context")
_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
# What the API takes of each item. Codex keeps notes of its own beside these.
_KEYS = {
    "message": ("role", "content", "phase"),
    "reasoning": ("summary", "encrypted_content"),
    "function_call": ("call_id", "name", "namespace", "arguments"),
    "custom_tool_call": ("call_id", "name", "input"),
    "function_call_output": ("call_id", "output"),
    "custom_tool_call_output": ("call_id", "output"),
    "web_search_call": ("id", "status", "action"),
}


def recognises(value: Json) -> bool:
    is_first_version = value.get("record_type") == "state"
    return is_first_version or (value.get("type") in _LINES and type(value.get("payload")) is dict)


def read(nodes: Iterable[Node], source: Source) -> Iterator[Conversation]:
    rollout = None
    for node in nodes:
        kind, payload = _opened(node.value)
        # A fork repeats its parent's header. Any other starts the next of several joined files.
        if rollout and kind == "session_meta" and payload.get("id") not in rollout.family:
            yield rollout.conversation()
            rollout = None
        rollout = rollout or _Rollout(source, node)
        rollout.add(Turn(source, node, time_of(node, "timestamp")), kind, payload)
    if rollout:
        yield rollout.conversation()


def _opened(line: Json) -> tuple[str, Json]:
    """Give a line's type and payload. The first versions wrote payloads bare."""
    if "payload" in line:
        return line["type"], line["payload"]
    if "record_type" in line:
        return line["record_type"], line
    if "type" in line:
        return "response_item", line
    return "session_meta", {**line, "id": line["id"]}


@dataclass(eq=False, slots=True)
class _Reply:
    step: Step
    turn: Turn
    model: str | None
    usage: Usage | None
    items: list[Json] = field(default_factory=list)


class _Rollout:
    def __init__(self, source: Source, node: Node) -> None:
        self.family: set[str | None] = set()
        self._source, self._node = source, node
        self._meta: Json = {}
        self._tip = Step(None)
        self._steps = [self._tip]
        self._prompts: list[Step] = []
        self._replies: list[_Reply] = []
        self._open: _Reply | None = None
        self._unbilled: _Reply | None = None
        self._early: OtherCall | None = None
        self._others: list[OtherCall] = []
        self._model: str | None = None
        self._title: str | None = None
        self._total, self._last = [0] * len(_COUNTS), Usage(0, 0)
        self._recorded: set[str] = set()

    def add(self, turn: Turn, kind: str, payload: Json) -> None:
        event = payload.get("type") if kind == "event_msg" else None
        if kind == "response_item":
            self._item(turn, payload)
        elif kind == "session_meta":
            self.family |= {payload.get("id"), payload.get("forked_from_id")}
            if not self._meta and (prompt := text_at(payload.get("base_instructions"), "text")):
                self._follow().turns = turn.said("system", [Text(prompt)])
            self._meta = self._meta or payload
        elif kind == "turn_context":
            self._model = payload.get("model") or self._model
            self._open = self._unbilled = None
        elif kind == "compacted":
            self._settle()
            summary = [Text(payload.get("message") or "")]
            self._follow().turns = turn.said("user", summary, by_program=True)
        elif event == "token_count":
            self._count(turn, payload.get("info") or {})
        elif kind == "token_usage_record" and "usage" in payload:
            self._record(turn, payload)
        elif event == "thread_rolled_back":
            for _ in range(min(int(payload["num_turns"]), len(self._prompts))):
                self._tip = self._prompts.pop().parent or self._steps[0]
            self._open = None
        elif event == "thread_name_updated":
            self._title = payload.get("thread_name")
        else:
            self._source.skip(f"{kind!r} lines")

    def _follow(self) -> Step:
        self._tip, self._open = Step(self._tip), None
        self._steps.append(self._tip)
        return self._tip

    def _item(self, turn: Turn, payload: Json) -> None:
        payload = _as_function(payload) if payload.get("call_id") else payload
        if (kind := payload["type"]) not in _KEYS:
            if "role" in payload and "content" in payload:
                raise turn.node.error(f"holds a message of the unknown type {kind!r:.40}.")
            return self._source.skip(f"{kind!r} items")
        item = {"type": kind, **{k: payload[k] for k in _KEYS[kind] if payload.get(k) is not None}}
        if kind.endswith("_output") and not isinstance(output := item.get("output"), str | list):
            item["output"] = text_at(output, "content") or as_text(output).text
        if kind.endswith("_output") or item.get("role", "assistant") != "assistant":
            record = checked_record(turn.node, item, RESPONSES)
            is_prompt = item.get("role") == "user"
            turns = turn.timed(record, by_program=is_prompt and self._is_subagents, any_tag=True)
            self._follow().turns = turns
            if is_prompt and not all(turn.record.by_framework for turn in turns):
                self._prompts.append(self._tip)
                self._settle()
            return None
        if self._open is None:
            usage, self._early = self._early.usage if self._early else None, None
            reply = _Reply(self._follow(), turn, self._model, usage)
            self._replies.append(reply)
            self._open, self._unbilled = reply, None if usage else reply
        return self._open.items.append(item)

    def _count(self, turn: Turn, info: Json) -> None:
        """A count is repeated whenever the rate limits change. Only a new total is a new call."""
        total, last = _counts(info.get("total_token_usage")), _counts(info.get("last_token_usage"))
        if self._recorded or not info or (any(total) and total == self._total):
            return
        grown = [max(now - before, 0) for now, before in zip(total, self._total, strict=True)]
        self._total = total
        self._bill(turn, last if any(last) else grown)

    def _record(self, turn: Turn, payload: Json) -> None:
        """Later versions record each call's usage too, and then the counts are not needed."""
        used, id = _counts(payload["usage"]), payload.get("response_id") or turn.node.text
        was_counted = not self._recorded and _usage(used) == self._last
        if id not in self._recorded and not was_counted:
            self._bill(turn, used)
        self._recorded.add(id)

    def _bill(self, turn: Turn, counts: list[int]) -> None:
        """Some versions log a call's usage after its items, and some before them."""
        if not any(counts):
            return
        self._last = _usage(counts)
        if reply := self._unbilled:
            reply.usage, self._unbilled = self._last, None
            self._open = self._open if reply.items[-1]["type"] == "reasoning" else None
        else:
            self._settle()
            self._open, self._early = None, OtherCall(self._model or "", self._last, turn.at)

    def _settle(self) -> None:
        """Keep usage for which no reply came, as a compaction's."""
        self._others += [self._early] if self._early else []
        self._early = None

    @property
    def _is_subagents(self) -> bool:
        return isinstance(origin := self._meta.get("source"), dict) and "subagent" in origin

    def conversation(self) -> Conversation:
        self._settle()
        for reply in self._replies:
            value = {"model": reply.model, "output": reply.items, "usage": _written(reply.usage)}
            reply.step.turns = reply.turn.timed(checked_record(reply.turn.node, value, RESPONSES))
        turns, *branches = lines_of(self._steps, self._tip)
        return Conversation(
            self._node,
            turns,
            RESPONSES,
            self._meta.get("id") or "",
            private=self._is_subagents,
            title=self._title,
            archived=self._is_subagents,
            branches=branches,
            may_branch=bool(self._meta.get("id")),
            copied_from=self._meta.get("forked_from_id"),
            other_calls=self._others,
        )


def _as_function(item: Json) -> Json:
    """Give the other tools that Codex runs itself as functions, which every format has."""
    if (kind := item["type"]) in ("local_shell_call", "tool_search_call"):
        arguments = as_text(item.get("action") or item.get("arguments")).text
        name = kind.removesuffix("_call")
        return {**item, "type": "function_call", "name": name, "arguments": arguments}
    if kind == "tool_search_output":
        return {**item, "type": "function_call_output", "output": as_text(item.get("tools")).text}
    return item


def _counts(usage: object) -> list[int]:
    return [tokens(usage, key) for key in _COUNTS]


def _usage(counts: list[int]) -> Usage:
    return Usage(counts[0], counts[1], counts[2], counts[3])


def _written(usage: Usage | None) -> Json | None:
    if usage is None:
        return None
    cache = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    return {
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "input_tokens_details": cache,
    }
