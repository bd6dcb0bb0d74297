"""How other vendors' models differ from OpenAI's behind its two APIs.

A model that is not known to be another's is held to OpenAI's rules.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

_OPENAI = r"^(?:ft:)?(?:gpt-\d|o[1-9](?:-|$)|chatgpt)"
_OTHERS = (
    r"deepseek|claude|gemini|gemma|tral\b|kimi|moonshot|glm|minimax|grok|qwen|qwq|llama|gpt-oss"
)
_MISTRAL = r"(?:mi[sx]|magis|minis|pix|codes|devs|vox)tral"


@dataclass(frozen=True)
class Vendor:
    """What a model's server takes."""

    # It takes fields, blocks, tools and item ids of its own, and empty fields.
    extends: bool = False
    takes_reasoning: bool = True
    needs_reasoning: bool = False  # with each call of the running turn
    signs_calls: bool = False
    parses_arguments: bool = True
    takes_max_tokens: bool = True
    call_id: str | None = None  # a pattern, if not the API's own
    calls_last: bool = False
    reply_after_results: bool = False
    one_system: bool = False
    developer_role: bool = True


_ROWS: tuple[tuple[str, dict[str, Any]], ...] = (
    (_OPENAI, {"takes_reasoning": False, "parses_arguments": False}),
    (r"^(?:gpt-[5-9]|o[1-9](?:-|$))", {"takes_max_tokens": False}),
    (r"/", {"extends": True}),  # a gateway's name for a model
    (_OTHERS, {"extends": True, "call_id": r".+"}),
    (r"claude", {"call_id": r"[a-zA-Z0-9_-]+"}),
    (
        r"^deepseek-(?:reasoner|flash|pro|v[4-9])[^:]*$",
        {"needs_reasoning": True, "calls_last": True},
    ),
    (r"^deepseek-", {"developer_role": False}),
    (r"^gemini-[3-9]", {"signs_calls": True}),
    (rf"^[^/]*{_MISTRAL}[^:]*$", {"takes_reasoning": False, "reply_after_results": True}),
    (rf"^[^/]*{_MISTRAL}[^:]*$", {"call_id": r"[a-zA-Z0-9]{9}", "developer_role": False}),
    (r"^qwen/qwen3\.[5-9]", {"one_system": True}),
)


def vendor_of(model: str | None) -> Vendor:
    vendor = Vendor()
    for pattern, facts in _ROWS:
        if re.search(pattern, (model or "").lower()):
            vendor = replace(vendor, **facts)
    return vendor
