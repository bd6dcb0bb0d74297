"""LangGraph's store interface, over a store."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    validate_op_namespace,
)

from threadkeep import AsyncStore, InputError, NotFoundError, OwnershipError, Store
from threadkeep.integrations._langgraph_rows import ADAPTER
from threadkeep.integrations._langgraph_rows.borrowed import Named, damaged, named, require_count
from threadkeep.integrations._langgraph_rows.items import ItemPath, in_app, split_app, tree_of
from threadkeep.integrations.adapter import StoreLink, UserRow, UserRows
from threadkeep.integrations.langgraph._bounds import ConfigKeys
from threadkeep.integrations.langgraph._internals import ambient_config, checkpointer_of
from threadkeep.integrations.langgraph._store.filters import (
    USER,
    Ties,
    starts_with,
    to_test,
    user_named,
)
from threadkeep.integrations.langgraph._store.reach import reach_of
from threadkeep.integrations.langgraph._store.search_text import searchable_text
from threadkeep.integrations.langgraph._values import Values

_Match = tuple[UserRows, UserRow, float | None]  # with its score, if a query found it
_Write = tuple[Any, str, float | None]  # a value's tree, its searchable text and its ttl in seconds


class _Visible(NamedTuple):
    """What one caller may reach of the store."""

    user: Named
    app: str | None
    private: bool

    def shows(self, label: str | None) -> bool:
        """Whether it sees the items that this label ties to a user."""
        return label is None or (not self.private and self.is_own(label))

    def is_own(self, label: str) -> bool:
        return self.user in (..., label, user_named(label))


class ThreadkeepStore(BaseStore):
    """A LangGraph store, sync and async at once. Each write is atomic; a batch is not.

    `user_namespaces` ties namespaces to users, so that erasure and export reach their items.
    `fields` are the paths that search reads; by default, all of an item's text. `allow` lists
    the application's own types that a value may hold. `ttl` is LangGraph's, in minutes.

    A run reaches only its app's items, and of those that are tied to a user, only its user's.
    With `user_key=None` it reaches every user's. `app` fixes the app, in a run and outside one. A
    private thread writes nothing and sees no user's items, unless `private_key` is None.

    In `user_namespaces`, "{user}" is the label that holds a user's id, "*" is any label, and the
    first match decides. LangGraph allows no period in a label, so write one in an id as %2E. An
    item that was written before its namespace was tied becomes the user's at its next `put`.

    A search's scores order one list of results, and are not cosine similarities. A filter takes
    $eq, $ne, $gt, $gte, $lt and $lte, and reads the items under the prefix until the page is full.
    An expired item is out of sight at once, and leaves storage at `sweep_ttl`, `Store.prune` or a
    later write with a time to live: `sweep_interval_minutes` has no effect. Unlike in
    InMemoryStore, an update keeps `created_at`, and an emptied namespace is not listed.
    """

    supports_ttl = True

    def __init__(
        self,
        store: Store | AsyncStore,
        *,
        user_namespaces: Sequence[Sequence[str]] = (("users", USER),),
        fields: Sequence[str] | None = None,
        ttl: TTLConfig | None = None,
        allow: Iterable[type] = (),
        app: Named = ...,
        user_key: str | None = "user_id",
        app_key: str | None = "app_id",
        private_key: str | None = "private",
    ) -> None:
        self._link = StoreLink(store)
        named(app, "app")
        self._app = app
        self._keys = ConfigKeys(user_key, app_key, private_key)
        self._ties = Ties(user_namespaces)
        self._fields = None if fields is None else _require_paths(fields, "fields")
        self._values = Values(allow)
        if ttl is not None and not isinstance(ttl, Mapping):
            raise InputError("ttl must be a dict, such as {'default_ttl': 60} for an hour.")
        _lifetime((ttl or {}).get("default_ttl"))
        self.ttl_config = ttl

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's stores, reads come first, and an item's last write wins."""
        ops = list(ops)
        view = self._view()
        for op in ops:
            validate_op_namespace(op)
            self._require_within(view, op)
        writes = {(tuple(o.namespace), o.key): self._check(o) for o in ops if isinstance(o, PutOp)}
        results = [self._read(view, op) for op in ops]
        for (namespace, key), write in writes.items():
            self._write(view.app, namespace, key, write)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """`batch`, off the event loop."""
        listed = list(ops)
        return await self._link.offload(lambda: self.batch(listed))

    def sweep_ttl(self) -> int:
        """Remove expired items from storage, as `Store.prune` does. Returns how many."""
        return sum(rows.remove_expired() for rows in self._homes(None))

    async def asweep_ttl(self) -> int:
        """`sweep_ttl`, off the event loop."""
        return await self._link.offload(self.sweep_ttl)

    def _view(self) -> _Visible:
        """LangGraph gives a store no config, so the run is the one whose node or tool calls."""
        config = ambient_config()
        reach = reach_of(self._link.store(), self._keys, config, checkpointer_of(config))
        if reach is None:
            raise NotFoundError("The thread was deleted during this run. Invoke the graph again.")
        return _Visible(
            reach.user if self._keys.user else ...,
            named(reach.app if self._app is ... else self._app, "app"),
            bool(self._keys.private and reach.private),
        )

    def _require_within(self, view: _Visible, op: Op) -> None:
        if view.private and isinstance(op, PutOp):
            raise InputError(
                "A private thread cannot write to the store, which other threads read. Skip the "
                "write, or give ThreadkeepStore private_key=None to allow it."
            )
        namespace = getattr(op, "namespace", None) or getattr(op, "namespace_prefix", ())
        if (label := self._ties.label_of(namespace)) is not None and not view.is_own(label):
            raise OwnershipError(
                f"The namespace {namespace!r:.100} is tied to a user who is not this run's. Name "
                f"that user in the config's {self._keys.user}, or give ThreadkeepStore "
                "user_key=None if a run may reach every user's items."
            )

    def _places(self, view: _Visible, prefix: ItemPath) -> list[tuple[UserRows, ItemPath]]:
        """The stored namespaces below a prefix that the view shows, the oldest first."""
        labels = self._ties.labels_below(prefix)
        if view.user is not ...:
            labels = [] if view.user is None else [view.user, view.user.replace(".", "%2E")]
        found = []
        for rows in self._homes([] if view.private else labels):
            for stored, created in rows.namespaces(in_app(view.app, prefix)):
                app, namespace = split_app(stored)
                if app == view.app and view.shows(self._ties.label_of(namespace)):
                    found.append((created, stored, rows))
        return [(rows, stored) for _, stored, rows in sorted(found, key=lambda one: one[:2])]

    def _read(self, view: _Visible, op: Op) -> Result:
        if isinstance(op, GetOp):
            return self._get(view, tuple(op.namespace), op.key, op.refresh_ttl)
        if isinstance(op, SearchOp):
            return self._search(view, op)
        if isinstance(op, ListNamespacesOp):
            return self._list(view, op)
        if not isinstance(op, PutOp):
            raise InputError(f"{op!r:.60} is not a GetOp, PutOp, SearchOp or ListNamespacesOp.")
        return None

    def _get(self, view: _Visible, namespace: ItemPath, key: str, refresh: bool) -> Item | None:
        label = self._ties.label_of(namespace)
        for rows in self._homes([label]) if view.shows(label) else ():
            if found := rows.get((in_app(view.app, namespace), str(key)))[0]:
                return Item(**self._shown(rows, found, refresh))
        return None

    def _search(self, view: _Visible, op: SearchOp) -> list[SearchItem]:
        prefix, test = tuple(op.namespace_prefix), to_test(op.filter)
        start, end = _page(op)
        places = self._places(view, prefix)

        def passes(row: UserRow) -> bool:
            return not op.filter or test(self._values.revive(tree_of(row)))

        matches: Iterator[_Match] = (
            (rows, row, None) for rows, at in places for row in filter(passes, rows.within(at))
        )
        if op.query is not None and not isinstance(op.query, str):
            raise InputError(f"query must be a string, not {type(op.query).__name__}.")
        if op.query and op.query.strip() and places:
            best = UserRows.search(places, op.query, limit=end, accept=passes)
            taken = {row[:2] for _, row, _ in best}
            # Nearness has no cut-off, so LangGraph's stores fill a page with whatever is left.
            rest = (match for match in matches if match[1][:2] not in taken)
            matches = chain(best, rest if places[0][0].finds_by_meaning else ())
        return [
            SearchItem(**self._shown(rows, row, op.refresh_ttl), score=score)
            for rows, row, score in list(islice(matches, start, end))
        ]

    def _list(self, view: _Visible, op: ListNamespacesOp) -> list[ItemPath]:
        start, end = _page(op)
        paths: dict[str, list[ItemPath]] = {"prefix": [], "suffix": []}
        for side, path in op.match_conditions or ():
            if side not in paths:
                raise InputError(f"match_type is {side!r:.40}. Use 'prefix' or 'suffix'.")
            paths[side].append(tuple(path))
        depth = None if op.max_depth is None else require_count(op.max_depth, "max_depth")
        prefix = next(iter(paths["prefix"]), ())
        prefix = prefix[: prefix.index("*")] if "*" in prefix else prefix
        shown = (split_app(stored)[1] for _, stored in self._places(view, prefix))
        found = {
            namespace[:depth]
            for namespace in shown
            if all(starts_with(namespace, path) for path in paths["prefix"])
            and all(starts_with(namespace[::-1], path[::-1]) for path in paths["suffix"])
        }
        return sorted(found)[start:end]

    def _check(self, op: PutOp) -> _Write | None:
        """What the operation writes, or None if it deletes."""
        if op.value is None:
            return None
        if not isinstance(op.value, Mapping):
            raise InputError(f"An item's value must be a dict, not {type(op.value).__name__}.")
        value = dict(op.value)
        tree = self._values.flatten(value)
        paths = (
            self._fields if op.index in (None, True) else _require_paths(op.index or (), "index")
        )
        return tree, searchable_text(tree, paths), _lifetime(op.ttl)

    def _write(self, app: str | None, namespace: ItemPath, key: str, write: _Write | None) -> None:
        label = self._ties.label_of(namespace)
        user = label and user_named(label)
        namespace, key = in_app(app, namespace), str(key)
        if write is not None:
            tree, text, ttl = write
            UserRows.open(self._link.store(), ADAPTER, user).put(
                namespace, key, tree, text=text, ttl=ttl
            )
        # An item from before its namespace was tied to a user moves to them at its next write.
        for rows in self._stored_for({label, user, None} - (set() if write is None else {user})):
            rows.remove(namespace, key)

    def _homes(self, labels: Sequence[str | None] | None) -> Iterator[UserRows]:
        """The rows of the users whom these labels name, or of all, and those tied to no user."""
        if labels is None:
            return UserRows.of_everyone(self._link.store(), ADAPTER)
        users = [*map(user_named, filter(None, labels)), *labels, None]
        return self._stored_for(dict.fromkeys(users))

    def _stored_for(self, users: Iterable[str | None]) -> Iterator[UserRows]:
        return filter(None, (UserRows.find(self._link.store(), ADAPTER, user) for user in users))

    def _shown(self, rows: UserRows, row: UserRow, refresh: bool) -> dict[str, Any]:
        if type(value := self._values.revive(tree_of(row))) is not dict:
            raise damaged("An item of a graph's store holds no dict")
        if refresh:
            rows.refresh(row)
        return {
            "namespace": split_app(row.namespace)[1],
            "key": row.key,
            "value": value,
            "created_at": row.created,
            "updated_at": row.updated,
        }


def _page(op: SearchOp | ListNamespacesOp) -> tuple[int, int]:
    start = require_count(op.offset, "offset")
    return start, start + require_count(op.limit, "limit")


def _lifetime(minutes: object) -> float | None:
    if minutes is None:
        return None
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not 0 <= minutes < 1e9:
        raise InputError(f"ttl is {minutes!r:.60}. Give minutes, not below zero, or None.")
    return minutes * 60


def _require_paths(paths: object, place: str) -> list[str]:
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str) for path in paths):
        raise InputError(f"{place} must be a list of paths, such as ['title', 'pages[*].text'].")
    return list(paths)
