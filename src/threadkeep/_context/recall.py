"""The recall step: when a request asks memory, what it asks for, and how that stays in view."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from typing import NamedTuple, Protocol

from threadkeep._context import wording
from threadkeep._context.entries import Mention, Pointer, RecallEntry, Reduction
from threadkeep._context.policy import Policy
from threadkeep._context.reduce.sizer import Sizer
from threadkeep._context.window import ShownRecall, Window
from threadkeep._providers.parts import join_text, leaves

_GOAL = "goal"
# By default a turn recalls little, since all of it stays in the prefix until the next reduction.
_HIT_SHARE, _FEWEST_HIT_TOKENS, _MOST_HIT_TOKENS = 25, 200, 1500
# What lasts is sent once and then cached. There is room for 80 facts in Korean, at 60 tokens each.
_LASTING_SHARE, _MOST_LASTING_TOKENS = 5, 8500


class Recalled(NamedTuple):
    """A memory or a past message that is to be shown."""

    pointer: Pointer
    text: str
    """As the model reads it, with its date and whose word it is."""
    is_rule: bool = False
    """An approved instruction. Everything else is marked as data."""


@dataclass(frozen=True, slots=True)
class Wanted:
    """What a turn asks of memory, and how much room there is for it."""

    query: str | None
    """None asks only for what lasts through a session: the rules, profile and few facts."""
    scopes: Sequence[str]
    """The shared scopes to read, beside the session's user."""
    tool_output: bool
    """Whether that of other sessions may be recalled."""
    tokens: int
    """The most that all texts may `cost` together."""
    hit_tokens: int
    """The most of those for what the query finds."""
    cost: Callable[[str], int]
    start: int
    """This session's messages are in view from this entry on."""
    in_view: frozenset[Pointer]
    shows: Callable[[str], bool]
    """Whether the request already holds this text, word for word."""
    write: bool
    """False for a preview."""


class Recaller(Protocol):
    """One session's way to its user's memory."""

    def choose(self, wanted: Wanted) -> Sequence[Recalled]:
        """Pick what to recall, the most important first.

        With a query it may store its index and swap the session's head, though it adds no entry.
        So it is never called inside `Log.read`.
        """

    def show(self, pointers: Sequence[Pointer]) -> Sequence[str | None]:
        """The texts that `choose` gave, or None for what is gone, or out of bounds now.

        Every request asks for all that it shows, so this has to be cheap when nothing changed.
        """


def refresh(window: Window, recaller: Recaller | None) -> RecallEntry | None:
    """Read the texts of the recalls in view. Returns the entry to log if any have gone."""
    live = [
        (recall, position, mention)
        for recall in window.shown_recalls(window.reduction)
        for position, mention in enumerate(recall.mentions)
        if position not in recall.removed
    ]
    if not live:
        return None
    pointers = [mention.pointer for _, _, mention in live]
    texts = recaller.show(pointers) if recaller else [None] * len(live)
    gone = []
    for (recall, position, mention), text in zip(live, texts, strict=True):
        if text is not None and text != recall.texts[position]:
            text = text if _checksum(text) == mention.checksum else None
        if text is None:
            gone.append((recall.seq, position))
        recall.show(position, text)
    return RecallEntry(removes=tuple(gone)) if gone else None


def open_query(window: Window) -> str | None:
    """What the user has said since the last reply, unless its recall is already logged."""
    turn, last_reply = window.turn_start, window.last_reply
    if turn < last_reply or window.recalled_turn >= turn:
        return None
    since = max(last_reply, window.recalled_turn)
    newest = takewhile(lambda item: item.seq > since, reversed(window.items.values()))
    said = [item.record.message.text for item in newest if item.starts_turn]
    if not last_reply and window.reduction.start == 1:
        said += [p.note.text for p in window.pins_and_notes.values() if p.note.kind == _GOAL]
    return "\n".join(reversed(said)) if said else None


def choose(
    recaller: Recaller,
    sizer: Sizer,
    reduction: Reduction,
    query: str | None,
    room: int,
    *,
    write: bool,
) -> ShownRecall:
    """What to add to the open turn, in at most `room` tokens as the counter counts them."""
    counter, policy, pieces = sizer.target.counter, sizer.policy, sizer.layout(reduction).pieces

    def tokens(lines: Sequence[tuple[str, bool]]) -> int:
        return sum(map(counter.part, wording.recalled(lines)))

    most, for_hits = allowance(policy, sizer.budget)
    most, wrapper = min(most, room), tokens([("", False)])
    visible = cache(lambda: join_text([*leaves([one for p in pieces for one in p.message.parts])]))
    wanted = Wanted(
        query,
        tuple(policy.scopes),
        policy.recall_tool_output,
        tokens=most - wrapper,
        hit_tokens=min(for_hits, most) - wrapper,
        cost=lambda text: counter.text(wording.recalled_line(text) + "\n"),
        start=reduction.start,
        in_view=frozenset(
            mention.pointer
            for recall in sizer.window.shown_recalls(reduction)
            for mention, text in zip(recall.mentions, recall.texts, strict=True)
            if text is not None
        ),
        shows=lambda text: text in visible(),
        write=write,
    )
    found = list(recaller.choose(wanted)) if wanted.tokens > 0 else []
    while tokens([(one.text, one.is_rule) for one in found]) > max(most, 0):
        found.pop()
    mentions = tuple(Mention(one.pointer, _checksum(one.text), one.is_rule) for one in found)
    # It is logged after any reduction and summary.
    return ShownRecall(sizer.seq + 2, sizer.turn_start, mentions, [one.text for one in found])


def allowance(policy: Policy, budget: int) -> tuple[int, int]:
    """The most tokens that a turn recalls in all, and the most of those for search hits."""
    if policy.recall is not None:
        return policy.recall, policy.recall
    hits = min(max(budget // _HIT_SHARE, _FEWEST_HIT_TOKENS), _MOST_HIT_TOKENS)
    return hits + min(budget // _LASTING_SHARE, _MOST_LASTING_TOKENS), hits


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "surrogatepass"))
