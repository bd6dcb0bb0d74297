"""Has a model say where a task stands, and adds its checked claims to a packet."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Final

from threadkeep._claims.evidence import Passage, Unfounded, passages
from threadkeep._claims.facts import Sources
from threadkeep._context.reduce.summary import SummarySpec
from threadkeep._handover.build.transcript import Transcript
from threadkeep._handover.schema.packet import Packet
from threadkeep._handover.schema.parts import Item, changed, items_of
from threadkeep._log.summaries import Claim
from threadkeep._log.writer import Log
from threadkeep._models.model import Model
from threadkeep._models.runtime import Runtime
from threadkeep._privacy.filter import mask_credentials
from threadkeep._summaries.summarizer import Material, Summarizer, abridged

_TASK: Final = """\
You hand a task over to a successor, who must carry on without seeing the conversation. Write \
claims under these sections:
Goal: what the user wants now, with any later change of mind. One claim.
Done: each step that a tool's result shows to be finished, so that it is not repeated.
Failed: each attempt that failed, with its error, and how often.
Constraints: the rules and limits that still hold, with their conditions.
Decisions: what was chosen or agreed, such as which option the user took.
Next action: the one step to take next, with the values that it needs. Cite what calls for it."""

# For each section, the packet's field and the label that the successor sees.
_PLACES: Final = {
    "Goal": ("observations", "current goal"),  # the packet's own goal is never a model's wording
    "Done": ("steps", "done"),
    "Failed": ("rejected", "failed"),
    "Constraints": ("constraints", None),
    "Decisions": ("decisions", None),
    "Next action": ("next_action", None),
}


async def with_proposals(
    runtime: Runtime, model: Model, log: Log, packet: Packet, transcript: Transcript, budget: int
) -> Packet:
    """Add a model's items. Raises ModelError if a call fails, or most of its claims do."""
    said = await runtime.storage(lambda: list(map(abridged, _passages(transcript))))
    if not said:
        return packet
    head = packet.source.head
    writer = Summarizer(runtime, model, log, SummarySpec(head + 1, budget, tuple(_PLACES)), _TASK)
    summary = await writer.write(Material(None, said, head))
    known = {(name, item.text) for name, item in items_of(packet)}
    fields: dict[str, Any] = {name: getattr(packet, name) for name, _ in _PLACES.values()}
    for claim in reversed(summary.claims):  # so that the newest next action takes that place
        for name, item in _items(claim, transcript):
            if (name, item.text) in known:
                continue
            known.add((name, item.text))
            if name != "next_action":
                held = len(getattr(packet, name))
                fields[name] = (*fields[name][:held], item, *fields[name][held:])
            elif fields[name] is None:
                fields[name] = item
            else:
                fields["observations"] += (changed(item, kind="proposed action"),)
    return changed(packet, **fields)


def _items(claim: Claim, transcript: Transcript) -> Iterator[tuple[str, Item]]:
    name, kind = _PLACES[claim.section]
    sources = tuple(map(transcript.cite, claim.entries))
    quoted = Item(text=claim.quote, by=claim.by, kind=kind, quote=claim.quote, sources=sources)
    if not claim.text:
        yield name, quoted
    elif claim.by != "user":
        yield name, changed(quoted, text=claim.text)
    elif name == "constraints":
        # It becomes a pin, which holds only the user's own words. What they mean goes beside it.
        yield name, quoted
        yield "observations", changed(quoted, text=claim.text, kind="meaning of a rule")
    else:
        yield name, changed(quoted, text=claim.text + _own_words(claim.quote))


def _own_words(quote: str) -> str:
    return f' (said: "{quote}")'


def _passages(transcript: Transcript) -> Iterator[Passage]:
    for seq, message in transcript.messages.items():
        for one in passages(seq, message):
            yield replace(one, text=mask_credentials(one.text))


class ProposalCheck:
    """Repeats, for `verify`, the checks by code that a model's items passed."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._sources = Sources(list(_passages(transcript)))

    def passes(self, name: str, item: Item) -> bool:
        entries: Sequence[int] = [source.seq or 0 for source in item.sources]
        cited = tuple(map(self._transcript.cite, entries))
        if item.by == "caller" or item.reason or item.sources != cited or not item.quote:
            return False
        quote = item.quote
        wording = "" if item.text == quote else item.text.removesuffix(_own_words(quote))
        try:
            found = self._sources.grounds(wording, item.by, entries, quote).quote
        except Unfounded:
            return False
        if item.by != "user":
            return name != "goal" and (name != "verbatim" or not wording)
        if wording and (name in ("goal", "constraints", "verbatim") or _lacks_quote(name, item)):
            return False
        # A sentence that ran on was cut at a length, so reading it again may give more of it.
        return quote == found or (len(quote) > 240 and quote in found)


def _lacks_quote(name: str, item: Item) -> bool:
    is_gloss = (name, item.kind) == ("observations", "meaning of a rule")
    return not is_gloss and not item.text.endswith(_own_words(item.quote or ""))
