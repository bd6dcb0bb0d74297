"""What differs between the models behind OpenAI's two APIs, whoever makes or serves them."""

import re
from collections.abc import Callable

from threadkeep._providers.anthropic.profile import CLAUDE_MEDIA, claude
from threadkeep._providers.profile import when

_GPT = re.compile(r"gpt-(\d+)(?:\.(\d+))?")
_LARGE_WINDOW = re.compile(
    r"gpt-(?!5\.3)[5-9](?:\.\d)?(?:-(?:mini|nano|pro|sol|terra|luna|astra))?(?:-[\d-]{10})?$"
)
# A later row wins, so a model that was distilled into another goes by the other's name.
_VENDORS = {
    "deepseek": r"deepseek",
    "anthropic": r"claude",
    "google": r"gemini|gemma",
    "mistral": r"(?:mi[sx]|magis|minis|pix|codes|devs|vox)tral",
    "moonshot": r"kimi|moonshot",
    "zai": r"\bglm",
    "minimax": r"minimax",
    "xai": r"grok",
    "alibaba": r"qwen|qwq",
    "meta": r"(?<!o)llama",
    "gpt-oss": r"gpt-oss",
}
_OPENAI = r"gpt-\d|\bo[1-9](?:-|$)|chatgpt|codex|computer-use"
REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details", "reasoning_text")
"""Where compatible servers put a reply's reasoning, and want it back."""


def _gpt_version(name: str) -> tuple[int, int]:
    """The version in a GPT model's name, or zeros for any other model."""
    found = _GPT.search(name)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def _named(pattern: str) -> Callable[[str], object]:
    return re.compile(pattern).search


def _unrouted(pattern: str) -> Callable[[str], object]:
    """A name as its maker has it: with no gateway's "vendor/", and no local server's ":tag"."""
    return _named(rf"^(?!.*/)(?!(?!ft:).*:\w*(?:\d+b|latest)).*(?:{pattern})")


_of_another_vendor = _named("|".join(_VENDORS.values()))

OPENAI_PROFILE = (
    when(lambda _: True, image_bytes=20_000_000, most_images=500, media_bytes=46_000_000),
    (claude(), CLAUDE_MEDIA),  # through a gateway
    when(re.compile(r"gemini").search, media_bytes=18_000_000),
    when(
        re.compile(r"pixtral|mistral|ministral|magistral").search,
        image_bytes=10_000_000,
        most_images=8,
    ),
    when(_LARGE_WINDOW.search, large_window=True),
    when(lambda name: _gpt_version(name) < (5, 6), cache_markers=False),
    when(_named(_OPENAI), vendor="openai"),
    *(when(_named(pattern), vendor=vendor) for vendor, pattern in _VENDORS.items()),
    when(_of_another_vendor, keeps_thinking=True, any_item_ids=True, call_ids="any"),
    when(_named(_VENDORS["anthropic"]), call_ids="word"),
    when(_named(r"deepseek-(?:chat|reasoner|flash|pro|v\d)"), needs_thinking=True, calls_last=True),
    when(_named(_VENDORS["moonshot"]), needs_thinking=True),
)

CHAT_PROFILE = (
    *OPENAI_PROFILE,
    when(lambda name: not re.search(_OPENAI, name), keeps_thinking=True),
    when(_of_another_vendor, thinking_keys=REASONING_KEYS, developer_role=False),
    when(_unrouted(_OPENAI), thinking_keys=()),
    when(_named(_VENDORS["google"]), thinking_keys=(*REASONING_KEYS, "extra_content")),
    when(_named(r"^(?:models/)?gemini-[3-9]"), signs_calls=True),
    when(_named(_VENDORS["mistral"]), call_ids="nine", one_system=True, reply_after_results=True),
    when(_unrouted(_VENDORS["mistral"]), thinking_keys=("thinking",)),
    when(_named(r"qwen-?3\.[5-9]"), one_system=True),
)
