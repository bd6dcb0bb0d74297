"""Tells whether a tool's result reports a failure. One that does not is no proof of success."""

import json
import re
from typing import Any

_OUTCOME_CHARS = 200
_FAILED = re.compile(
    r"^(?:"  # so that the rest is tried only where a line starts
    # The word must announce a failure, and not only begin a title such as "Error handling guide".
    r"\A\s*(?i:(?:error|fatal|failed|failure|exception)(?![a-z_])(?![\w ]{0,30}: *(?:0|none)$)"
    r"(?: *(?:[^\w\s]|\d|$)|[^\n:]{1,60}:| (?:to|in|on|at|with|while|when|during|from|after|because"
    r"|due|error|code|occurred|raised|(?!handling|reporting|logging|tracking|monitoring)\w+ing)\b))"
    r"|\A\s*(?:오류|에러|실패)(?: *(?:[^\w\s]|\d|$)|가? ?(?:발생|났|코드)|했|하였|함|입니다)"
    r"|\S+::\S+ (?:FAILED|ERROR)\b|=+ (?:\d+ \w+, )+[1-9]\d* (?:failed|errors?)\b"
    r"|\A\s*[\w.]*(?:Error|Exception)(?::|$)"
    r"|(?:Traceback \(most recent call last\)|FAILED\b|FAIL[:\s]|--- FAIL|panic:|npm ERR!)"
    r"|[= ]*(?:Tests?:\s+)?[1-9]\d* (?:failed|failing|errors?)\b"
    r"|[\[(]?(?i:(?:\w+ )?exit(?:ed with)?(?: code| status)?|return ?code)[:= ]+-?[1-9])",
    re.MULTILINE,
)
# The line that names the failure, the most telling kind first.
_CAUSES = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        r"^E {2,}(\S.*)",
        r"^ *([\w.]*(?:Error|Exception)\b.*)",
        r"^(.{0,200}?\bFAILED\b.*)",
        r"^(.{0,200}?(?:(?i:\berror\b|\bfail|\bfatal\b|\bpanic\b)|오류|에러|실패).*)",
        r"(\S.*)",
    )
]
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.:+Z]*|\b0x[0-9a-fA-F]{6,}\b|\b\d+\.\d+ ?m?s\b"
    r"|\b\d+ ?ms\b|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
)
_EXIT_CODES = ("exit_code", "exitCode", "returncode", "return_code")
_STREAMS = ("error", "errors", "stderr", "stdout", "output", "message", "reason")
_REFUSED = re.compile(
    r"(?<!no )\b(?:syntax errors?|not (?:been )?applied|command not found|no such file"
    r"|permission denied|timed out)\b|\A(?:could not|cannot|unable to|invalid)\b"
    r"|실패했|수 없습니다|되지 않았",
    re.IGNORECASE,
)
_CARRIED_OUT = re.compile(
    r"\A(?:applied|fixed|resolved|removed|corrected|found)\b|\b(?:without|0) syntax"
    r"|(?:되었|됐|완료했)(?:으며|고|습니다)",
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
        if isinstance(inner := value.get("result"), dict) and _reports_failure(inner):
            value = inner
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
    # Beside data or a claim of success, a list of errors is only part of the outcome.
    errors = value.get("errors")
    is_partial = any(value.get(key) for key in ("data", "ok", "success"))
    return (
        any(value.get(key) for key in ("error", *_EXIT_CODES))
        or (isinstance(errors, list | dict) and any(errors) and not is_partial)
        or any(value.get(key) is False for key in ("ok", "success", "passed"))
        or value.get("status") in ("error", "failed", "failure")
    )


def refusal_in(text: str) -> str | None:
    """A first sentence that says the call was not carried out, with the error that follows."""
    first, _, rest = text.strip().partition("\n")
    sentence = first[:_OUTCOME_CHARS].partition(". ")[0]
    if not _REFUSED.search(sentence) or _CARRIED_OUT.search(sentence):
        return None
    named = re.search(r"^.{0,40}\w(?:Error|Exception)\b.*", rest[:2000], re.MULTILINE)
    return f"{first.partition('. ')[0]} […] {named[0]}" if named else first
