"""Reads the trajectories of SWE-agent and mini-swe-agent.

A model without function calling wrote each command in its text, and got the output as a user's
message. Those become calls of `bash` and their results.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.fields import text_at
from threadkeep._providers.parts import Call, Part, Text, Usage
from threadkeep._providers.registry import CHAT
from threadkeep._transcripts.building import Turn, as_text, call, parsed_or_text
from threadkeep._transcripts.conversation import Conversation, OtherCall, TimedMessage
from threadkeep._transcripts.readers.fields import chat_usage, fill_times, role_of, time_of, tokens
from threadkeep._transcripts.source import Source

NAME = "SWE-agent"

_COMMAND = re.compile(r"```(?:bash|mswea_bash_command)\s*\n(.*?)\n```", re.S)


def recognises(value: Json) -> bool:
    if type(value.get("trajectory")) is list and type(value.get("history")) is list:
        return True
    history = value.get("history")
    is_demonstration = type(history) is list and any(text_at(one, "agent") for one in history[:1])
    is_demonstration = is_demonstration and any(text_at(one, "action") for one in value["history"])
    return is_demonstration or str(value.get("trajectory_format")).startswith("mini-swe-agent")


def read(nodes: Iterable[Node], source: Source) -> Iterator[Conversation]:
    return (_run(node, source) for node in nodes)


def _run(node: Node, source: Source) -> Conversation:
    run = node.value
    turns: list[TimedMessage] = []
    waiting: list[str] = []
    has_task = False
    for index, entry in enumerate(
        node.child("history" if "history" in run else "messages").children()
    ):
        message, role = entry.value, role_of(entry, "user", "assistant", "system", "tool", "exit")
        turn = Turn(source, entry, time_of(entry, "timestamp"))
        extra = message.get("extra") or {}
        turn.at = turn.at or (time_of(entry.child("extra"), "timestamp") if extra else None)
        parts = _parts(turn, message.get("content"))
        if role == "assistant":
            calls = _calls(message, index, "messages" in run)
            if calls and not message.get("tool_calls") and "thought" in message:
                parts = [Text(message["thought"] or "")]
            response, waiting = extra.get("response") or {}, [one.id for one in calls]
            usage = chat_usage(response.get("usage"))
            turns += turn.reply([*parts, *calls], response.get("model"), usage)
        elif role == "system":
            turns += turn.said("system", parts)
        elif role == "user" and not has_task and not message.get("is_demo"):
            turns, waiting, has_task = turns + turn.said("user", parts), [], True
        elif waiting and role in ("user", "tool"):
            named = message.get("tool_call_ids") or [message.get("tool_call_id")]
            id = waiting.pop(waiting.index(named[0]) if named[0] in waiting else 0)
            turns += turn.result(id, parts)
        else:
            turns += turn.said("user", parts, by_program=True)
    # The history ends before the last command's output.
    if len(waiting) == 1 and (steps := run.get("trajectory")) and "observation" in steps[-1]:
        turns += Turn(source, node).result(waiting[0], [as_text(steps[-1]["observation"])])
    fill_times(turns)
    is_counted = any(turn.record.is_response for turn in turns)
    return Conversation(node, turns, CHAT, other_calls=[] if is_counted else _total(run))


def _parts(turn: Turn, content: Any) -> list[Part]:
    if not isinstance(content, list):
        return [as_text(content)]
    return [
        turn.file(None, None, block["image_url"]["url"])
        if block["type"] == "image_url"
        else Text(block["text"])
        for block in content
    ]


def _calls(message: Json, index: int, is_mini: bool) -> list[Call]:
    if made := message.get("tool_calls"):
        return [call(c["id"], c["function"]["name"], c["function"]["arguments"]) for c in made]
    commands = _COMMAND.findall(text_at(message, "content") or "") if is_mini else []
    command = commands[0] if len(commands) == 1 else text_at(message, "action")
    return [call(f"call_{index}", "bash", {"command": command})] if command else []


def _total(run: Json) -> list[OtherCall]:
    """SWE-agent keeps only the sum of a run's usage."""
    stats = (run.get("info") or {}).get("model_stats") or {}
    sent, received = tokens(stats, "tokens_sent"), tokens(stats, "tokens_received")
    config = run.get("replay_config")
    config = parsed_or_text(config) if isinstance(config, str) else config
    agent = config.get("agent") or {} if isinstance(config, dict) else {}
    usage = Usage(sent, received, billed=float(stats.get("instance_cost") or 0) or None)
    return [OtherCall(text_at(agent.get("model"), "name") or "", usage)] if sent or received else []
