"""A scope's queue of updates: those that are due, in order, and one that waits out its delay.

Every step is a change of the scope's memory, committed with what it does to the scope's job. The
rows are part of the stored format.
"""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Final, Literal

import msgspec

from threadkeep import Usage
from threadkeep._jobs import queue as jobs
from threadkeep._memory.store.records import decode, encode, new_id
from threadkeep._memory.store.repository import Edit, Repository
from threadkeep._server.foundry.scopes import StoreScope
from threadkeep._storage import clock

JOB: Final = "foundry-update"
PREFIX: Final = "update"
KEPT_FOR: Final = 7 * 86_400 * clock.SECOND

# Rows of the scope's namespace.
_QUEUE: Final = b"fq"
_UPDATE: Final = b"fu"  # + id
_MESSAGES: Final = b"fm"  # + an update's id; until they are learned from
_TIDIED_AT_ONCE = 20

Status = Literal["queued", "in_progress", "completed", "failed", "superseded"]
OperationKind = Literal["create", "update", "delete"]


class Said(msgspec.Struct, frozen=True):
    role: Literal["user", "assistant"]
    text: str
    at: int
    may_instruct: bool = True  # whether its sender may put a procedure in force


class Update(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    status: Status
    due: int
    tries: int = 0
    superseded_by: str | None = None
    error: tuple[str, str] | None = None  # its code and its message
    # They point at memories, so that a deleted or expired one's text is not kept here.
    operations: tuple[tuple[OperationKind, str], ...] = ()
    usage: Usage | None = None

    def changed(self, **fields: object) -> "Update":
        return msgspec.structs.replace(self, **fields)


class _Queue(msgspec.Struct, frozen=True):
    due: tuple[str, ...] = ()  # the first may be running
    waiting: str | None = None


def find(repo: Repository, id: str | None) -> Update | None:
    stored = repo.row(_UPDATE + id.encode()) if id else None
    return None if stored is None else decode(stored, Update)


def messages(repo: Repository, id: str) -> list[Said]:
    stored = repo.row(_MESSAGES + id.encode())
    return [] if stored is None else decode(stored, list[Said])


def submit(scope: StoreScope, said: Sequence[Said], delay: int, previous: str | None) -> Update:
    """Queue an update. It takes over the messages of one that waits, and of a failed `previous`."""

    def stage(edit: Edit) -> Update:
        queue, new = _queue(edit), Update(id=new_id(), status="queued", due=clock.now() + delay)
        _tidy(edit, queue)
        earlier: list[Said] = []
        if (failed := find(edit, previous)) and failed.status == "failed":
            earlier += _take_messages(edit, failed.id)
        if waiting := find(edit, queue.waiting):
            earlier += _take_messages(edit, waiting.id)
            _put(edit, waiting.changed(status="superseded", superseded_by=new.id))
        edit.put_row(_MESSAGES + new.id.encode(), encode(_joined(earlier, said)))
        # By the delay and not the time, since another server's clock may be behind.
        joined = _Queue(queue.due, new.id) if delay else _Queue((*queue.due, new.id))
        edit.put_row(_QUEUE, encode(joined))
        job = _slot(edit).read()
        if not queue.due:
            _schedule(edit, new)
        elif job is None or job.failed:  # otherwise the end of the one before schedules it
            edit.also(_slot(edit).enqueue())
        return _put(edit, new)

    return scope.change(stage)


def take(scope: StoreScope) -> Update | None:
    """Begin the first update that is due, which an earlier try may have left unfinished."""

    def stage(edit: Edit) -> Update | None:
        queue = _queue(edit)
        if (update := find(edit, next(iter(queue.due), queue.waiting))) is None:
            return None
        if not queue.due:
            _schedule(edit, update)
            return None
        edit.put_row(_QUEUE, encode(queue))
        return _put(edit, update.changed(status="in_progress", tries=update.tries + 1))

    return scope.change(stage)


def record(scope: StoreScope, update: Update, scratch: Sequence[bytes] = ()) -> None:
    """Store how far the running update got. When it ends, the rows `scratch` go."""
    scope.change(partial(_record, update=update, scratch=scratch))


def _record(edit: Edit, update: Update, scratch: Sequence[bytes]) -> None:
    queue = _queue(edit)
    if queue.due[:1] != (update.id,):
        return  # a worker that took the job over has finished it
    _put(edit, update)
    if update.status == "in_progress":
        return
    for row in scratch:
        edit.put_row(row, None)
    if update.status == "completed":
        edit.put_row(_MESSAGES + update.id.encode(), None)
    edit.put_row(_QUEUE, encode(_Queue(queue.due[1:], queue.waiting)))
    if following := find(edit, next(iter(queue.due[1:]), queue.waiting)):
        _schedule(edit, following)


def _joined(earlier: Sequence[Said], later: Sequence[Said]) -> list[Said]:
    """Join two updates' messages without repeats: many clients resend the whole conversation."""
    old, new = ([(one.role, one.text) for one in said] for said in (earlier, later))
    return [*earlier, *(later[len(old) :] if new[: len(old)] == old else later)]


def _tidy(edit: Edit, queue: _Queue) -> None:
    for _, stored in islice(edit.rows(_UPDATE), _TIDIED_AT_ONCE):
        old = decode(stored, Update)
        if old.due + KEPT_FOR < clock.now() and old.id not in (*queue.due, queue.waiting):
            edit.put_row(_UPDATE + old.id.encode(), None)
            edit.put_row(_MESSAGES + old.id.encode(), None)


def _take_messages(edit: Edit, id: str) -> list[Said]:
    edit.put_row(_MESSAGES + id.encode(), None)
    return messages(edit, id)


def _put(edit: Edit, update: Update) -> Update:
    edit.put_row(_UPDATE + update.id.encode(), encode(update))
    return update


def _queue(repo: Repository) -> _Queue:
    """Read the queue as of now: an update whose delay is over is due, however busy the workers."""
    stored = repo.row(_QUEUE)
    queue = _Queue() if stored is None else decode(stored, _Queue)
    if (waiting := find(repo, queue.waiting)) and waiting.due <= clock.now():
        return _Queue((*queue.due, waiting.id))
    return queue


def _slot(edit: Edit) -> jobs.JobSlot:
    return jobs.JobSlot(edit.namespace.db, JOB, edit.namespace.partition)


def _schedule(edit: Edit, update: Update) -> None:
    edit.also(_slot(edit).enqueue(max(update.due - clock.now(), 0), debounce=True))
