"""Sends JSON tool results in fewer tokens: minified, and with arrays of objects as tables.

Every value, its spelling if it is a number, and the order of keys can be read back from what is
sent. A model edits a file by exact match, so whatever may be a file's text is left as it is.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from json.encoder import encode_basestring
from typing import Any

from threadkeep._context.render.repair import Piece
from threadkeep._providers.parts import Call, Message, Part, Result, Text

_COLUMNS, _ROWS = "$columns", "$rows"
_MOST_COLUMNS = 12  # in a wider row, a reader loses count of the cells
_LEAST_SAVED = 16  # characters, for a result and for each table in it
_DEEPEST = 32

# In a tool's name or the name of an argument, these speak of a file, or of a way to print one.
_FILE_WORD = re.compile(
    r"\w*(?<!pro)(file|path)(name)?s?|dir|directory|folder|fs|blob|ur[il]s?|repo|repository|git\w*"
    r"|read|cat|head|tail|open|view|show|load|print|dump|download|curl|wget|grep|sed|jq|raw"
    r"|edit|editor|patch|diff|replace|write|contents?|src|doc|document|resource|artifact|notebook"
    r"|(ba|z|s|pw)?sh|\w*shell|terminal|console|exec|execute|run|eval|repl|commands?|cmd|argv"
    r"|script|i?python|interpreter|sandbox|computer"
    r"|config\w*|settings|manifest|template|schema|fixture"
)
_QUERIES = frozenset(("list", "search", "find", "query"))
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# In the value of an argument: a path, a file's name, or a word for a kind of file.
_NAMES_FILE = re.compile(
    r"[^\W\d][/\\]|[/\\][^\W\d]|(?<![\w.])\.[a-z]|\.(\w*json\w?|ipynb|lock|map|har|txt|cfg|conf)\b"
    r"|\b(cat|file|config\w*|settings|manifest)\b",
    re.IGNORECASE,
)
_KEYS_OF_FILES = frozenset(
    ("$schema", "dependencies", "devDependencies", "scripts", "compilerOptions", "nbformat")
)
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_LAID_OUT_BY_HAND = re.compile(r",[^\n]|\n *+\n|[\t\r]| \n")


class _Number(str):
    """A number as it was spelled, so that none is rounded and 1.0 stays apart from 1."""


def with_compact_results(pieces: list[Piece], calls: dict[str, Call]) -> list[Piece]:
    """The pieces with their JSON results compacted, but for any whose call is not known.

    `calls` are the earlier ones by their ids. Those among the pieces are added to it.
    """
    sent = []
    for piece in pieces:
        message = piece.message
        if message.role == "assistant":
            for call in message.calls:
                calls[call.id] = call
        elif results := message.results:
            asked = [calls.get(result.id) for result in results]
            known = vars(message).get("_compact")
            if known is None or known[0] != asked:
                known = vars(message)["_compact"] = asked, _compact_message(message, calls)
            if known[1]:
                piece = Piece(piece.seq, known[1])
        sent.append(piece)
    return sent


def _compact_message(message: Message, calls: dict[str, Call]) -> Message | None:
    parts: list[Part] = [
        compact_result(part, calls.get(part.id)) if isinstance(part, Result) else part
        for part in message.parts
    ]
    return None if parts == list(message.parts) else message.having(parts)


def compact_result(result: Result, call: Call | None) -> Result:
    """The result as it is sent. It keeps that form, so that its text is parsed only once."""
    if call is None or result.is_error or len(result.parts) != 1:
        return result
    part = result.parts[0]
    # A block that holds JSON as an object is the provider's to spell.
    if not isinstance(part, Text) or (part.raw and "text" not in part.raw):
        return result
    if not part.text.startswith(("{", "[")) or _may_return_file(call):
        return result
    # Indented JSON is how files are kept, so only the answer to a query is taken for data.
    if "\n" in part.text and _QUERIES.isdisjoint(map(str.lower, _WORD.findall(call.name))):
        return result
    if "_compact" not in vars(result):
        text = compact(part.text)
        vars(result)["_compact"] = text and replace(result, parts=[replace(part, text=text)])
    return vars(result)["_compact"] or result


def _may_return_file(call: Call) -> bool:
    texts = [(call.name, True), *_texts_in(call.input)]
    return any(
        any(_FILE_WORD.fullmatch(word.lower()) for word in _WORD.findall(text))
        if is_name
        else _NAMES_FILE.search(text)
        for text, is_name in texts
    )


def _texts_in(value: Any) -> Iterator[tuple[str, bool]]:
    """Each key and string, with whether it is a key."""
    if isinstance(value, str):
        yield value, False
    elif isinstance(value, dict):
        yield from ((key, True) for key in value)
        yield from _texts_in(list(value.values()))
    elif isinstance(value, list):
        for member in value:
            yield from _texts_in(member)


def compact(text: str) -> str | None:
    """The compact form of a JSON text, or None if it is not JSON, may be a file or gains little."""
    if not text.endswith(("}", "]")):  # a file ends with a line break
        return None
    try:
        text.encode()
        value = json.loads(
            text,
            object_pairs_hook=_object,
            parse_int=_Number,
            parse_float=_Number,
            parse_constant=_Number,
        )
        short = _written(value, 0)
    except (ValueError, RecursionError):
        return None
    if isinstance(value, dict) and not _KEYS_OF_FILES.isdisjoint(value):
        return None
    if "\n" in text and _LAID_OUT_BY_HAND.search(_STRING.sub('""', text)):
        return None
    return short if len(text) - len(short) >= _LEAST_SAVED else None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs) or _COLUMNS in members:
        raise ValueError("it repeats a key, or could be taken for a table")
    return members


def _written(value: Any, depth: int) -> str:
    if depth > _DEEPEST:
        raise ValueError("it is nested too deep")
    if isinstance(value, str):
        return value if isinstance(value, _Number) else _quoted(value)
    if isinstance(value, dict):
        members = (f"{_quoted(key)}:{_written(one, depth + 1)}" for key, one in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return _table(value, depth) or f"[{','.join(_written(one, depth + 1) for one in value)}]"
    return "null" if value is None else "true" if value else "false"


def _table(rows: list[Any], depth: int) -> str | None:
    """Objects with the same keys in the same order, as a header and a line for each."""
    if not rows or not all(isinstance(row, dict) for row in rows):
        return None
    keys = list(rows[0])
    if not 1 < len(keys) <= _MOST_COLUMNS or any(list(row) != keys for row in rows):
        return None
    header = ",".join(map(_quoted, keys))
    opening = f'{{"{_COLUMNS}":[{header}],"{_ROWS}":[\n'
    if len(header) * len(rows) - len(opening) < _LEAST_SAVED:
        return None
    lines = (",".join(_written(cell, depth + 2) for cell in row.values()) for row in rows)
    return opening + ",\n".join(f"[{line}]" for line in lines) + "]}"


def _quoted(text: str) -> str:
    """Letters of any script are written out, and what cannot be seen stays an escape."""
    quoted = encode_basestring(text)
    if quoted.isprintable():
        return quoted
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in quoted)
