"""Records with a reply the id of the request that it answered: that request's head and digest.

Building a request usually writes nothing, so the id waits in memory until the reply is logged.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import msgspec

from threadkeep._errors import InputError
from threadkeep._log.entries import Draft, Kind
from threadkeep._log.reader import Reader
from threadkeep._storage.database import Database

if TYPE_CHECKING:
    from threadkeep._log.calls.billing import Asked

_ID = re.compile(r"\d{1,18}:[0-9a-f]{12}")
_MOST_SESSIONS = 10_000  # that await a reply, in one store
_SHORT_ARRAY = range(0x90, 0x9F)  # MessagePack's first byte, which also holds the length


def request_id(head: int, request: object) -> str:
    return f"{head}:{hashlib.sha256(msgspec.json.encode(request)).hexdigest()[:12]}"


def head_of(id: str) -> int:
    return int(id.partition(":")[0])


def digest_of(id: str) -> str:
    return id.partition(":")[2]


def require_request_id(given: object) -> str:
    if not isinstance(given, str) or not _ID.fullmatch(given):
        raise InputError(f"answers is {given!r:.60}. Give the id of a request: context.id.")
    return given


@dataclass
class _Request:
    id: str
    builder: object  # not the Awaited itself, which would keep its store alive
    is_alone: bool  # no other object's request awaited a reply when it was built
    asked: "Asked"
    is_answered: bool = False


_LATEST: WeakKeyDictionary[Database, dict[bytes, _Request]] = WeakKeyDictionary()


class Awaited:
    """The request that a log's next reply answers, as far as this process can tell.

    It is the last that this object built, or else the only one that another built in its store.
    """

    def __init__(self, db: Database, key: bytes) -> None:
        self._db, self._key, self._mark = db, key, object()
        self._own: _Request | None = None

    def built(self, id: str, asked: "Asked") -> None:
        latest = _LATEST.setdefault(self._db, {})
        last = latest.pop(self._key, None)
        if last and last.id == id:
            self._own = last
        else:
            is_alone = last is None or (last.builder is self._mark and last.is_alone)
            self._own = _Request(id, self._mark, is_alone, asked)
        if len(latest) >= _MOST_SESSIONS:
            for key in list(latest)[: _MOST_SESSIONS // 2]:
                latest.pop(key, None)
        latest[self._key] = self._own

    def _request(self) -> _Request | None:
        if self._own and not self._own.is_answered:
            return self._own
        last = _LATEST.get(self._db, {}).get(self._key)
        return last if last and last.is_alone else None

    def asked(self, drafts: Sequence[Draft]) -> "Asked | None":
        """What the drafts' reply was asked under, if this process built its request."""
        request, place = self._request(), _reply_in(drafts)
        if request is None or place is None or drafts[place].answers not in (None, request.id):
            return None
        return request.asked

    def stamped(self, drafts: Sequence[Draft]) -> Sequence[Draft]:
        """The drafts, with the id behind the first message if that is a reply."""
        if (place := _reply_in(drafts)) is None:
            return drafts
        reply, request = drafts[place], self._request()
        id, data = reply.answers or (request and request.id), reply.body.data
        if not id or data[0] not in _SHORT_ARRAY:
            return drafts
        # Added once it is packed, so that a retry with a key is still the same message.
        data = bytes([data[0] + 1]) + data[1:] + msgspec.msgpack.encode(id)
        stamped = replace(reply, body=replace(reply.body, data=data))
        return [*drafts[:place], stamped, *drafts[place + 1 :]]

    def logged(self, drafts: Sequence[Draft]) -> None:
        if any(draft.is_reply for draft in drafts):
            if request := self._request():
                request.is_answered = True
            _LATEST.get(self._db, {}).pop(self._key, None)


def _reply_in(drafts: Sequence[Draft]) -> int | None:
    first = next((i for i, draft in enumerate(drafts) if draft.kind is Kind.MESSAGE), None)
    return first if first is not None and drafts[first].is_reply else None


def messages_from(reader: Reader, start: int) -> Iterator[tuple[int, list[object], str | None]]:
    """Each message's entry and body, and the id of the request that it answered, if recorded."""
    for entry in reader.entries(start):
        if entry.kind is Kind.MESSAGE:
            body = reader.body(entry)
            is_stamped = len(body) % 2 == 0 and _ID.fullmatch(str(body[-1]))
            yield entry.seq, body, body[-1] if is_stamped else None
