"""Reads claude.ai's export, where one message of the assistant holds its calls and results."""

from collections.abc import Iterable, Iterator

from threadkeep._parsing.json_text import Node
from threadkeep._plain import Json
from threadkeep._providers.fields import text_at
from threadkeep._providers.parts import Call, Part, Text
from threadkeep._providers.registry import ANTHROPIC
from threadkeep._transcripts.building import (
    REASONING,
    Step,
    Turn,
    as_text,
    call,
    document,
    lines_of,
)
from threadkeep._transcripts.conversation import Conversation, TimedMessage
from threadkeep._transcripts.readers.fields import first_of, read_name, time_of
from threadkeep._transcripts.source import Source

NAME = "claude.ai"

_NO_PARENT = "00000000-0000-4000-8000-000000000000"


def recognises(value: Json) -> bool:
    messages = value.get("chat_messages")
    if type(messages) is not list:
        return False
    return "uuid" in value if not messages else bool(text_at(messages[0], "sender"))


def read(nodes: Iterable[Node], source: Source) -> Iterator[Conversation]:
    return (_conversation(node, source) for node in nodes)


def _conversation(node: Node, source: Source) -> Conversation:
    messages = node.child("chat_messages").children()
    steps: dict[str | int, Step] = {}
    last = None
    for index, message in enumerate(messages):
        # Older exports name no parents, and are read as one line.
        named = message.value.get("parent_message_uuid")
        parent = None if named == _NO_PARENT else steps.get(named, last)
        turn = Turn(source, message, time_of(message, "created_at") or time_of(node, "created_at"))
        last = steps[message.value.get("uuid") or index] = Step(parent, _message(turn, index))
    current = steps.get(node.value.get("current_leaf_message_uuid"))
    turns, *branches = lines_of(list(steps.values()), current)
    id, title = read_name(first_of(node, ["uuid"])), text_at(node.value, "name")
    return Conversation(
        node, turns, ANTHROPIC, id, title=title, branches=branches, may_branch=bool(id)
    )


def _message(turn: Turn, index: int) -> list[TimedMessage]:
    message = turn.node.value
    blocks = message.get("content") or [{"type": "text", "text": message.get("text")}]
    if (sender := message["sender"]) == "assistant":
        return _reply(turn, blocks, index)
    if sender not in ("human", "user"):
        raise turn.node.child("sender").error("must be 'human' or 'assistant'.")
    texts = [one for one in message.get("attachments") or () if one.get("extracted_content")]
    files: list[Part] = [document(one.get("file_name"), one["extracted_content"]) for one in texts]
    listed = (one for key in ("attachments", "files", "files_v2") for one in message.get(key) or ())
    names = dict.fromkeys(one.get("file_name") for one in listed)
    kept = {one.get("file_name") for one in texts}
    files += [turn.file(name, None, None) for name in names if name not in kept]
    return turn.said("user", [*files, *(part for block in blocks for part in _text(turn, block))])


def _reply(turn: Turn, blocks: list[Json], index: int) -> list[TimedMessage]:
    turns: list[TimedMessage] = []
    parts: list[Part] = []
    waiting: list[Call] = []
    for number, block in enumerate(blocks):
        if block["type"] == "tool_use":
            id = block.get("id") or f"call_{index}_{number}"
            waiting.append(call(id, block["name"], block.get("input")))
            parts.append(waiting[-1])
        elif block["type"] == "tool_result":
            turns, parts = turns + (turn.reply(parts) if parts else []), []
            given = block.get("content")
            output = [_output(one) for one in (given if type(given) is list else [given])]
            # Older exports give calls no ids.
            named = [one for one in waiting if one.id == block.get("tool_use_id")]
            if (
                made := named
                or [one for one in waiting if one.name == block.get("name")]
                or waiting
            ):
                turns += turn.result(made[-1].id, output, failed=block.get("is_error") is True)
                waiting.remove(made[-1])
            else:
                turns += turn.said("user", output, by_program=True)
        else:
            parts += _text(turn, block)
    return turns + (turn.reply(parts) if parts else [])


def _text(turn: Turn, block: Json) -> list[Part]:
    if block["type"] in ("text", "voice_note"):
        return [Text(block.get("text") or "")]
    if words := text_at(block, "text"):  # a new type, which may not be the user's own words
        return [document(block["type"], words)]
    turn.source.skip(REASONING if block["type"] == "thinking" else f"{block['type']!r} blocks")
    return []


def _output(block: object) -> Text:
    """Spell a block of a result. A page that a search found has a title and an address."""
    texts = list(filter(None, (text_at(block, key) for key in ("title", "url", "text"))))
    return Text("\n".join(texts)) if texts or text_at(block, "type") == "text" else as_text(block)
