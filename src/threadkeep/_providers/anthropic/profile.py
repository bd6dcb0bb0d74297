"""What differs between Claude's models."""

import re
from collections.abc import Callable, Container

from threadkeep._providers.profile import when

_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d+)(?:[-.](\d{1,2})(?!\d))?")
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


CLAUDE_PROFILE = (
    when(re.compile(r"claude-(?:[a-z]+-)?[3-9](?!\d)").search, large_window=True),
    when(claude((4, 5), (4, 7), but=["sonnet"]), cache_min_tokens=4096),
    when(claude((4, 7), (4, 8), only=["opus"]), cache_min_tokens=2048),
    when(claude((4, 8), only=_FLAGSHIPS), system_messages=True),
    when(claude((5, 0), only=_FLAGSHIPS), cache_min_tokens=512),
    when(claude((5, 1)), cache_min_tokens=512, binds_thinking=True),
    when(claude((5, 5)), system_messages=True),
)
