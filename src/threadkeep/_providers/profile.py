"""What differs between the models of one provider, as a table of rows.

Each provider's package has such a table in its own `profile.py`. A new quirk is a key of `Facts`
and a row for the models that have it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypedDict, Unpack

from threadkeep._providers.tokens import TokenRules

# Ids as the format takes them, of any length, of letters, digits, "_" and "-", or of nine
# letters and digits.
CallIds = Literal["usual", "any", "word", "nine"]


@dataclass(frozen=True, slots=True)
class Rules:
    """The facts that shape a request. They are logged, so an upgrade cannot change one silently."""

    cache_markers: bool = True
    cache_min_tokens: int = 1024
    cache_tools: bool = True
    cache_long: bool = True
    binds_thinking: bool = False
    keeps_thinking: bool = False
    needs_thinking: bool = False
    thinking_keys: tuple[str, ...] | None = None
    call_ids: CallIds = "usual"
    any_item_ids: bool = False
    any_tools: bool = False  # the tools and their names are the provider's to judge
    calls_last: bool = False
    reply_after_results: bool = False
    developer_role: bool = True
    one_system: bool = False
    system_messages: bool = False
    result_status: bool = True
    signs_calls: bool = False
    nests_result_media: bool = False
    takes_thinking: bool = True
    names_model: bool = True
    refused_content: tuple[str, ...] = ()
    not_in_results: tuple[str, ...] = ()
    not_beside_results: tuple[str, ...] = ()
    image_side: int = 0
    image_bytes: int = 0
    many_images: int = 0
    many_images_side: int = 0
    document_bytes: int = 0
    most_images: int = 0
    most_documents: int = 0
    most_pages: int = 0
    media_bytes: int = 0
    # The tokens that one message's images may take, as this model counts them. Both follow from
    # the budget and the model, so a change in them is no change of profile.
    image_tokens: int = field(default=0, compare=False)
    counted_as: str | None = field(default=None, compare=False)


class Facts(TypedDict, total=False):
    """What a row may say of a model. The keys that `Rules` has are logged with a request."""

    cache_markers: bool  # takes cache markers
    cache_min_tokens: int  # the shortest prefix that it caches
    cache_tools: bool  # takes a marker on the tools
    cache_long: bool  # offers the longer cache lifetime
    binds_thinking: bool  # refuses thinking once anything before that has changed
    keeps_thinking: bool  # wants a running turn's thinking back, even after a reduction
    needs_thinking: bool  # refuses any reply with calls that comes back without it
    thinking_keys: tuple[str, ...]  # the only keys and blocks of reasoning that it takes
    call_ids: CallIds
    any_item_ids: bool  # takes items whose ids OpenAI did not make
    calls_last: bool  # refuses text between the calls of a reply
    reply_after_results: bool  # refuses a user's message straight after a tool's
    developer_role: bool  # knows that name for the system role
    one_system: bool  # takes one system message, at the start
    vendor: str  # who makes it. Reasoning never goes to another's model
    system_messages: bool  # takes system messages in mid-conversation
    result_status: bool  # takes a tool result's error flag
    tokens: TokenRules  # how it counts a prompt
    signs_calls: bool  # refuses a reply's first call without a signature
    nests_result_media: bool  # takes attachments inside a result, where its format has both ways
    takes_thinking: bool  # takes any back, its own included
    names_model: bool  # the name says which model it is, unlike a deployment's alias
    # Sorts of content, as the format names them, that it takes nowhere, not inside a tool result,
    # and not in the same turn as one.
    refused_content: tuple[str, ...]
    not_in_results: tuple[str, ...]
    not_beside_results: tuple[str, ...]
    # Limits on media, where 0 is none. Sides are in pixels, and bytes are those of the base64.
    image_side: int
    image_bytes: int
    many_images: int  # with more in a request, no side may be over `many_images_side`
    many_images_side: int
    document_bytes: int
    most_images: int  # in a request, as are the rest
    most_documents: int
    most_pages: int  # of PDFs, with each image as one more
    media_bytes: int  # leaves the text room within the limit on the body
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
