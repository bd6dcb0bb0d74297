"""The filter that runs before anything is indexed, embedded or remembered."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Final

from threadkeep._errors import InputError
from threadkeep._privacy.numbers import find_numbers
from threadkeep._privacy.stated import find_stated
from threadkeep._privacy.tokens import find_emails, find_tokens
from threadkeep._privacy.view import Finding, View, compiled

# Raise it with any change to what the rules find, so that fingerprints change too.
RULES_VERSION: Final = 2

_ALLOWABLE: Final = ("phone", "email", "passport", "bank_account")
_LABEL: Final = (
    r"\[removed: (key|token|password|private key|card|national id|phone|email|passport"
    r"|bank account|custom)\]"
)
# A whole message with both cases, a digit and a symbol, as when a password was asked for.
_LONE_PASSWORD: Final = (
    r"\s*((?=\S*[a-z])(?=\S*[A-Z])(?=\S*\d)(?=\S*[!@#$%^&*])[A-Za-z\d!@#$%^&*_-]{8,64})\s*"
)
_MAX_PASSES: Final = 8


@dataclass(frozen=True, init=False)
class Filter:
    """Masks credentials, card numbers, national ids and contact details.

    `allow` names what to keep, of "phone", "email", "passport" and "bank_account". `patterns` are
    further regular expressions whose whole matches are masked. Raises InputError for an unknown
    name, or a pattern that is malformed or matches the empty string.
    """

    allow: tuple[str, ...]
    patterns: tuple[re.Pattern[str], ...]

    def __init__(
        self, *, allow: Iterable[str] = (), patterns: Iterable[str | re.Pattern[str]] = ()
    ) -> None:
        names = {_allowable(name) for name in _listed(allow, "allow")}
        expressions = {_expression(pattern) for pattern in _listed(patterns, "patterns")}
        ordered = sorted(expressions, key=lambda pattern: (pattern.pattern, pattern.flags))
        object.__setattr__(self, "allow", tuple(sorted(names)))
        object.__setattr__(self, "patterns", tuple(ordered))

    @cached_property
    def _fingerprint(self) -> str:
        """The same in every process for the same settings and rules, in whatever order given."""
        settings = [self.allow, [(pattern.pattern, pattern.flags) for pattern in self.patterns]]
        return f"{RULES_VERSION}-{hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]}"

    def mask(self, text: str) -> str:
        """The text with each finding replaced by a label. Masking the result changes nothing."""
        if not isinstance(text, str):
            raise InputError(f"The text to mask must be a string, not {type(text).__name__}.")
        # A label can uncover a finding that touched the one it replaced.
        for _ in range(_MAX_PASSES):
            findings = self._find(text)
            if not findings or (masked := _replace(text, findings)) == text:
                return text
            text = masked
        # Only a chain of findings, each hiding the next, gets here. None of it may be let through.
        return "[removed: custom]"

    def _find(self, text: str) -> list[Finding]:
        labels = []
        if "[removed: " in text:
            labels = [Finding(*label.span(), label[1]) for label in compiled(_LABEL).finditer(text)]
            text = compiled(_LABEL).sub(lambda label: "\0" * len(label[0]), text)
        view = View(text)
        found = [*find_tokens(view), *find_stated(view), *find_numbers(view)]
        if len(view.text) < 80 and (lone := compiled(_LONE_PASSWORD).fullmatch(view.text)):
            found.append(Finding(*lone.span(1), "password"))
        if "@" in view.text:
            found += find_emails(view)
        if found:
            found = [
                view.in_original(f) for f in found if f.kind.replace(" ", "_") not in self.allow
            ]
        for pattern in self.patterns:
            found += _custom(pattern, text)
            if view.text != text:
                found += map(view.in_original, _custom(pattern, view.text))
        return labels + found if found else found


def fingerprint_of(rules: Filter) -> str:
    return rules._fingerprint


@lru_cache(maxsize=8)
def secrets_only(rules: Filter) -> Filter:
    """The same filter, letting contact and account details through."""
    return Filter(allow=_ALLOWABLE, patterns=rules.patterns)


def mask_credentials(text: str) -> str:
    """Masks credentials, card numbers and national ids, and keeps contact and account details."""
    return _CREDENTIALS.mask(text)


def kinds_masked(text: str, masked: str) -> list[str]:
    """What a filter found in `text`, by the labels that it added."""
    before, after = (Counter(compiled(_LABEL).findall(one)) for one in (text, masked))
    return sorted(after - before)


def _custom(pattern: re.Pattern[str], text: str) -> list[Finding]:
    return [Finding(*match.span(), "custom") for match in pattern.finditer(text) if match[0]]


def _replace(text: str, findings: list[Finding]) -> str:
    """Findings that overlap become one, under the label of the first and longest."""
    pieces, done = [], 0
    for start, end, kind in sorted(findings, key=lambda found: (found.start, -found.end)):
        if start >= done:
            pieces += [text[done:start], f"[removed: {kind}]"]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def _listed(value: object, place: str) -> Iterable[object]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InputError(f"{place} must be a list, not {type(value).__name__}. Write {place}=[…].")
    return value


def _allowable(name: object) -> str:
    if not isinstance(name, str) or name not in _ALLOWABLE:
        raise InputError(f"allow cannot name {name!r:.60}. Choose from {', '.join(_ALLOWABLE)}.")
    return name


def _expression(pattern: object) -> re.Pattern[str]:
    source = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
    if not isinstance(source, str):
        raise InputError(f"patterns holds a {type(source).__name__}. Give each one as a string.")
    try:
        expression = pattern if isinstance(pattern, re.Pattern) else re.compile(source)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        raise InputError(
            f"The pattern {source!r:.80} is not a regular expression: {error}. "
            "Correct it, or use re.escape for literal text."
        ) from None
    if expression.fullmatch(""):
        raise InputError(
            f"The pattern {source!r:.80} matches the empty string. Make it require a character."
        )
    return expression


_CREDENTIALS: Final = Filter(allow=_ALLOWABLE)
