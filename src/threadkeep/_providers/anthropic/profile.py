"""What differs between Claude's models."""

import re
from collections.abc import Callable, Container

from threadkeep._providers.profile import Facts, when

_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d+)(?:[-.](\d{1,2})(?!\d))?")
_ROUTING = re.compile(
    r"^(?:arn:[^/]*:(?:inference-profile|foundation-model)/)?"
    r"(?:(?:us|us-gov|eu|apac|jp|au|ca|in|global)\.)?"
)
_FLAGSHIPS = ("opus", "fable", "mythos")

Version = tuple[int, int]


def claude(
    since: Version = (0, 0),
    before: Version | None = None,
    *,
    only: Container[str] | None = None,
    but: Container[str] = (),
) -> Callable[[str], bool]:
    """A test for the names of Claude's models in a range of versions, `only` or `but` families."""

    def applies(name: str) -> bool:
        if not (found := _CLAUDE.search(name)):
            return False
        family, version = found[1] or "", (int(found[2]), int(found[3] or 0))
        in_range = since <= version and (before is None or version < before)
        return in_range and (only is None or family in only) and family not in but

    return applies


def foundation_model(bedrock_id: str) -> str:
    """A Bedrock id without its inference profile, which is the id that CountTokens takes."""
    return _ROUTING.sub("", bedrock_id)


CLAUDE_MEDIA = Facts(
    image_side=8000,
    image_bytes=5 * 2**20,
    many_images=20,
    many_images_side=2000,
    most_images=100,
    most_pages=100,
    media_bytes=28_000_000,
)
BEDROCK_MEDIA_BYTES = 18_000_000

CLAUDE_PROFILE = (
    # A name that is not Claude's may be a deployment's alias for it.
    (lambda _: True, CLAUDE_MEDIA | Facts(names_model=False)),
    when(claude(), names_model=True),
    when(claude((4, 6), but=["haiku"]), most_pages=600),
    when(re.compile(r"anthropic\.claude|^arn:").search, media_bytes=BEDROCK_MEDIA_BYTES),
    when(re.compile(r"claude-(?:[a-z]+-)?[3-9](?!\d)").search, large_window=True),
    when(claude((4, 5), (4, 7), but=["sonnet"]), cache_min_tokens=4096),
    when(claude((4, 7), (4, 8), only=["opus"]), cache_min_tokens=2048),
    when(claude((4, 8), only=_FLAGSHIPS), system_messages=True),
    when(claude((5, 0), only=_FLAGSHIPS), cache_min_tokens=512),
    when(claude((5, 1)), cache_min_tokens=512, binds_thinking=True),
    when(claude((5, 5)), system_messages=True),
    # Their makers serve this API too, and may sign no thinking.
    when(re.compile(r"deepseek|kimi|moonshot").search, keeps_thinking=True, needs_thinking=True),
)
