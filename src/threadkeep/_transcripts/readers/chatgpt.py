"""Reads ChatGPT's export, where a conversation is a tree of messages under `mapping`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.fields import text_at
from threadkeep._providers.parts import Part, Text, join_text
from threadkeep._providers.registry import PLAIN
from threadkeep._transcripts.building import REASONING, Step, Turn, call, document, lines_of
from threadkeep._transcripts.conversation import Conversation, TimedMessage
from threadkeep._transcripts.readers.fields import first_of, read_name, role_of, time_of
from threadkeep._transcripts.source import Source

NAME = "ChatGPT"

_TEXT_KEYS = ("title", "url", "text", "result", "summary", "content", "model_set_context")


def recognises(value: Json) -> bool:
    nodes = value.get("mapping")
    return type(nodes) is dict and any(type(n) is dict and "message" in n for n in nodes.values())


def read(nodes: Iterable[Node], source: Source) -> Iterator[Conversation]:
    return (_conversation(node, source) for node in nodes)


def _conversation(node: Node, source: Source) -> Conversation:
    mapping, children = node.child("mapping"), defaultdict(list)
    for key, entry in mapping.value.items():
        children[entry.get("parent") if entry.get("parent") in mapping.value else None].append(key)
    steps: dict[str, Step] = {}
    waiting = [(key, Step(None), time_of(node, "create_time")) for key in reversed(children[None])]
    while waiting:
        key, step, at = waiting.pop()
        steps[key] = step
        if mapping.value[key].get("message"):
            message = mapping.child(key).child("message")
            at = time_of(message, "create_time") or at
            step.turns = _message(Turn(source, message, at), key, _open_call(step))
        waiting += [(child, Step(step), at) for child in reversed(children[key])]
    if len(steps) < len(mapping.value):
        raise mapping.error("has messages that are their own ancestors. Export it again.")
    turns, *branches = lines_of(list(steps.values()), steps.get(node.value.get("current_node")))
    id = read_name(first_of(node, ["conversation_id", "id"]))
    return Conversation(
        node,
        turns,
        PLAIN,
        id,
        title=text_at(node.value, "title"),
        archived=node.value.get("is_archived") is True,
        branches=branches,
        may_branch=bool(id),
    )


def _open_call(step: Step) -> str | None:
    """The id of the call that the message before this one made."""
    before = step.parent
    while before and not before.turns:
        before = before.parent
    calls = before.turns[-1].record.message.calls if before else []
    return calls[0].id if calls else None


def _message(turn: Turn, key: str, open_call: str | None) -> list[TimedMessage]:
    message = turn.node.value
    role = role_of(turn.node.child("author"), "user", "assistant", "system", "developer", "tool")
    content, facts = message["content"] or {}, message.get("metadata") or {}
    kind = content.get("content_type")
    if kind in ("thoughts", "reasoning_recap"):
        turn.source.skip(REASONING)
        return []
    if kind == "user_editable_context":  # custom instructions
        texts = (content.get(key) for key in ("user_profile", "user_instructions"))
        return turn.said("system", [Text("\n\n".join(filter(None, texts)))])
    parts = _parts(turn, content, facts)
    if role == "tool" and open_call:
        return turn.result(open_call, parts, failed=kind == "system_error")
    if role == "assistant" and (tool := message.get("recipient") or "all") != "all":
        return turn.reply([call(f"call_{key.replace('-', '')[-32:]}", tool, join_text(parts))])
    if role == "assistant" and kind != "model_editable_context":
        return turn.reply(parts)
    if role in ("system", "developer"):
        return turn.said("system", parts)
    is_hidden = facts.get("is_visually_hidden_from_conversation")
    is_typed = role == "user" and kind in ("text", "multimodal_text", None) and not is_hidden
    return turn.said("user", parts, by_program=not is_typed)


def _parts(turn: Turn, content: Json, facts: Json) -> list[Part]:
    listed = {file.get("id"): file for file in facts.get("attachments") or ()}

    def attached(pointer: str) -> Part:
        id = pointer.rpartition("://")[2]
        file = listed.pop(id, {})
        mime = file.get("mime_type") or file.get("mimeType")
        return turn.file(file.get("name"), mime, turn.source.attachment(id))

    parts: list[Part] = []
    given: Any = content.get("parts")
    if given is None:
        given = ["\n".join(filter(None, (text_at(content, key) for key in _TEXT_KEYS)))]
        given += [part.get("text") for part in content.get("context_parts") or ()]
    for part in filter(None, given):
        if isinstance(part, str) or "text" in part:  # such as the transcript of speech
            parts.append(Text(part if isinstance(part, str) else part["text"] or ""))
        elif "asset_pointer" in part and "audio" not in part.get("content_type", ""):
            parts.append(attached(part["asset_pointer"]))
        else:
            turn.source.skip(f"{part.get('content_type')!r} parts")
    parts += [attached(id or "") for id in list(listed)]
    outputs = (facts.get("aggregate_result") or {}).get("messages") or ()
    parts += [attached(output["image_url"]) for output in outputs if output.get("image_url")]
    if quoted := text_at(facts, "targeted_reply"):
        parts.insert(0, document("Quoted from the reply", quoted))
    return parts
