"""Reads a request's body, or a conversation shaped like one, and the reply of a logged call."""

from dataclasses import replace

from threadkeep._parsing.json_text import Node
from threadkeep._providers.base import Format
from threadkeep._providers.fields import describe, without
from threadkeep._transcripts.building import checked_record
from threadkeep._transcripts.conversation import DETAILS, Conversation, TimedMessage
from threadkeep._transcripts.readers.plain.exports import read_export
from threadkeep._transcripts.readers.plain.messages import read_message, read_turns
from threadkeep._transcripts.readers.plain.settings import to_conversation
from threadkeep._transcripts.readers.plain.shapes import (
    REQUEST_SETTINGS,
    asking_keys,
    is_envelope,
    is_message,
    is_response,
)
from threadkeep._transcripts.source import Source


def read_request(messages: Node, around: tuple[Node, ...], source: Source) -> Conversation:
    """Read the body `around[0]`, whose conversation is in its member `messages`."""
    body, kind = around[0], "messages"
    if type(messages.value) is str and messages.path[-1] == "input":
        said = {"role": "user", "content": messages.value}
        turns = [TimedMessage(checked_record(messages, said, None), node=messages)]
    elif type(messages.value) is not list:
        raise messages.error(f"is {describe(messages.value)}. It must be a list of messages.")
    elif DETAILS in body.value:
        turns, kind = read_export(messages, body.child(DETAILS)), "threadkeep export"
    else:
        turns, kind = read_turns(messages.children(), source)
    conversation = to_conversation(body, turns, around, source.format, kind)
    # The export of a fork repeats its parent's replies, at the same times.
    first = next((turn for turn in turns if turn.record.is_response), None)
    if DETAILS in body.value and first and first.at:
        conversation.first_reply = f"{first.record.value.get('id')} {first.at}"
    return conversation


def read_reply(
    call: Node, key: str, asked: Conversation, format: Format | None
) -> list[TimedMessage]:
    """Read the reply that a logged call holds under `key`. Anything else gives no messages."""
    node = call.child(key)
    value = node.value
    if type(value) is str:
        if not asked.turns or asked.turns[-1].record.message.role == "assistant":
            return []  # then it is a status, such as "ok"
        return [
            TimedMessage(
                checked_record(node, {"role": "assistant", "content": value}, None), node=node
            )
        ]
    if type(value) is dict and ("role" in value or is_response(value)):
        return [read_message(node, format)]
    if is_response({key: value}) and (type(value) is list or is_envelope(value)):
        request = (*asking_keys(call.value), *REQUEST_SETTINGS)
        turn = read_message(replace(call, value=without(call.value, *request)), format)
        return [turn] if turn.record.message.role == "assistant" else []
    if type(value) is list and is_message(value[0]):
        return [read_message(member, format) for member in node.children()]
    return []
