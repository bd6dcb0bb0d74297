"""Tells from a tool's result whether it failed, and what the failure was."""

import re
from typing import Any

from threadkeep._handover.build.transcript import AnsweredCall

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


def failure_of(exchange: AnsweredCall) -> str | None:
    """The failure in one line, less the times and addresses that vary between runs."""
    value, text = exchange.value, exchange.text
    if isinstance(value, dict):
        streams = "\n".join(str(value[key]) for key in _STREAMS if value.get(key))
        failed, text = _reports_failure(value), streams or text
    else:
        failed = value is None and bool(_FAILED.search(text))
    if not failed and not exchange.is_error:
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
