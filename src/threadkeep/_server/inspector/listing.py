"""Describes sessions for the page: a searchable list of them, and the outline of one."""

from dataclasses import asdict
from functools import partial

from threadkeep import CorruptionError, NotFoundError, OwnershipError, Session, SessionInfo
from threadkeep._api.text_search import has_all, read_query
from threadkeep._plain import Json
from threadkeep._server import visibility
from threadkeep._server.http.routing import Paged
from threadkeep._server.inspector.blocks import message_of
from threadkeep._server.service import Call
from threadkeep._server.sessions import reference
from threadkeep._server.v1.sessions import view
from threadkeep._storage import clock

_PAGE, _HITS = 50, 20
_PAGES_SEARCHED = 20
_OPENING_WITHIN = (2, 40)  # messages; the first look nearly always finds it
_OPENING_CHARS = 200


def matching(call: Call, query: str, app: str | None, cursor: str | None) -> Paged[Json]:
    """Search by id, user, app, title and opening. After a bounded effort it gives a cursor."""
    words = read_query(query) if query.strip() else []
    found: list[Json] = []
    for _ in range(_PAGES_SEARCHED):
        page = call.sessions(app, _PAGE, cursor)
        for info in page:
            opening = _opening_of(call, info)
            searched = f"{info.id} {info.user or ''} {info.app or ''} {info.title or ''} {opening}"
            if has_all(words, searched):
                found.append({**asdict(view(info)), "opening": opening})
        cursor = page.cursor
        if cursor is None or len(found) >= _PAGE:
            break
    return Paged(found, cursor)


def saying(call: Call, query: str, app: str | None, cursor: str | None) -> Paged[Json]:
    """Search the text of every session that the caller may open."""
    fetch = partial(
        call.store.search, query, user=call.caller.whose, app=app or ..., subagents=True
    )
    page = visibility.page_of(fetch, lambda hit: call.may_list(hit.session.id), _HITS, cursor)
    return Paged([asdict(hit) | {"session": view(hit.session)} for hit in page], page.cursor)


def origins(call: Call, session: Session) -> list[str | None]:
    """For each hop of the session's packets, its session's reference, if this store has that one.

    Ids recur across stores, so the id alone is not enough.
    """
    received, found = session.received(), []
    for origin in received.lineage if received else ():
        same = visibility.find(call.store, origin.session, call.may_open)
        is_it = same and same.info().created == clock.to_datetime(origin.started)
        found.append(reference(origin.session) if is_it else None)
    return [*found, reference(session.id)]


def outline(call: Call, session: Session) -> Json:
    info = session.info()
    forks = (visibility.find(call.store, id, call.may_open) for id in session.forks())
    return {
        **asdict(view(info)),
        "base": info.forked_at,
        "pruned_before": info.pruned_before,
        "parent_ref": info.parent and reference(info.parent),
        "resumed": session.received() is not None,
        "forks": [
            {"id": fork.id, "ref": reference(fork.id), "at": fork.info().forked_at}
            for fork in filter(None, forks)
        ],
    }


def _opening_of(call: Call, info: SessionInfo) -> str:
    try:
        return _opening(call.store.session(info.id, user=info.user, create=False))
    except (CorruptionError, NotFoundError, OwnershipError):
        return "(cannot be read)"  # one damaged or just deleted session must not hide the list


def _opening(session: Session) -> str:
    """Find the user's first words as they stand, since an edit may have redacted them."""
    edits = {edit.target: edit for edit in session.entries(kinds=["replace", "withdraw"])}
    for limit in _OPENING_WITHIN:
        for original in session.entries(limit=limit, kinds=["message"]):
            entry = edits.get(original.seq, original)
            if entry.role == "user" and (text := message_of(entry).text):
                return text[:_OPENING_CHARS]
    return ""
