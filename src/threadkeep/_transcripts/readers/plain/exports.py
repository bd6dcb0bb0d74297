"""Reads what `threadkeep export` wrote, whose details restore each message as it was stored."""

from threadkeep._parsing.json_text import Node
from threadkeep._providers.parts import from_base64
from threadkeep._providers.registry import format_named
from threadkeep._transcripts.building import checked_record
from threadkeep._transcripts.conversation import DETAILS, TimedMessage
from threadkeep._transcripts.readers.fields import first_of, read_moment


def read_export(messages: Node, details: Node) -> list[TimedMessage]:
    if type(details.value) is not list or len(details.value) != len(messages.value):
        raise details.error("must have one item for each message. Remove it to go on.")
    return list(map(_read_exported, messages.children(), details.children()))


def _read_exported(node: Node, details: Node) -> TimedMessage:
    try:
        for *steps, last in details.value.get("bytes", ()):
            holder = node.value
            for step in steps:
                holder = holder[step]
            holder[last] = from_base64(holder[last])
            if holder[last] is None:
                raise ValueError("not base64")
        named = details.value.get("format")
        format = format_named(named) if named else None
    except (LookupError, TypeError, ValueError, AttributeError):
        raise details.error(f"does not match its message. Remove '{DETAILS}' to go on.") from None
    record = checked_record(node, node.value, format)
    record.incomplete |= details.value.get("incomplete") is True
    record.by_framework |= details.value.get("by_framework") is True
    record.by_agent |= details.value.get("by_agent") is True
    time = first_of(details, ["at"])
    return TimedMessage(record, read_moment(time) if time else None, node=node)
