"""Collects all that a packet could hold: from the log, the caller, and perhaps a model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from threadkeep._errors import InputError
from threadkeep._handover.build import observations
from threadkeep._handover.build.record import TaskRecord
from threadkeep._handover.build.tally import Reducer, tally
from threadkeep._handover.build.transcript import Transcript
from threadkeep._handover.schema.conditions import Location, artifact_at
from threadkeep._handover.schema.notes import (
    KINDS,
    MESSAGES,
    RECORD,
    USER_WORDS,
    field_for,
    is_recorded,
    pending_posting,
)
from threadkeep._handover.schema.packet import Packet, from_value
from threadkeep._handover.schema.parts import (
    SECTIONS,
    Condition,
    Item,
    Omission,
    OpenCall,
    Origin,
    changed,
)
from threadkeep._handover.schema.state import write_state
from threadkeep._log import delegations, state, summaries
from threadkeep._log.entries import EntryIndex
from threadkeep._log.permissions import Permissions, narrowed, read_permissions
from threadkeep._log.pins import Citation, Note, Posted, read_pins_and_notes
from threadkeep._log.reader import Reader
from threadkeep._log.tools.ledger import open_runs
from threadkeep._plain import plain, require_text
from threadkeep._privacy.filter import mask_credentials
from threadkeep._privacy.structures import masked


def received_packet(reader: Reader) -> Packet | None:
    """The packet that the session was resumed from."""
    entry = reader.latest(EntryIndex.HANDOVER)
    return None if entry is None else from_value(reader.body(entry))


def origin_of(reader: Reader, head: int) -> Origin:
    return Origin(session=reader.meta.id, started=reader.meta.created, head=head)


def gather(
    reader: Reader, reducers: Mapping[str, Reducer]
) -> tuple[Packet, Transcript, TaskRecord]:
    """A packet of all that was noted, with no budget applied; the transcript; and its record."""
    origin = origin_of(reader, reader.upto)
    received = received_packet(reader)
    earlier = received or Packet(version=1, lineage=())
    transcript = Transcript(reader, len(earlier.lineage))
    posts = read_pins_and_notes(reader)
    noted = _noted(posts, transcript)
    standing = {(posted.note.kind, posted.note.text) for posted in posts}
    kinds = {posted.note.kind for posted in posts if posted.note.by == "threadkeep"}
    record = TaskRecord(transcript, is_start=_has_opening(reader, transcript))
    goal = noted["goal"].pop() if noted["goal"] else None
    if goal is None or (goal == earlier.goal and goal.by == "user"):
        goal = record.set_goal(goal)
    # Withdrawing the note that shows them stops these from travelling further.
    for name in ("verbatim", "steps") if RECORD in kinds else ():
        noted[name] += filter(is_recorded, getattr(earlier, name))
    action = noted["next_action"][-1] if noted["next_action"] else None
    # A recommendation that was handed to this session is stale once the session has acted.
    acted = any(message.role == "assistant" for message in transcript.messages.values())
    if action and (action != earlier.next_action or not acted):
        noted["next_action"].pop()
    else:
        action = None
    for name in ("goal", "next_action"):
        noted["observations"] += (superseded(name, item) for item in noted.pop(name))
    refuted = {item.text for item in noted["rejected"]}
    noted["hypotheses"] = [item for item in noted["hypotheses"] if item.text not in refuted]
    noted["verbatim"] += [
        *_summarised(reader, transcript),
        *observations.grounds_of(noted["decisions"], transcript),
        *observations.notable_results(transcript),
    ]
    values, packed, hidden = write_state(state.read_values(reader, state.read_index(reader)))
    sections: dict[str, Any] = {name: tuple(dict.fromkeys(noted[name])) for name in SECTIONS}
    shown = "".join(text for kind, text in standing if kind in (RECORD, "identifiers", "goal"))
    packet = Packet(
        version=1,
        lineage=(*earlier.lineage, origin),
        user=reader.meta.user,
        app=reader.meta.app,
        private=delegations.is_private(reader),
        goal=goal,
        permissions=read_permissions(reader),
        pending=(*_still_open(earlier, standing), *_open_calls(reader, transcript)),
        statistics=tally(earlier.statistics, transcript.exchanges, reducers),
        identifiers=tuple(one for one in earlier.identifiers if one.value in shown),
        next_action=action,
        state=values,
        packed_state=packed,
        omitted=(*map(_in_brief, earlier.omitted), *_never_held(reader, transcript, hidden)),
        **sections,
    )
    return packet, transcript, record


def _has_opening(reader: Reader, transcript: Transcript) -> bool:
    """After a prune, the first words that are left may not be what the user came for."""
    said = (seq for seq, message in transcript.messages.items() if message.author == "user")
    return all(map(reader.shows, range(1, next(said, 1))))


def _summarised(reader: Reader, transcript: Transcript) -> Iterator[Item]:
    """The summary's quotes from messages that were pruned, since nothing else is left of those."""
    summary = summaries.last_fold(reader)[1].summary if reader.head.watermark > 1 else None
    for claim in summaries.current_claims(reader, summary) if summary else ():
        if not any(map(reader.shows, claim.entries)):
            text, sources = mask_credentials(claim.quote), map(transcript.cite, claim.entries)
            kind = USER_WORDS + observations.PART
            yield Item(text=text, by=claim.by, kind=kind, sources=tuple(sources))


def superseded(name: str, item: Item) -> Item:
    """A goal or a next action that a newer one has replaced, as an observation."""
    return changed(item, kind=f"earlier {KINDS[name]}")


def _noted(posts: list[Posted], transcript: Transcript) -> dict[str, list[Item]]:
    noted: dict[str, list[Item]] = {name: [] for name in KINDS}
    for posted in posts:
        note = posted.note
        if note.by == "threadkeep":
            continue
        name = "constraints" if posted.pinned else field_for(note.kind)
        item = Item(
            text=mask_credentials(note.text),
            by=note.by,
            kind=None if posted.pinned or note.kind == KINDS[name] else mask_credentials(note.kind),
            reason=note.reason and mask_credentials(note.reason),
            irreversible=note.irreversible,
            sources=_sources(note, transcript),
        )
        noted[name].append(item)
    return noted


def _sources(note: Note, transcript: Transcript) -> tuple[Citation, ...]:
    if any(source.session for source in note.sources):
        return note.sources  # it came in a packet, and still cites where it was first said
    cited = [
        transcript.cite(source.seq, source.handle)
        if source.seq is not None
        else changed(source, path=masked(source.path), url=masked(source.url))
        for source in note.sources
    ]
    return (transcript.cite(note.seq), *cited)


def _still_open(earlier: Packet, standing: set[tuple[str, str]]) -> Iterator[OpenCall]:
    for call in earlier.pending:
        note = pending_posting(call).note
        if (note.kind, note.text) in standing:
            yield call


def _open_calls(reader: Reader, transcript: Transcript) -> Iterator[OpenCall]:
    runs = open_runs(reader)
    for run in runs:
        if run.status != "denied":
            # An approval does not travel: it is for one run, which the old session may still make.
            began = run.status == "started" or run.rerun
            yield OpenCall(
                status="outcome_unknown" if began else "awaiting_approval",
                name=run.name,
                arguments=masked_arguments(run.arguments),
                id=None if run.child else run.id,  # what waits is in the subagent's session
                source=transcript.cite(run.reply),
            )
    taken_up = {(run.reply, run.call_id) for run in runs}
    for seq, call in transcript.unanswered:
        if (seq, call.id) not in taken_up:
            yield OpenCall(
                status="outcome_unknown",
                name=call.name,
                arguments=masked_arguments(call.input),
                source=transcript.cite(seq),
            )


def masked_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    values, packed, _ = write_state(arguments)
    return {
        key: repr(masked(arguments[key])) if key in packed else values[key] for key in arguments
    }


def _in_brief(omission: Omission) -> Omission:
    ranges = omission.entries
    return changed(omission, entries=ranges and ((ranges[0][0], ranges[-1][1]),))


def _never_held(
    reader: Reader, transcript: Transcript, hidden: Iterable[str]
) -> Iterator[Omission]:
    session, hop, seqs = transcript.session, transcript.hop, list(transcript.messages)
    if seqs:
        entries = ((seqs[0], seqs[-1]),)
        yield Omission(what=MESSAGES, count=len(seqs), session=session, hop=hop, entries=entries)
    if reader.head.watermark > 1:
        what = f"results pruned before entry {reader.head.watermark}, which no statistic counts"
        yield Omission(what=what, count=0, session=session, hop=hop)
    for key in hidden:
        what = f"a credential in state[{key!r:.80}], which was masked"
        yield Omission(what=what, count=1, session=session, hop=hop)


def with_arguments(
    packet: Packet,
    goal: str | None,
    permissions: Permissions | Mapping[str, Any] | None,
    artifacts: Sequence[Location],
    conditions: Sequence[Condition],
    root: Location,
) -> Packet:
    """Adds what the caller says at the handover itself."""
    if not isinstance(artifacts, list | tuple):
        raise InputError("artifacts must be a list of paths. Write artifacts=[…].")
    if not isinstance(conditions, list | tuple) or not all(
        isinstance(condition, Condition) for condition in conditions
    ):
        raise InputError("conditions must be a list of threadkeep.Condition.")
    text = None if goal is None else mask_credentials(require_text(goal, "The goal"))
    if text is not None and (packet.goal is None or packet.goal.text != text):
        here = Citation(session=packet.source.session, hop=len(packet.lineage) - 1)
        old = (superseded("goal", packet.goal),) if packet.goal else ()
        new = Item(text=text, by="caller", sources=(here,))
        packet = changed(packet, goal=new, observations=(*old, *packet.observations))
    return changed(
        packet,
        permissions=narrowed(packet.permissions, permissions),
        artifacts=tuple(dict.fromkeys(artifact_at(path, root) for path in artifacts)),
        conditions=tuple(
            Condition(one.check, masked(plain(one.arguments, "A condition's arguments")))
            for one in conditions
        ),
    )
