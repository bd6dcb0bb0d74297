"""Items that a model proposes. They are a summary's claims, and pass the same checks."""

from typing import Any, Final

from threadkeep._context.reduce.summary import SummarySpec
from threadkeep._handover.build.transcript import Transcript
from threadkeep._handover.schema.packet import Item, Packet, changed, items_of
from threadkeep._log.writer import Log
from threadkeep._models.model import Model
from threadkeep._models.runtime import Runtime
from threadkeep._summaries.summarizer import Material, Summarizer

_FIELDS: Final = {
    "Constraints": "constraints",
    "Decisions": "decisions",
    "Completed steps": "steps",
    "Observations": "observations",
    "Hypotheses": "hypotheses",
    "Rejected hypotheses": "rejected",
    "Open questions": "questions",
}


async def with_proposals(
    runtime: Runtime, model: Model, log: Log, packet: Packet, transcript: Transcript, budget: int
) -> Packet:
    """Raises ModelError if the model fails, or most of what it proposes is not borne out."""
    passages = await runtime.storage(
        lambda: [passage for seq in transcript.messages for passage in transcript.passages(seq)]
    )
    if not passages:
        return packet
    head = packet.source.head
    order = SummarySpec(head + 1, budget, tuple(_FIELDS))
    summary = await Summarizer(runtime, model, log, order).write(Material(None, passages, head))
    known = {(name, item.text) for name, item in items_of(packet)}
    fields: dict[str, Any] = {name: getattr(packet, name) for name in _FIELDS.values()}
    for claim in summary.claims:
        # What is said to be the user's is given in the user's own sentence.
        name, text = _FIELDS[claim.section], (claim.by != "user" and claim.text) or claim.quote
        if (name, text) not in known:
            known.add((name, text))
            sources = tuple(map(transcript.cite, claim.entries))
            fields[name] += (Item(text=text, by=claim.by, quote=claim.quote, sources=sources),)
    return changed(packet, **fields)
