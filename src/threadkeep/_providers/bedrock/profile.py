"""What differs between the models that Converse reaches."""

from threadkeep._providers.anthropic.profile import CLAUDE_PROFILE, claude
from threadkeep._providers.profile import when

_is_claude = claude()

CONVERSE_PROFILE = (
    *CLAUDE_PROFILE,
    when(claude(before=(3, 7)), cache_markers=False),
    when(claude(before=(4, 5)), cache_long=False),
    # Bedrock refuses a cache point for a model that has no cache.
    when(
        lambda name: name and not _is_claude(name),
        cache_markers=False,
        cache_tools=False,
        cache_long=False,
        result_status=False,
    ),
    when(
        lambda name: "nova" in name and not _is_claude(name), cache_markers=True, result_status=True
    ),
    # Most of the other models refuse a larger limit.
    when(lambda name: "claude" not in name, max_output=8_192),
)
