"""Completes a conversation from what stands round its messages: a system prompt, tools, ids."""

from typing import Any

from threadkeep._errors import InputError
from threadkeep._messages.convert import convert_tools
from threadkeep._parsing.json_text import Node
from threadkeep._plain import plain
from threadkeep._providers.base import Format
from threadkeep._providers.fields import text_at
from threadkeep._providers.registry import FORMATS, PLAIN
from threadkeep._transcripts.building import checked_record, parsed_or_text
from threadkeep._transcripts.conversation import UNFINISHED, Conversation, TimedMessage, main_format
from threadkeep._transcripts.readers.fields import (
    ID_KEYS,
    USER_KEYS,
    fill_times,
    first_of,
    is_true,
    read_moment,
    read_name,
)

# Beside a whole conversation, "time" and the like are as often how long it took.
_STARTED_KEYS = ("created_at", "createdAt", "created", "timestamp", "date")


def to_conversation(
    node: Node,
    turns: list[TimedMessage],
    around: tuple[Node, ...],
    format: Format | None,
    kind: str,
) -> Conversation:
    """Complete a conversation from the objects `around` its messages, the nearest first."""

    def member(*keys: str) -> Node | None:
        return next(filter(None, (first_of(holder, keys) for holder in around)), None)

    if (system := member("system", "instructions", "system_prompt")) and system.value:
        record = checked_record(system, {"role": "system", "content": system.value}, None)
        if not turns or turns[0].record.value != record.value:
            turns.insert(0, TimedMessage(record, node=system))
    elif texts := _wrapped_system(around):
        record = checked_record(node, {"role": "system", "content": "\n\n".join(texts)}, None)
        turns.insert(0, TimedMessage(record, node=node))
    if not any(turn.at for turn in turns) and turns and (time := member(*_STARTED_KEYS)):
        turns[0].at = read_moment(time)
    fill_times(turns)

    detected, format = format is None, format or main_format(turn.record.format for turn in turns)
    if detected and format is PLAIN:
        # Plain text alone does not tell the format, but a request's own keys do.
        format = next((f for f in FORMATS if f.telling_key and member(f.telling_key)), PLAIN)
    config = member("config")
    tools = member("tools", "toolConfig") or (first_of(config, ["tools"]) if config else None)
    user, model = member(*USER_KEYS), member("model", "modelId")
    return Conversation(
        node,
        turns,
        format,
        read_name(member(*ID_KEYS)),
        read_name(user) or None,
        _tools(tools, format),
        model.value if model and type(model.value) is str else None,
        app=read_name(member("app")) or None,
        private=is_true(member("private")),
        has_unfinished_calls=is_true(member(UNFINISHED)),
        kind=kind,
        title=text_at(around[0].value, "title") if around else None,
        archived=bool(around) and around[0].value.get("archived") is True,
    )


def _wrapped_system(around: tuple[Node, ...]) -> list[str]:
    """The system prompt of a request whose format keeps it under a key of its own."""
    for body in (holder.value for holder in around if type(holder.value) is dict):
        for format in FORMATS:
            is_own = format.messages_key == format.telling_key and format.telling_key in body
            if is_own and (texts := format.system_texts(body)):
                return texts
    return []


def _tools(node: Node | None, format: Format) -> Any:
    if node is None:
        return None
    try:
        return convert_tools(plain(_listed_tools(node.value), "tools"), format)
    except InputError as error:
        raise InputError(f"{node.where()}: {error}") from None


def _listed_tools(tools: Any) -> Any:
    """Training sets hold the list as JSON text, and its functions bare."""
    if not isinstance(tools, str) or not isinstance(listed := parsed_or_text(tools), list):
        return tools
    is_bare = all(type(tool) is dict and "name" in tool and "parameters" in tool for tool in listed)
    return [{"type": "function", "function": tool} for tool in listed] if is_bare else listed
