"""Reads OpenHands' events: actions and observations, and the typed events of its SDK."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.fields import text_at, without
from threadkeep._providers.parts import Call, Part, Text, Usage
from threadkeep._providers.registry import CHAT
from threadkeep._transcripts.building import Turn, as_text, call
from threadkeep._transcripts.conversation import Conversation, TimedMessage
from threadkeep._transcripts.readers.fields import chat_usage, fill_times, time_of, tokens
from threadkeep._transcripts.source import Source

NAME = "OpenHands"

_HOLDERS = ("history", "trajectory", "events", "items")
_NOT_SENT = ("null", "change_agent_state", "agent_state_changed", "recall", "condensation_request")
_COUNTS = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "cache_write_tokens")


def recognises(value: Json) -> bool:
    return _is_event(value) or _holder(value) is not None


def _is_event(value: Any) -> bool:
    if type(value) is not dict or value.get("source") not in ("user", "agent", "environment"):
        return False
    is_typed = str(value.get("kind")).endswith("Event")
    return is_typed or {"action", "args"} <= value.keys() or "observation" in value


def _holder(value: Json) -> str | None:
    for key in _HOLDERS:
        first = value[key][0] if type(value.get(key)) is list and value[key] else None
        if any(map(_is_event, first if type(first) is list else [first])):
            return key
    return None


def read(nodes: Iterable[Node], source: Source) -> Iterator[Conversation]:
    """Read one run's events, or an evaluation's output, which has a run on each line."""
    rest = iter(nodes)
    for node in rest:
        if _is_event(node.value):
            yield _run(node, chain([node], rest), source)
        elif key := _holder(node.value):
            held = node.child(key).children()  # the first versions paired their events
            events = (
                e for one in held for e in (one.children() if type(one.value) is list else [one])
            )
            conversation = _run(node, events, source)
            conversation.title = text_at(node.value, "instance_id")
            yield conversation
        elif "instance_id" in node.value:
            source.skip("runs with no events")
        else:
            raise node.error("is neither an event nor a run of OpenHands, as those before it are.")


def _run(node: Node, events: Iterable[Node], source: Source) -> Conversation:
    run = _Run()
    for event in events:
        turn = Turn(source, event, time_of(event, "timestamp"))
        (run.add_typed if "kind" in event.value else run.add)(turn, event.value)
    turns: list[TimedMessage] = []
    for one in run.made:
        turns += (
            one.turn.reply(one.parts, one.model, one.usage) if isinstance(one, _Reply) else [one]
        )
    fill_times(turns)
    return Conversation(node, turns, CHAT)


@dataclass(slots=True)
class _Reply:
    turn: Turn
    parts: list[Part] = field(default_factory=list)
    model: str | None = None
    usage: Usage | None = None


class _Run:
    def __init__(self) -> None:
        self.made: list[TimedMessage | _Reply] = []
        self._replies: dict[str, _Reply] = {}  # each of a reply's calls is an event
        self._waiting: list[str] = []
        self._spent = [0] * len(_COUNTS)
        self._model: str | None = None

    def add(self, turn: Turn, event: Json) -> None:
        kind, args = event.get("action") or event["observation"], event.get("args") or {}
        tool = event.get("tool_call_metadata") or {}
        if "action" not in event and (tool or kind not in _NOT_SENT):
            id = tool.get("tool_call_id") or f"call_{event.get('cause')}"
            if not tool and event.get("cause") is None and self._waiting:
                id = self._waiting[-1]
            # The suffix tells the exit code, or that the command is still running.
            suffix = text_at((event.get("extras") or {}).get("metadata"), "suffix") or ""
            output = Text(as_text(event.get("content")).text + suffix)
            self._observe(turn, id, [output], kind == "error")
        elif kind == "system":
            self.made += turn.said("system", [Text(args["content"])])
        elif kind in _NOT_SENT and not tool:
            turn.source.skip(f"{kind!r} events")
        elif kind == "condensation":
            self.made += turn.said("user", [as_text(args.get("summary"))], by_program=True)
        elif kind == "message" and event["source"] != "agent":
            urls = args.get("image_urls") or args.get("images_urls") or ()
            parts: list[Part] = [
                Text(args["content"]),
                *(turn.file(None, "image/png", u) for u in urls),
            ]
            self.made += turn.said("user", parts, by_program=event["source"] != "user")
        elif event["source"] != "agent":  # such as a command in the terminal beside the chat
            self.made += turn.said("user", [as_text(event.get("message"))], by_program=True)
        else:
            self._act(turn, event, tool)

    def _act(self, turn: Turn, event: Json, tool: Json) -> None:
        kind, args, response = event["action"], event["args"], tool.get("model_response") or {}
        message = response["choices"][0]["message"] if response.get("choices") else {}
        text = message.get("content") or args.get("content" if kind == "message" else "thought")
        reply = self._reply(turn, response.get("id"), [as_text(text)])
        metrics = (event.get("llm_metrics") or {}).get("accumulated_token_usage")
        self._model = reply.model = (
            response.get("model") or text_at(metrics, "model") or self._model
        )
        usage = self._newly_spent(metrics)
        reply.usage = reply.usage or chat_usage(response.get("usage")) or usage
        if kind != "message":
            id = tool.get("tool_call_id") or f"call_{event.get('id')}"
            made = (one["function"] for one in message.get("tool_calls") or () if one["id"] == id)
            name = tool.get("function_name") or kind
            function = next(made, {"name": name, "arguments": without(args, "thought")})
            self._call(reply, call(id, function["name"], function["arguments"]))
            if kind == "finish":  # nothing answers it, and it is not left hanging
                self._observe(turn, id, [], False)

    def _newly_spent(self, metrics: Json | None) -> Usage | None:
        """A reply with no call has no response beside it, but the run's total has grown."""
        if not metrics:
            return None
        before, self._spent = self._spent, [tokens(metrics, key) for key in _COUNTS]
        grown = [max(now - then, 0) for now, then in zip(self._spent, before, strict=True)]
        return Usage(grown[0], grown[1], grown[2], grown[3]) if any(grown) else None

    def add_typed(self, turn: Turn, event: Json) -> None:
        kind = event["kind"]
        if kind == "SystemPromptEvent":
            self.made += turn.said("system", _parts(turn, [event["system_prompt"]]))
        elif kind == "MessageEvent":
            parts = _parts(turn, event["llm_message"]["content"])
            if event["source"] == "agent":
                self._reply(turn, event.get("llm_response_id"), parts)
            else:
                by_program = event["source"] != "user" or bool(event.get("sender"))
                self.made += turn.said("user", parts, by_program=by_program)
            if added := event.get("extended_content"):
                self.made += turn.said("user", _parts(turn, added), by_program=True)
        elif kind == "ActionEvent":
            reply = self._reply(
                turn, event.get("llm_response_id"), _parts(turn, event.get("thought"))
            )
            made = event.get("tool_call") or {}
            arguments = (made.get("function") or made).get("arguments", event.get("action"))
            self._call(reply, call(event["tool_call_id"], event["tool_name"], arguments))
        elif kind in ("ObservationEvent", "AgentErrorEvent", "UserRejectObservation"):
            seen = event.get("observation") or {}
            output = seen.get("content") or seen.get("output") or event.get("error")
            output = output or event.get("rejection_reason") or ("content" not in seen and seen)
            failed = kind != "ObservationEvent" or seen.get("is_error") is True
            self._observe(turn, event.get("tool_call_id"), _parts(turn, output), failed)
        elif kind == "Condensation":
            self.made += turn.said("user", [as_text(event.get("summary"))], by_program=True)
        else:
            turn.source.skip(f"{kind!r} events")

    def _reply(self, turn: Turn, id: str | None, parts: list[Part]) -> _Reply:
        if not id or id not in self._replies:
            self._replies[id or ""] = _Reply(turn, parts)
            self.made.append(self._replies[id or ""])
        return self._replies[id or ""]

    def _call(self, reply: _Reply, made: Call) -> None:
        reply.parts.append(made)
        self._waiting.append(made.id)

    def _observe(self, turn: Turn, id: str | None, parts: list[Part], failed: bool) -> None:
        if id in self._waiting:
            self._waiting.remove(id)
            self.made += turn.result(id, parts, failed=failed)
        else:
            self.made += turn.said("user", parts, by_program=True)


def _parts(turn: Turn, content: Any) -> list[Part]:
    if not isinstance(content, list):
        return [as_text(content or None)]
    parts: list[Part] = []
    for block in content:
        urls = block.get("image_urls")
        parts += [turn.file(None, "image/png", u) for u in urls] if urls else [Text(block["text"])]
    return parts
