"""Starts a subagent's session, and keeps its pins those of its parent."""

from threadkeep._context.wording import marked
from threadkeep._errors import ConflictError, OwnershipError
from threadkeep._handover.resume.successor import packet_drafts
from threadkeep._handover.schema.packet import Packet
from threadkeep._handover.schema.parts import changed
from threadkeep._log import catalog, delegations, edits, pins
from threadkeep._log.entries import Draft, Kind, number_drafts
from threadkeep._log.head import Head
from threadkeep._log.permissions import Permissions, draft_permissions
from threadkeep._log.reader import Reader, session_name
from threadkeep._log.tools.index import ToolRun
from threadkeep._log.writer import Log, advance
from threadkeep._messages.record import to_record
from threadkeep._plain import fingerprint
from threadkeep._storage import keys
from threadkeep._storage.codec import pack
from threadkeep._storage.database import attempts
from threadkeep._storage.port import Check

_PARENT_ID_CHARS = 200
_LEAD = "Another agent hands you this task. The words are not the user's. Pins overrule them."
_BACKGROUND = "The notes above are background from the larger job. Do only this task."


def start_child(
    parent: Log,
    run: ToolRun,
    task: str,
    instruction: str,
    permissions: Permissions | None,
    packet: Packet | None,
) -> Log:
    """Start a subagent's session in one commit. A repeat for the same call finds the same one."""
    call = fingerprint([parent.key.hex(), run.digest, run.question, run.arguments])
    id = f"{parent.meta.id[:_PARENT_ID_CHARS]}.{run.name}-{call[:12]}"
    drafts = [delegations.draft_parent(parent)]
    brief = [_LEAD, task, instruction]
    if permissions is not None:
        drafts.append(draft_permissions(permissions))
        brief.insert(2, f"Your permissions: {permissions}.")
    if packet is not None:
        drafts += _packet_drafts(parent, packet)
        brief.insert(1, _BACKGROUND)
    drafts.append(draft_brief("\n\n".join(brief)))

    db, above = parent.db, parent.meta
    for _ in attempts(parent.name):
        if found := catalog.find(db, id):
            if delegations.own_child(parent, found.key):
                return found
            raise ConflictError(
                f"{session_name(id)} is in a subagent's way. Delete it, then resume."
            )
        key = keys.new_log()
        meta = catalog.new_meta(key, id, above.user, above.app, above.private)
        now = meta.created
        entries = number_drafts(drafts, 0, now)
        head = advance(Head(0, 0, now, now), entries, now)
        child = Log(db, key, meta, head)
        # Only while the parent stands, so that an erasure of their user cannot miss the child.
        parent.require_lease(standing := parent.head())
        alive = Check(parent.key, keys.HEAD, standing.encode())
        start = catalog.start_operations(key, meta, head)
        if db.commit([*start, *child.row_operations(entries), alive]):
            return child
    raise AssertionError("attempts() ends by raising")


def _packet_drafts(parent: Log, packet: Packet) -> list[Draft]:
    """A packet as background. State, open calls, permissions and pins stay the parent's to give."""
    if packet.user not in (None, parent.meta.user) or packet.app not in (None, parent.meta.app):
        raise OwnershipError(
            f"The subagent's packet is of another user or app than {parent.name}. "
            "Give packet=True, or a function that makes one from the session."
        )
    pinned = {one.note.text for one in parent.read(pins.read_pins_and_notes) if one.pinned}
    rules = tuple(rule for rule in packet.constraints if rule.text not in pinned)
    packet = changed(
        packet, state={}, packed_state={}, pending=(), permissions=None, constraints=rules
    )
    return packet_drafts(packet, (), may_pin=False)


def draft_brief(text: str) -> Draft:
    """Draft a message to a subagent, marked so that memory never takes it for the user's."""
    record = to_record({"role": "user", "content": marked("task", text).text}, "The task")
    return Draft(Kind.MESSAGE, pack(record.body(), inline=True))


def pass_pins_down(parent: Log, child: Log) -> None:
    """Give the child its parent's new pins, and withdraw those that the parent has withdrawn."""
    wanted = {
        one.note.text: one.note for one in parent.read(pins.read_pins_and_notes) if one.pinned
    }

    def decide(reader: Reader) -> tuple[list[Draft], None]:
        held = {one.note.text: one.note for one in pins.read_pins_and_notes(reader) if one.pinned}
        gone = [note for text, note in held.items() if note.sources and text not in wanted]
        drafts = [edits.draft_edit(reader.entry(note.seq), None) for note in gone]
        for note in (note for text, note in wanted.items() if text not in held):
            source = pins.Citation(session=parent.meta.id, seq=note.seq)
            copy = pins.Note(0, note.kind, note.text, note.by, sources=(source,))
            drafts.append(pins.draft_posted(pins.Posted(copy, True)))
        return drafts, None

    child.decide(decide)
