"""The usage of model calls whose replies do not enter the log, such as a summary's."""

import os
from collections.abc import Iterator

import msgspec

from threadkeep._log.writer import Log
from threadkeep._providers.parts import Usage
from threadkeep._storage import clock, keys
from threadkeep._storage.codec import read_struct
from threadkeep._storage.database import attempts
from threadkeep._storage.port import Check, Put


class SideCall(msgspec.Struct, frozen=True):
    """A model call made for a session that is not one of its replies, such as a summary."""

    purpose: str
    model: str
    usage: Usage
    at: int


def record_call(log: Log, purpose: str, model: str, usage: Usage, at: int | None = None) -> None:
    call = SideCall(purpose, model, usage, clock.now() if at is None else at)
    key = keys.SPENDING + keys.number(call.at) + os.urandom(4)
    for _ in attempts(log.name):
        alive = Check(log.key, keys.HEAD, log.head().encode())
        if log.db.commit([Put(log.key, key, msgspec.msgpack.encode(call)), alive]):
            return


def side_calls(log: Log) -> Iterator[SideCall]:
    return (read_struct(value, SideCall) for _, value in log.db.scan(log.key, keys.SPENDING))
