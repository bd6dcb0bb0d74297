"""Tells whether a tool's result reports a failure. One that does not is no proof of success."""

import json
import re
from typing import Any

_OUTCOME_CHARS = 200
_FAILED = re.compile(
    r"\A\s*(?i:error|fatal|failed|failure|exception|오류|에러|실패)(?![a-z_])"
    r"|\A\s*[\w.]*(?:Error|Exception)(?::|$)"
    r"|^(?:Traceback \(most recent call last\)|FAILED\b|FAIL[:\s]|--- FAIL|panic:|npm ERR!)"
    r"|^[= ]*(?:Tests?:\s+)?[1-9]\d* (?:failed|failing|errors?)\b"
    r"|^[\[(]?(?i:(?:\w+ )?exit(?:ed with)?(?: code| status)?|return ?code)[:= ]+-?[1-9]",
    re.MULTILINE,
)
# The line that names the failure, the most telling kind first.
_CAUSES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^E {2,}(\S.*)",
        r"^ *([\w.]*(?:Error|Exception)\b.*)",
        r"^(.{0,200}?(?:(?i:\berror\b|\bfail|\bfatal\b|\bpanic\b)|오류|에러|실패).*)",
        r"(\S.*)",
    )
]
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.:+Z]*|\b0x[0-9a-fA-F]{6,}\b|\b\d+\.\d+ ?m?s\b"
    r"|\b\d+ ?ms\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
)
_EXIT_CODES = ("exit_code", "exitCode", "returncode", "return_code")
_STREAMS = ("error", "stderr", "stdout", "output", "message")
_REFUSED = re.compile(
    r"(?<!no )\b(?:syntax errors?|not (?:been )?applied|command not found|no such file"
    r"|permission denied|timed out)\b|\A(?:could not|cannot|unable to|invalid)\b"
    r"|실패했|수 없습니다|되지 않았",
    re.IGNORECASE,
)


def parsed(text: str) -> Any:
    """The JSON value that a text is, or None."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def failure_in(text: str, is_error: bool) -> str | None:
    """The failure in one line, less the times and addresses that vary between runs."""
    value = parsed(text)
    if isinstance(value, dict):
        streams = "\n".join(str(value[key]) for key in _STREAMS if value.get(key))
        failed, text = _reports_failure(value), streams or text
    else:
        failed = value is None and bool(_FAILED.search(text))
    if not failed and not is_error:
        return None
    cause = find_cause(text)
    return (
        _VARYING.sub("…", cause[1][: _OUTCOME_CHARS * 2].strip())[:_OUTCOME_CHARS] if cause else ""
    )


def find_cause(text: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.search(text) for pattern in _CAUSES)), None)


def _reports_failure(value: dict[str, Any]) -> bool:
    return (
        any(value.get(key) for key in ("error", *_EXIT_CODES))
        or any(value.get(key) is False for key in ("ok", "success", "passed"))
        or value.get("status") in ("error", "failed", "failure")
    )


def refusal_in(text: str) -> str | None:
    """A first line which says that the call was not carried out, with the error that follows."""
    first, _, rest = text.strip().partition("\n")
    if not _REFUSED.search(first[:_OUTCOME_CHARS]):
        return None
    named = re.search(r"^.{0,40}\w(?:Error|Exception)\b.*", rest[:2000], re.MULTILINE)
    return f"{first.partition('. ')[0]} […] {named[0]}" if named else first
