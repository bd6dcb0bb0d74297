"""The exported tables and their columns. docs/tables.md says what each column holds."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, Final, Literal, NamedTuple

import msgspec

Type = Literal["text", "integer", "real", "boolean", "time"]
"""A time is given as microseconds."""

LAYOUT: Final = 1
"""Raise it with any change to the columns."""

TABLES: Final[Mapping[str, Mapping[str, Type]]] = {
    "sessions": {
        "session_id": "text",
        "user_id": "text",
        "app": "text",
        "title": "text",
        "metadata": "text",
        "created_at": "time",
        "updated_at": "time",
        "parent_id": "text",
        "forked_at": "integer",
        "archived": "boolean",
        "private": "boolean",
        "subagent": "boolean",
    },
    "messages": {
        "session_id": "text",
        "seq": "integer",
        "user_id": "text",
        "app": "text",
        "created_at": "time",
        "role": "text",
        "speaker": "text",
        "text": "text",
        "attachments": "integer",
        "model": "text",
        "stop": "text",
        "incomplete": "boolean",
    },
    "tool_calls": {
        "session_id": "text",
        "seq": "integer",
        "user_id": "text",
        "app": "text",
        "created_at": "time",
        "position": "integer",
        "call_id": "text",
        "name": "text",
        "arguments": "text",
        "result_seq": "integer",
        "answered_at": "time",
        "result": "text",
        "is_error": "boolean",
    },
    "model_calls": {
        "id": "text",
        "session_id": "text",
        "seq": "integer",
        "user_id": "text",
        "app": "text",
        "created_at": "time",
        "purpose": "text",
        "model": "text",
        "input_tokens": "integer",
        "output_tokens": "integer",
        "cache_read_tokens": "integer",
        "cache_write_tokens": "integer",
        "cost": "real",
        "savings": "real",
    },
    "memories": {
        "id": "text",
        "user_id": "text",
        "app": "text",
        "scope": "text",
        "kind": "text",
        "state": "text",
        "text": "text",
        "about": "text",
        "topic": "text",
        "trust": "text",
        "confidence": "real",
        "valid_from": "time",
        "valid_until": "time",
        "expires_at": "time",
        "updated_at": "time",
        "replaced_by": "text",
        "session_id": "text",
        "seq": "integer",
    },
}

# PostgreSQL's text cannot hold a NUL, and UTF-8 cannot hold half of an emoji.
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
_LARGEST = 2**63 - 1


class Row(NamedTuple):
    """A row to write. Its source and the hash of its values are how a later run knows it."""

    source: str
    hash: int
    values: tuple[Any, ...]

    @classmethod
    def of(cls, table: str, source: str, fields: Mapping[str, object]) -> "Row":
        values = tuple(_writable(fields.get(column)) for column in TABLES[table])
        digest = hashlib.sha256(msgspec.msgpack.encode([source, values])).digest()
        return cls(source, int.from_bytes(digest[:8], signed=True), values)

    @property
    def size(self) -> int:
        """Roughly the bytes of memory that it takes."""
        return 500 + sum(len(value) for value in self.values if isinstance(value, str))


def _writable(value: object) -> object:
    if isinstance(value, str):
        return _UNWRITABLE.sub("\ufffd", value)
    return min(value, _LARGEST) if type(value) is int else value
