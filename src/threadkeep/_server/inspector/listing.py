"""Sessions as the page lists them, and the outline of one."""

from dataclasses import asdict
from itertools import islice

from threadkeep._api.sessions.session import Session
from threadkeep._errors import CorruptionError, NotFoundError
from threadkeep._log import catalog, edits
from threadkeep._log.entries import EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._messages.record import Record
from threadkeep._plain import Json
from threadkeep._server.http.routing import Paged
from threadkeep._server.service import Call, reference
from threadkeep._server.v1.sessions import view
from threadkeep._storage import keys

_PAGE = 50
_PAGES_SEARCHED = 20
_OPENING_WITHIN = 40  # entries
_OPENING_CHARS = 200


def matching(call: Call, query: str, app: str | None, cursor: str | None) -> Paged[Json]:
    """By id, user, app and opening words. A search stops after a bounded effort, with a cursor."""
    words = query.casefold().split()
    found: list[Json] = []
    for _ in range(_PAGES_SEARCHED):
        page = call.sessions(app, _PAGE, cursor)
        for info in page:
            opening = _opening_of(call, info.id, info.user)
            searched = f"{info.id} {info.user or ''} {info.app or ''} {opening}".casefold()
            if all(word in searched for word in words):
                found.append({**asdict(view(info)), "opening": opening})
        cursor = page.cursor
        if cursor is None or len(found) >= _PAGE:
            break
    return Paged(found, cursor)


def outline(call: Call, session: Session) -> Json:
    log = session._log
    reader = log.reader()
    branches = [key for key, _ in log.db.scan(log.key, keys.FORK)]
    return {
        **asdict(view(session)),
        "base": log.meta.base,
        "floor": reader.head.watermark,
        "parent_ref": log.meta.parent and reference(log.meta.parent),
        "resumed": bool(reader.head.last_in(EntryIndex.HANDOVER)),
        "forks": [
            {"id": fork.meta.id, "ref": reference(fork.meta.id), "at": fork.meta.base}
            for fork, head in catalog.load(log.db, branches)
            if not head.deleted and call.may_open(fork)
        ],
    }


def _opening_of(call: Call, session_id: str, user: str | None) -> str:
    """One damaged or just deleted session must not hide the list."""
    try:
        log = catalog.find(call.store._db, session_id)
        return log.read(_opening) if log and log.meta.user == user else ""
    except (CorruptionError, NotFoundError):
        return "(cannot be read)"


def _opening(reader: Reader) -> str:
    """The user's first words as they stand, since an edit may have redacted them."""
    first = islice(reader.entries(), _OPENING_WITHIN)
    for found in edits.standing([*first, *reader.indexed(EntryIndex.EDITS)], Kind.MESSAGE):
        message = Record.from_body(found.body(reader)).message
        if message.role == "user" and message.text:
            return message.text[:_OPENING_CHARS]
    return ""
