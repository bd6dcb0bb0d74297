"""Starts a packet's successor in one commit, so that it is either whole or absent."""

from collections.abc import Sequence
from dataclasses import replace

from threadkeep._errors import ConflictError, OwnershipError
from threadkeep._handover.build.contents import received_packet
from threadkeep._handover.schema.notes import ours, postings
from threadkeep._handover.schema.packet import Packet, to_value
from threadkeep._handover.schema.state import read_state
from threadkeep._log import catalog, state
from threadkeep._log.entries import Draft, EntryIndex, Kind, number_drafts
from threadkeep._log.head import Head
from threadkeep._log.permissions import draft_permissions
from threadkeep._log.pins import Posted, draft_posted
from threadkeep._log.reader import session_name
from threadkeep._log.writer import Log, advance
from threadkeep._storage import keys
from threadkeep._storage.codec import pack, unpack
from threadkeep._storage.database import Database, attempts

UNMET = "unmet condition"


def inherited(held: str | None, wanted: catalog.Named, what: str) -> str | None:
    """A successor's user or app: the packet's, or the caller's for a packet that names none."""
    if held is not None and wanted not in (..., held):
        raise OwnershipError(
            f"The packet is another {what}'s, and its successor stays with that {what}. "
            f"Leave {what}= out."
        )
    return catalog.named(wanted if held is None else held, what)


def find_successor(
    db: Database, packet: Packet, id: str, user: str | None, app: str | None
) -> Log | None:
    """The session that an earlier try started. Raises ConflictError if the id is another's."""
    log = catalog.find(db, catalog.require_id(id, "A session's id"))
    if log and (
        (log.meta.user, log.meta.app) != (user, app) or log.read(received_packet) != packet
    ):
        raise ConflictError(f"{session_name(id)} already exists. Resume under a new id.")
    return log


def start_successor(
    db: Database,
    packet: Packet,
    id: str,
    user: str | None,
    app: str | None,
    problems: Sequence[str],
) -> Log:
    drafts = packet_drafts(packet, problems)
    for _ in attempts(session_name(id)):
        if log := find_successor(db, packet, id, user, app):
            return log
        key = keys.new_log()
        meta = catalog.new_meta(key, id, user, app, packet.private)
        now = meta.created
        entries = number_drafts(drafts, 0, now)
        head = advance(Head(0, 0, now, now), entries, now)
        log = Log(db, key, meta, head)
        if db.commit([*catalog.start_operations(key, meta, head), *log.row_operations(entries)]):
            return log
    raise AssertionError("attempts() ends by raising")


def packet_drafts(packet: Packet, problems: Sequence[str], may_pin: bool = True) -> list[Draft]:
    """The entries that a session which receives this packet begins with."""
    drafts = [Draft(Kind.HANDOVER, pack(to_value(packet), inline=True), EntryIndex.HANDOVER)]
    if packet.permissions is not None:
        drafts.append(draft_permissions(packet.permissions))
    values = {
        key: pack(value, f"The packet's state[{key[:60]!a}]", inline=True)
        for key, value in read_state(packet).items()
    }
    drafts += state.draft_changes(state.StateIndex(), values)
    posts = [*postings(packet), *(ours(UNMET, problem) for problem in problems)]
    if not may_pin:
        posts = [
            Posted(replace(p.note, kind="constraint"), False) if p.pinned else p for p in posts
        ]
    once = {posted.note.text if posted.pinned else posted: posted for posted in posts}
    drafts += map(draft_posted, once.values())
    return [_without_blobs(draft) for draft in drafts]


def _without_blobs(draft: Draft) -> Draft:
    """Any number of blobs would not fit one commit."""
    body = draft.body
    if not body.blobs:
        return draft
    return replace(draft, body=pack(unpack(body.data, body.blobs.__getitem__), inline=True))
