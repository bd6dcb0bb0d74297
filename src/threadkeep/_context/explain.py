"""A built request, and the account of how it came to be."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from threadkeep._context.entries import Reduction
from threadkeep._context.policy import Policy
from threadkeep._context.render.layout import Layout, Target
from threadkeep._context.render.previews import describe_shortening
from threadkeep._context.render.repair import Piece
from threadkeep._context.render.request import write_request
from threadkeep._context.tokens.calibration import RequestSize
from threadkeep._context.window import PrefixChange
from threadkeep._context.wording import Ours
from threadkeep._errors import BudgetError
from threadkeep._log.entries import Kind
from threadkeep._models.pricing import cost_of
from threadkeep._models.profile import ModelProfile, window_of
from threadkeep._plain import Json, printable
from threadkeep._providers.parts import (
    Call,
    Compaction,
    Media,
    Message,
    Part,
    Result,
    Role,
    Text,
    Thinking,
    Usage,
)

_LISTED = 12
_LABELS: dict[type, str] = {
    Call: "tool_calls",
    Result: "tool_results",
    Thinking: "thinking",
    Compaction: "compaction",
    Media: "media",
}
_CARRIED = ("pins", "notes", "recall")


@dataclass(frozen=True, slots=True)
class Explanation:
    """Print it for a report. The fields hold the same facts."""

    tokens: int
    budget: int
    parts: Mapping[str, int]
    """Tokens by part. They add up to `tokens`."""
    left_out: Sequence[str]
    """What was left out or shortened to fit, and why."""
    changed: Sequence[str]
    """What was repaired, or could not be carried to this format."""
    prefix_moved: bool
    reasons: Sequence[str]
    """Why the prefix moved since the request before this one, each with its entry."""
    cached_tokens: int
    """How many should be read from the provider's cache, if it has not expired."""
    cost: float | None
    """US dollars expected for the input. None without a model whose prices are known."""
    warnings: Sequence[str] = ()
    as_sent: Literal["same", "differs", "unknown"] | None = None
    """How a rebuilt past request compares with the one that was sent. None for any other."""

    def __str__(self) -> str:
        lines = [f"{self.tokens:,} tokens of a budget of {self.budget:,}"]
        lines += [f"  {name.replace('_', ' '):<14}{n:>8,}" for name, n in self.parts.items()]
        lines += _section("Left out:", self.left_out) + _section("Changed:", self.changed)
        lines += _section("The prefix moved:", self.reasons) or ["The prefix held."]
        cost = "unknown without a priced model" if self.cost is None else f"${self.cost:.4f}"
        lines.append(f"Expected: {self.cached_tokens:,} tokens cached; input cost {cost}.")
        lines += ["This is the request that was sent."] * (self.as_sent == "same")
        return printable("\n".join(lines + _section("Warnings:", self.warnings)))


def _section(title: str, facts: Sequence[str]) -> list[str]:
    more = [f"  and {len(facts) - _LISTED} more"] if len(facts) > _LISTED else []
    return [title, *(f"  {fact}" for fact in facts[:_LISTED]), *more] if facts else []


@dataclass(frozen=True)
class Context:
    """The next request. Pass `**request` to the SDK, beside the model and the output limit."""

    request: Json = field(repr=False)
    """Keyword arguments for the SDK's call. They are the caller's to change."""
    tokens: int
    """Its size as estimated, corrected by the usage that the provider reported."""
    head: int
    """The last entry that it was built from. It will do for `expect=`."""
    id: str
    """Its head and a digest of it. Pass it as `answers=` where another process logs the reply."""
    _facts: "Facts" = field(repr=False, compare=False)

    def explain(self) -> Explanation:
        """Tokens by part, what was left out, the expected cost, and any move of the prefix."""
        return self._facts.explain()


@dataclass(frozen=True)
class Facts:
    """What an explanation is made from. It holds nothing that a later turn changes."""

    reduction: Reduction
    layout: Layout
    target: Target
    measured: RequestSize
    moves: Sequence[PrefixChange]
    profile: ModelProfile | None
    thinking_dropped: bool
    recalls_dropped: bool
    warnings: Sequence[str]
    first: bool  # no request came before it
    as_sent: Literal["same", "differs", "unknown"] | None = None

    def explain(self) -> Explanation:
        tokens, inputs = self.measured.tokens, self.target.inputs
        reasons = [*map(str, self.moves), *self._stand_in()]
        cache = inputs.settings.get("cache")
        marked = inputs.rules.cache_markers and cache != "off"
        caches = (
            marked or not inputs.format.strict_turns
        ) and tokens >= inputs.rules.cache_min_tokens
        cached = self._cached(bool(reasons)) if caches else 0
        usage = Usage(tokens, 0, cached, tokens - cached if caches and marked else 0)
        return Explanation(
            tokens,
            inputs.budget,
            tokens_by_part(self.layout, self.target, tokens),
            self._left_out(),
            [str(loss) for loss in sorted(self.layout.losses, key=lambda loss: loss.seq)],
            bool(reasons),
            reasons,
            cached,
            cost_of(self.profile, usage, long_cache=cache == "long" and inputs.format.strict_turns),
            self._warnings(),
            self.as_sent,
        )

    def _stand_in(self) -> list[str]:
        if (
            not self.layout.tools
            or self.target.inputs.tools
            or self.reduction.had_tools
            or self.first
        ):
            return []
        first_call = next(piece.seq for piece in self.layout.pieces if piece.message.calls)
        if first_call != next(self.layout.replies())[0]:
            return []
        return [
            f"entry {first_call}: a call was made with no tools given, so a stand-in is defined"
        ]

    def _cached(self, moved: bool) -> int:
        if self.first or any(move.kind is Kind.INPUTS for move in self.moves):
            return 0
        layout = self.layout
        held = layout.fixed_tokens if moved else next(layout.replies(), (0, layout.fixed_tokens))[1]
        cached = held * self.measured.tokens // layout.tokens
        if self.measured.reported and not moved:
            cached = self.measured.reported
        return cached if cached >= self.target.inputs.rules.cache_min_tokens else 0

    def _left_out(self) -> list[str]:
        reduction, facts = self.reduction, []
        if reduction.start > 1:
            lines = sum(fact.shown for fact in reduction.facts or ())
            noted = f"; a record keeps {lines} lines" if lines else ""
            noted += f"; a summary keeps {len(reduction.claims)} claims" if reduction.claims else ""
            facts.append(f"messages before entry {reduction.start}: {reduction.reason}{noted}")
        if self.thinking_dropped:
            facts.append(f"thinking before entry {reduction.thinking_from}: its prefix has changed")
        if reduction.notes_from:
            facts.append(
                f"notes before entry {reduction.notes_from}: they alone would fill the budget"
            )
        if self.recalls_dropped:
            facts.append(f"what was recalled before entry {reduction.recalls_from}: to make room")
        return facts + [describe_shortening(*short) for short in reduction.shortened]

    def _warnings(self) -> list[str]:
        window, budget = window_of(self.profile), self.target.inputs.budget
        found = list(self.warnings)
        if self.profile and window is None:
            found.append(f"{self.profile.name} has no known window. Give one in a ModelProfile.")
        if window and budget >= window:
            found.append(f"The budget leaves no room for a reply in a window of {window:,}.")
        return found


def facts_of(context: Context) -> Facts:
    """What a request was built from, for threadkeep's own layers."""
    return context._facts


def request_to_compact(context: Context) -> Json:
    """The request that asks the provider to compact this one.

    A provider may copy user messages into its compaction, where ours could not be taken back. Then
    pins, notes and recalls are left out.
    """
    layout, target = context._facts.layout, context._facts.target
    if not target.format.compaction_repeats_user:
        return context.request
    pieces = [
        Piece(piece.seq, piece.message.having(parts))
        for piece in layout.pieces
        if (parts := _not_carried(piece.message))
    ]
    return write_request(replace(layout, pieces=pieces), target, context.tokens, "off")


def load_prices(context: Context) -> None:
    """Load the price table now, if `explain()` is going to need it."""
    cost_of(context._facts.profile, Usage(0, 0))


def _label_of(part: Part, role: Role) -> str:
    """The row of an explanation that a part counts towards."""
    if isinstance(part, Ours):
        return part.label
    if isinstance(part, Text):
        return role
    return _LABELS.get(type(part), "other")


def _not_carried(message: Message) -> list[Part]:
    return [part for part in message.parts if _label_of(part, message.role) not in _CARRIED]


def tokens_by_part(layout: Layout, target: Target, total: int) -> dict[str, int]:
    """The tokens of each kind of part, scaled to add up to `total`, which usage may correct."""
    parts = Counter({"system": layout.system_tokens, "tools": layout.tool_tokens})
    for message in (piece.message for piece in layout.pieces):
        for part in message.parts:
            parts[_label_of(part, message.role)] += target.counter.part(part)
    scaled = {name: tokens * total // parts.total() for name, tokens in parts.items() if tokens}
    scaled[max(scaled, key=scaled.__getitem__)] += total - sum(scaled.values())
    return scaled


def require_fit(layout: Layout, target: Target, tokens: int, policy: Policy) -> None:
    """Raise a BudgetError that names what does not fit, if the request is too long or too heavy."""
    budget = target.inputs.budget
    if tokens <= budget and layout.load.share <= 1:
        return
    parts = tokens_by_part(layout, target, tokens)
    if tokens > budget:
        largest = sorted(parts.items(), key=lambda part: -part[1])
        sizes = ", ".join(f"{name.replace('_', ' ')} {size:,}" for name, size in largest)
        steps = ("offload", "clear_results", "clear_inputs", "drop_turns")
        off = [step for step in steps if not getattr(policy, step)]
        allow = f", or allow {' and '.join(off)} in the policy" if off else ""
        message = (
            f"The request needs {tokens:,} tokens after every reduction, and the budget is "
            f"{budget:,}. What has to be sent: {sizes}. "
            f"Raise the budget or shorten the largest part{allow}."
        )
    else:
        message = (
            "The images and files that have to be sent are over the provider's limit "
            f"{layout.load.limit}. Let the policy drop turns, or replace their messages with ones "
            "that hold fewer."
        )
    raise BudgetError(f"{message} The log is unchanged.", budget=budget, parts=parts)
