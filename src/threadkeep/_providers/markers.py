"""Places the four cache markers that Anthropic and Bedrock allow in a request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from threadkeep._plain import Json
from threadkeep._providers.base import CachePlan

MOST_MARKERS = 4


@dataclass(frozen=True, slots=True)
class MarkerStyle:
    """How one format writes a cache marker."""

    find: Callable[[Json], Json | None]  # the marker that a block carries or is
    add: Callable[[list[Json], Json], None]  # marks the end of a list of blocks
    type: str


def place_markers(
    style: MarkerStyle,
    plan: CachePlan,
    tools: list[Json],
    system: list[Json],
    messages: Sequence[Json],
) -> None:
    """Mark the places that the plan wants. The caller's own markers count towards the four."""
    in_tools = [marker for block in tools if (marker := style.find(block))]
    in_system = [marker for block in system if (marker := style.find(block))]
    theirs = in_tools + in_system
    # One-hour markers have to come before five-minute ones.
    long = plan.long and all(marker.get("ttl") == "1h" for marker in theirs)
    marker = {"type": style.type, "ttl": "1h"} if long else {"type": style.type}

    # The provider looks back only 20 blocks from a marker. Marking where the last request ended
    # finds its entry however many blocks have been added since.
    roles = [message["role"] for message in messages]
    reply = max((i for i, role in enumerate(roles) if role == "assistant"), default=0)
    places = [
        (plan.latest, messages[-1]["content"]),
        (plan.previous and reply > 0, messages[reply - 1]["content"]),
        (plan.system and not in_system, system),
        (plan.tools and not theirs, tools),
    ]
    wanted = [blocks for worthwhile, blocks in places if worthwhile and blocks]
    for blocks in wanted[: max(MOST_MARKERS - len(theirs), 0)]:
        style.add(blocks, dict(marker))
