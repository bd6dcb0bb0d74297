"""Prepares a summary off the reply path. It waits as a candidate until a reduction adopts it."""

import logging
from collections.abc import Callable

import msgspec

from threadkeep._context.reduce.summary import SummarySpec
from threadkeep._errors import ModelError, NotFoundError, SummaryError
from threadkeep._jobs import queue
from threadkeep._log import catalog
from threadkeep._log.reader import Reader
from threadkeep._log.summaries import Summary, last_fold
from threadkeep._log.writer import Log
from threadkeep._models.model import Model
from threadkeep._models.runtime import SyncRuntime, run_sync
from threadkeep._storage import keys
from threadkeep._storage.codec import read_struct
from threadkeep._storage.compression import compress, expand
from threadkeep._storage.port import Check, Put
from threadkeep._summaries.summarizer import Material, Summarizer, read_material

JOB = "summary"

_ORDER, _CANDIDATE = keys.SUMMARY + b"o", keys.SUMMARY + b"c"
_MOST_PARTS = 20  # so that importing a long history does not run up a bill unasked
_logger = logging.getLogger("threadkeep.summaries")


class _Placed(msgspec.Struct, frozen=True):
    """The summary that was last asked for, as it is stored."""

    occasion: str
    order: SummarySpec
    failure: str = ""


class BackgroundSummaries:
    """Orders one session's summaries from the job queue, and hands the finished ones back."""

    def __init__(self, log: Log, queued: Callable[[], None]) -> None:
        self._log = log
        self._queued = queued

    def candidate(self, reader: Reader) -> Summary | None:
        return _candidate(self._log, reader)

    def ask(self, reader: Reader, occasion: str, spec: Callable[[], SummarySpec]) -> None:
        log = self._log
        stored = log.db.get(log.key, _ORDER)
        placed = read_struct(stored, _Placed) if stored else None
        if placed is None or placed.occasion != occasion:
            fresh = _Placed(occasion, spec(), placed.failure if placed else "")
            operations = [
                Put(log.key, _ORDER, msgspec.msgpack.encode(fresh), stored),
                *queue.JobSlot(log.db, JOB, log.key).enqueue(),
                Check(log.key, keys.HEAD, reader.head.encode()),
            ]
            # If another writer got in between, the next request asks again.
            if log.db.commit(operations):
                self._queued()

    def failure(self) -> str:
        stored = self._log.db.get(self._log.key, _ORDER)
        return read_struct(stored, _Placed).failure if stored else ""


def run_job(model: Model, claim: queue.ClaimedJob) -> None:
    for log, _ in catalog.load(claim.slot.db, [claim.slot.home]):
        try:
            _prepare(model, log, claim)
        except NotFoundError:
            return  # the session was deleted meanwhile


def _prepare(model: Model, log: Log, claim: queue.ClaimedJob) -> None:
    stored = log.db.get(log.key, _ORDER)
    if stored is None:
        return
    order = read_struct(stored, _Placed).order

    def read(reader: Reader) -> Material:
        earlier = _candidate(log, reader) or last_fold(reader)[1].summary
        return read_material(reader, earlier, order.end)

    mark, material = log.read(lambda reader: (reader.mark, read(reader)))
    if not material.passages:
        return
    try:
        summary = run_sync(
            Summarizer(SyncRuntime(), model, log, order).write(material, _MOST_PARTS)
        )
    except ModelError as error:
        _report(log, claim, str(error))
        # A bad answer is not asked for again on the same occasion: that is how loops start.
        if not isinstance(error, SummaryError):
            raise
        _logger.warning("A summary failed its checks and was not kept. explain() gives the cause.")
        return
    if not log.reader().holds(mark):
        return  # a failover or a prune took some of it while the model wrote
    claim.commit([Put(log.key, _CANDIDATE, compress(msgspec.msgpack.encode(summary)))])
    _report(log, claim, "")


def _report(log: Log, claim: queue.ClaimedJob, failure: str) -> None:
    failure = failure[:600].encode("utf-8", "replace").decode()
    while stored := log.db.get(log.key, _ORDER):
        new = msgspec.msgpack.encode(
            msgspec.structs.replace(read_struct(stored, _Placed), failure=failure)
        )
        if new == stored or claim.commit([Put(log.key, _ORDER, new, stored)]):
            return


def _candidate(log: Log, reader: Reader) -> Summary | None:
    stored = log.db.get(log.key, _CANDIDATE)
    if stored is None:
        return None
    candidate = read_struct(expand(stored), Summary)
    seq, fold = last_fold(reader)
    undone = fold.undoes and seq > candidate.read_upto
    overtaken = fold.summary and fold.summary.end >= candidate.end
    return None if undone or overtaken or candidate.read_upto > reader.upto else candidate
