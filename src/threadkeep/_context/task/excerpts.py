"""Shortens words, arguments and results for the record. Nothing is reworded."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from threadkeep._context.identifiers import in_text, may_hold_one
from threadkeep._context.wording import quoted
from threadkeep._providers.parts import to_json

Value = tuple[str, str]
"""A field's name, or "", and the identifier that stood under it."""

USER_CHARS = (200, 600, 1200, 2400, 8000)
"""The lengths at which a user's turn can be shown."""

_RULE = re.compile(
    r"\b(?:never|always|must|only|at most|at least|no (?:more|later|earlier) than|make sure"
    r"|avoid|under no circumstances)\b|(?<!\bI )\b(?:do|should)(?: not|n['’]t)\b"
    r"|절대|반드시|항상|꼭|지 ?마|말아|말고|말 것|안 ?[돼됩]|금지",
    re.IGNORECASE,
)
_STANDING_RULE = re.compile(
    r"(?:^|[.!?,:;]\s+|\b(?:and|but|please|you(?: must| should)?)\s+)"
    r"(?:never|always|do not|don['’]t|must not)\b(?! (?:mind|worry|know|have))|\bfrom now on\b"
    r"|절대|항상|앞으로|지 ?마|말 것|금지",
    re.IGNORECASE | re.MULTILINE,
)
_SENTENCE_END = re.compile(r"(?<=[.!?。])\s+|\n+")
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_NUMBERED_LINE = re.compile(r"^ *\d+(?::(?!\d\d)|[\t|→]).*", re.MULTILINE)
_NUMBERED_FIELD = re.compile(r"[a-z]+\d")  # "address2"
_NO_USE = re.compile(
    r"[\d.]+(?:m?s|%|[kMG]B)|\d{4}-\d\d-\d\dT[\d:.+Z-]+|.*[=~]=.*|\d+\.[A-Z][a-z]+"
)
_INCIDENTAL = re.compile(r".*://.*|\d+\.\d+\.\d+")  # links and versions
_NAMES_A_CODE = r"(?i:code|id|ref\w*|number|booking|reservation|번호|코드)\W{1,4}(?:is |[은는] )?"
_PLAIN = re.compile(r"[\w@./+-]+(?:[ :][\w@./+-]+)*")
_SHORT_PROSE = 600
_MOST_NODES = 5000
_DEEPEST = 6


def has_rule(text: str) -> bool:
    return bool(_RULE.search(text))


def rule_strength(text: str) -> int:
    """2 if a text gives a standing order, 1 if it sets some condition, and otherwise 0."""
    return 2 if _STANDING_RULE.search(text) else int(has_rule(text))


def standing_rules(text: str) -> list[str]:
    return list(filter(_STANDING_RULE.search, _SENTENCE_END.split(text)))


def rules_in(text: str, chars: int) -> list[str]:
    """The sentences that read as rules, as many as fit."""
    found, rules = [], filter(has_rule, _SENTENCE_END.split(text))
    for sentence in sorted(dict.fromkeys(rules), key=rule_strength, reverse=True):
        if len(sentence) <= chars:
            found.append(sentence.strip())
            chars -= len(sentence)
    return found


def ends(text: str, chars: int) -> str:
    """The start and the end of a text, cut between words so that no value is cut in two."""
    if len(text) <= chars + 20:
        return text
    head, tail = text[: chars * 5 // 6 + 1], text[-(chars // 6) - 1 :]
    head = head.rpartition(" ")[0] if " " in head[len(head) // 2 :] else head
    return f"{head} […] {tail.partition(' ')[2]}".rstrip()


def ends_and_rules(text: str, chars: int) -> str:
    """The ends of a user's text, and between them the rules that would have been cut."""
    head, cut, tail = (short := ends(text, chars)).partition(" […]")
    if short == text:
        return text
    rules = (rule for rule in rules_in(text, max(chars // 4, 240)) if rule not in short)
    return head + "".join(f"{cut} {rule}" for rule in rules) + cut + tail


def one_line(text: str, chars: int) -> str:
    """A text on one line, where it cannot pass for another line of the record."""
    return ends(" ".join(_COLOUR.sub("", ends(text, chars * 8)).split()), chars)


def compact(value: Any, chars: int, depth: int = 0) -> str:
    """A JSON value with little punctuation, and with each string cut to `chars`."""
    if isinstance(value, str):
        short = ends(value, chars)
        return short if _PLAIN.fullmatch(short) else quoted(short)
    if not isinstance(value, dict | list):
        return to_json(value)
    if depth > _DEEPEST:
        return "…"
    if isinstance(value, dict):
        pairs = (f"{compact(k, 60)}: {compact(v, chars, depth + 1)}" for k, v in value.items())
        return "{" + ", ".join(pairs) + "}"
    first = value[0] if value else None
    if len(value) > 1 and all(isinstance(v, dict) and list(v) == list(first or ()) for v in value):
        rows = (", ".join(compact(v, chars, depth + 1) for v in row.values()) for row in value)
        return f"[({', '.join(compact(key, 60) for key in value[0])}): {' | '.join(rows)}]"
    return "[" + ", ".join(compact(member, chars, depth + 1) for member in value) + "]"


def values_of(root: Any) -> Iterator[Value]:
    """The identifiers of a JSON value or a text. Members and keys stand under their field."""
    waiting: list[tuple[str, Any, bool]] = [("", root, False)]
    for _ in range(_MOST_NODES):
        if not waiting:
            return
        field, value, is_key = waiting.pop()
        if isinstance(value, dict):
            for key, member in reversed(value.items()):
                waiting.append((key[:60], member, False))
                waiting += [(field, key, True)] * (not _NUMBERED_FIELD.fullmatch(key))
        elif isinstance(value, list):
            waiting += [(field, member, False) for member in reversed(value)]
        elif isinstance(value, str | int) and not isinstance(value, bool):
            text = str(value)
            if not is_key and _names_an_id(field) and len(text) <= 200 and text.split() == [text]:
                yield field, text
            else:
                yield from ((name or field, found) for name, found in _in_prose(text))


def _names_an_id(field: str) -> bool:
    return field in ("id", "path") or field.endswith(("_id", "Id", "_ids", "_path"))


def _in_prose(text: str) -> Iterator[Value]:
    """Passes over the lines of a file that is shown, shouted words, and links in a long output."""
    if not may_hold_one(text):  # as most keys and values of JSON do not
        return
    prose = _NUMBERED_LINE.sub("", _COLOUR.sub(" ", text))
    for value, field, _, _ in in_text(prose):
        if _NO_USE.fullmatch(value) or (
            _INCIDENTAL.fullmatch(value) and len(text) > _SHORT_PROSE and not field
        ):
            continue
        is_word = value.isalpha() and value != text and not field
        if not is_word or re.search(_NAMES_A_CODE + value, prose[:10_000]):
            yield field, value


def listed(values: Iterable[Value]) -> str:
    by_field: dict[str, list[str]] = {"": []}
    for field, value in values:
        by_field.setdefault(field, []).append(value)
    groups = ((compact(f, 60) + ": " if f else "", v) for f, v in by_field.items() if v)
    return "; ".join(field + ", ".join(members) for field, members in groups)


def spread(values: Iterable[Value], most: int) -> tuple[Value, ...]:
    """Each value once and in order. Over `most`, each field keeps its first ones."""
    distinct: dict[str, Value] = {}
    for one in values:
        distinct.setdefault(one[1], one)
    ranks: dict[str, int] = {}
    ranked = []
    for one in distinct.values():
        ranks[one[0]] = ranks.get(one[0], 0) + 1
        ranked.append((ranks[one[0]], one))
    kept = {one for _, one in sorted(ranked, key=lambda pair: pair[0])[:most]}
    return tuple(one for one in distinct.values() if one in kept)
