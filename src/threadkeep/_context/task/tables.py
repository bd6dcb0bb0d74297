"""Writes a JSON result with all its fields in few tokens: what repeats is said once."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from threadkeep._context.task.excerpts import compact

_STRING_CHARS = 200
_DEEPEST = 6
_ROW_LIMITS = (60, 20, 10, 5, 2)


def abridged(value: Any, chars: int, given: Mapping[str, Any]) -> str | None:
    """The value within `chars`, or None. Long lists lose their ends, and say how many they lost.

    A field that only repeats one of the arguments `given` is left out.
    """
    if isinstance(value, dict):
        value = {k: v for k, v in value.items() if not _is_echo(k, v, given)} or value
    return next((t for rows in _ROW_LIMITS if len(t := _written(value, rows, 0)) <= chars), None)


def whole_within(value: Any, chars: int) -> str | None:
    """The value with nothing left out, or None if that takes more than `chars`."""
    text = _written(value, chars, 0)
    return text if len(text) <= chars and "…" not in text else None


def _is_echo(key: str, value: Any, given: Mapping[str, Any]) -> bool:
    return key.lower().endswith("id") and key in given and given[key] == value


def _written(value: Any, rows: int, depth: int) -> str:
    if depth > _DEEPEST or not isinstance(value, dict | list):
        return compact(value, _STRING_CHARS, depth)
    if isinstance(value, dict):
        pairs = (
            f"{compact(key, 60)}: {_written(_without_id(member, key), rows, depth + 1)}"
            for key, member in value.items()
        )
        return "{" + ", ".join(pairs) + "}"
    shown, more = value[:rows], f" … {len(value) - rows} more" * (len(value) > rows)
    text = _table(shown, rows, depth) or ", ".join(_written(v, rows, depth + 1) for v in shown)
    return f"[{text}{more}]"


def _without_id(member: Any, key: str) -> Any:
    """A record that is filed under its id need not repeat it."""
    if isinstance(member, dict) and member.get("id") == key:
        return {name: value for name, value in member.items() if name != "id"}
    return member


def _table(members: list[Any], rows: int, depth: int) -> str | None:
    """Objects of one shape, or lists of them, as rows under one heading."""
    is_grouped = all(isinstance(member, list) and member for member in members)
    groups = [member[:rows] if is_grouped else [member] for member in members]
    records = [record for group in groups for record in group]
    if len(records) < 2 or not all(isinstance(record, dict) for record in records):
        return None
    keys = list(records[0])
    if any(list(r) != keys for r in records) or (is_grouped and groups != members):
        return None
    same = [key for key in keys if len({repr(record[key]) for record in records}) == 1]
    if not (columns := [key for key in keys if key not in same]):
        return None
    inner = {key: names for key in columns if (names := _shared_keys([r[key] for r in records]))}

    def cell(value: Any) -> str:
        return _written(value, rows, depth + 1)

    def row(record: dict[str, Any]) -> str:
        return ", ".join(
            f"({', '.join(map(cell, record[key].values()))})" if key in inner else cell(record[key])
            for key in columns
        )

    texts = {row(record): cell(record[columns[0]]) for record in records}
    starts, seen = Counter(texts.values()), set[str]()

    def once(record: dict[str, Any]) -> str:
        """A row that recurs goes by its first cell, if no other row starts with that."""
        is_known = (text := row(record)) in seen and starts[texts[text]] == 1
        seen.add(text)
        return min(text, f"{texts[text]} as above", key=len) if is_known else text

    heads = (
        cell(key) + (f" ({', '.join(map(cell, inner[key]))})" if key in inner else "")
        for key in columns
    )
    common = ", ".join(f"{cell(key)}: {cell(records[0][key])}" for key in same)
    body = " | ".join(" + ".join(map(once, group)) for group in groups)
    return f"all with {common}; " * bool(same) + f"({', '.join(heads)}): {body}"


def _shared_keys(values: list[Any]) -> list[str]:
    is_uniform = all(isinstance(one, dict) and list(one) == list(values[0]) for one in values)
    return list(values[0]) if is_uniform else []
