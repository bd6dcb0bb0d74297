"""What differs between the models of one provider, as a table of rows.

Each provider's package has such a table in its own `profile.py`. A new quirk is a key of `Facts`
and a row for the models that have it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypedDict, Unpack

from threadkeep._providers.tokens import TokenRules


@dataclass(frozen=True, slots=True)
class Rules:
    """The facts that shape a request. They are logged, so an upgrade cannot change one silently."""

    cache_markers: bool = True
    cache_min_tokens: int = 1024
    cache_tools: bool = True
    cache_long: bool = True
    binds_thinking: bool = False
    system_messages: bool = False
    result_status: bool = True
    signs_calls: bool = False
    nests_result_media: bool = False


class Facts(TypedDict, total=False):
    """What a row may say of a model. The keys that `Rules` has are logged with a request."""

    cache_markers: bool  # takes cache markers
    cache_min_tokens: int  # the shortest prefix that it caches
    cache_tools: bool  # takes a marker on the tools
    cache_long: bool  # offers the longer cache lifetime
    binds_thinking: bool  # refuses thinking once anything before that has changed
    system_messages: bool  # takes system messages in mid-conversation
    result_status: bool  # takes a tool result's error flag
    tokens: TokenRules  # how it counts a prompt
    signs_calls: bool  # refuses a reply whose first call has no signature
    nests_result_media: bool  # takes attachments inside a result, where its format has both ways
    max_output: int  # the default limit on a reply
    large_window: bool  # at least twice the largest default budget, so no table need be loaded


ProfileRow = tuple[Callable[[str], object], Facts]


def when(applies: Callable[[str], object], **facts: Unpack[Facts]) -> ProfileRow:
    """A row for the models whose lower-case name passes a test. The name is "" if unknown."""
    return applies, facts


def facts_of(profile: Iterable[ProfileRow], model: str | None) -> Facts:
    """What the rows that apply to a model say of it. Later rows override earlier ones."""
    name, found = (model or "").lower(), Facts()
    for applies, facts in profile:
        if applies(name):
            found.update(facts)
    return found
