"""The responses that a later request may name by id, and whose each is."""

from collections.abc import Sequence

from threadkeep import NotFoundError, Store
from threadkeep._server.gateway.bookmarks import MOST_AT_ONCE, Bookmarks, Place
from threadkeep._server.gateway.history import digest
from threadkeep._server.gateway.thread import Client


class StoredResponses:
    def __init__(self, store: Store, client: Client) -> None:
        self._bookmarks = Bookmarks(store)
        self._client = client

    def marks(self, ids: Sequence[str], place: Place, is_whole: bool) -> dict[bytes, Place]:
        """The bookmarks for a response's ids. Only one that `is_whole` can be gone on from."""
        owned = [self._owner(id) for id in ids[:MOST_AT_ONCE]]
        return dict.fromkeys([*owned, *map(self._own, ids[:is_whole])], place)

    def find(self, id: str) -> Place | None:
        """Where the client's own response stands, if its session is still there."""
        found = (place for _, place in self._bookmarks.find([self._own(id)]))
        return next((place for place in found if self._bookmarks.open(place)), None)

    def refuse_others(self, ids: Sequence[str]) -> None:
        """Users may share a provider's key, under which the provider would show them any id."""
        for position, place in self._bookmarks.find([self._owner(id) for id in ids]):
            session = self._bookmarks.open(place)
            if session and session.user != self._client.user and not self.find(ids[position]):
                raise NotFoundError("There is no such response or item.")

    def _own(self, id: str) -> bytes:
        client = self._client
        whose = client.upstream, client.credential, client.user, client.app, client.private
        return digest("response", whose, id)

    def _owner(self, id: str) -> bytes:
        return digest("owner", id)
