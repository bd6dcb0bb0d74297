"""Adds transcripts to a store: only what is new, and only once everything has been checked.

It queues no job, so an import starts no call of a model or an embedder.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from threadkeep._errors import ConflictError, InputError, NotFoundError, OwnershipError
from threadkeep._log import catalog, descriptions, edits
from threadkeep._log.calls import ledger, spending
from threadkeep._log.catalog import open_log
from threadkeep._log.entries import Draft, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.tools import ledger as tool_runs
from threadkeep._log.writer import Log
from threadkeep._memory.store.repository import Services
from threadkeep._memory.store.stored_filter import StoredFilter
from threadkeep._messages.record import Record, may_be_response
from threadkeep._search.search import Search
from threadkeep._storage import clock
from threadkeep._storage.codec import unpack
from threadkeep._storage.database import Database
from threadkeep._storage.port import Operation
from threadkeep._transcripts import memories
from threadkeep._transcripts.conversation import (
    Conversation,
    TimedMessage,
    fingerprint,
    stored_turns,
)
from threadkeep._transcripts.transcript import Contents, Transcript, shared_length

_OTHER_CALL = "imported"


@dataclass(frozen=True, slots=True)
class Imported:
    """What an import did for one session: `added` of the transcript's `messages` were new.

    A branch counts only the messages that are its own. For a file of memories there is no
    session, and `memories` counts the new ones.
    """

    id: str
    user: str | None
    messages: int
    added: int
    memories: int = 0


def import_transcripts(
    db: Database,
    filter: StoredFilter,
    transcripts: Sequence[Transcript],
    progress: Callable[[], object] | None,
) -> list[Imported]:
    """Check every transcript against the store, then add each line's messages in one commit."""
    if not isinstance(transcripts, Sequence) or any(type(t) is not Transcript for t in transcripts):
        raise InputError("Give the list that threadkeep.read_transcripts() returned.")
    # Without the store's embedder, and with no cache to outlive the import.
    search = Search(db, mask=filter.mask, fingerprint=filter.fingerprint, cache_bytes=0)
    services = Services(db, search, filter, lambda: None)
    for transcript in transcripts:
        _check(db, transcript)
    results: dict[Transcript, list[Imported]] = {}
    homes: set[bytes] = set()
    copies: dict[str, list[str]] = defaultdict(list)
    # An original goes before its copies, and the latest chat ends up first in a listing.
    for transcript in sorted(transcripts, key=lambda t: (bool(t._facts.copied_from), t._last)):
        facts = transcript._facts
        if facts.memories:
            home, new = memories.add(services, facts)
            results[transcript] = [Imported(facts.id, facts.user, 0, 0, new)]
            homes.add(home)
        else:
            related = copies[facts.first_reply] if facts.first_reply else []
            contents = transcript._load()
            log = _start(db, facts, contents, related)
            results[transcript] = list(_add(log, transcript, contents))
            related.append(facts.id)
            homes |= set() if log.meta.user is None else {log.meta.home}
        if progress:
            progress()
    for home in homes:
        search.catch_up(home)
    return [result for transcript in transcripts for result in results[transcript]]


def _check(db: Database, transcript: Transcript) -> None:
    if transcript._facts.memories:
        return
    try:
        log = _open(db, transcript._facts, create=False)
    except NotFoundError:
        return
    except (OwnershipError, ConflictError) as error:
        raise type(error)(f"{transcript._where}: {error}") from None
    if not _may_branch(log, transcript):
        log.read(partial(_count_held, transcript, transcript._prints()))


def _may_branch(log: Log, transcript: Transcript) -> bool:
    """What was pruned cannot be compared, and would come back as a branch."""
    return transcript._facts.may_branch and not log.last_seen.watermark


def _open(db: Database, conversation: Conversation, *, create: bool) -> Log:
    """Open a conversation's log. One that names no user or app may continue any session."""
    user, app = (... if name is None else name for name in (conversation.user, conversation.app))
    private = conversation.private or None
    return open_log(db, conversation.id, user, app=app, private=private, create=create)


def _start(db: Database, facts: Conversation, contents: Contents, related: list[str]) -> Log:
    """Open a conversation's log. A copy starts as a fork, so that no call is counted twice."""
    names = [*related, facts.copied_from] if facts.copied_from else related
    if names and catalog.find(db, facts.id) is None:
        prints, starts = contents.prints_of(contents.lines[0]), []
        for log in filter(None, (catalog.find(db, name) for name in names)):
            meta = log.meta
            is_alike = (meta.user, meta.app, meta.private) == (facts.user, facts.app, facts.private)
            if is_alike and not log.last_seen.watermark:
                seqs, held = log.read(partial(_appended, facts))
                starts += [(n, seqs[n - 1], log)] if (n := shared_length(prints, held)) else []
        if starts:
            _, seq, original = max(starts, key=lambda start: start[0])
            with suppress(ConflictError):  # another import has just made it
                descriptions.write(catalog.fork(original, facts.id, seq), None)
    return _open(db, facts, create=True)


def _add(main: Log, transcript: Transcript, contents: Contents) -> Iterator[Imported]:
    facts, counted = transcript._facts, set[int]()
    current, has_moved = main, False
    for line in contents.lines:
        prints, is_current = contents.prints_of(line), line is contents.lines[0]
        is_strict = is_current and not _may_branch(main, transcript)
        log = main if is_strict else _holder(main, facts, prints, None if is_current else current)
        is_new = log.last_seen.seq == log.meta.base
        if is_new and (facts.archived or not is_current):
            descriptions.write(log, archived=True)
        if facts.title and descriptions.read(log).title is None:
            descriptions.write(log, facts.title[: descriptions.MAX_TITLE_LENGTH])
        if facts.may_branch:
            _finish_reply(log, facts, contents, line)
        added = log.decide(partial(_missing, transcript, contents, line))
        if is_current:
            current, has_moved = log, bool(added)
        elif has_moved and log.key != current.key and not log.last_seen.archived:
            _supersede(log, current, facts, len(line))
        yield Imported(log.meta.id, log.meta.user, len(set(line) - counted), added)
        counted.update(line)
    if facts.has_unfinished_calls:
        tool_runs.update(main, _hold_unanswered_calls)
    if facts.other_calls:
        _record_other_calls(main, facts)


def _supersede(old: Log, current: Log, facts: Conversation, length: int) -> None:
    """Archive what was the current line at an earlier import, unless it was continued here."""
    if len(old.read(partial(_appended, facts))[0]) <= length:
        descriptions.write(current, archived=facts.archived)
        descriptions.write(old, archived=True)


def _finish_reply(log: Log, facts: Conversation, contents: Contents, line: Sequence[int]) -> None:
    """Complete a reply that its agent was still logging at an earlier import, and its usage."""
    drafts = [contents.drafts[index] for index in line]
    responses = [n for n, draft in enumerate(drafts) if may_be_response(draft.body.data)]
    corrections: list[Operation] = []

    def size(record: Record) -> tuple[int, int]:
        return len(record.message.parts), record.usage.output if record.usage else 0

    def work(reader: Reader) -> tuple[list[Draft], None]:
        seqs, held = _appended(facts, reader)
        shared = shared_length(contents.prints_of(line), held)
        if (last := max((n for n in responses if n < shared), default=None)) is None:
            return [], None
        try:
            stored = edits.find_standing(reader, seqs[last])
        except NotFoundError:  # withdrawn
            return [], None
        body = drafts[last].body
        new = Record.from_body(unpack(body.data, body.blobs.__getitem__))
        first, now = map(Record.from_body, (reader.body(stored.original), stored.body(reader)))
        # A reply that someone has edited here stays as they left it.
        if not new.usage or not now.is_response or size(new) <= max(size(first), size(now)):
            return [], None
        corrections[:] = ledger.corrections(log.db, log.key, log.meta, seqs[last], new.usage)
        edit = edits.draft_edit(stored.original, body)
        edit.is_repeat = True
        return [edit], None

    if responses and log.last_seen.seq and not log.last_seen.watermark:
        log.decide(work, lambda _: corrections)


def _holder(main: Log, facts: Conversation, prints: Sequence[bytes], current: Log | None) -> Log:
    """Find the session that holds a line or its start, or fork one where the line leaves them.

    A branch is named after its messages up to its first own one, so a later export finds it again.
    The session of the `current` line never grows by another line.
    """
    log = main
    while True:
        seqs, held = log.read(partial(_appended, facts))
        if (shared := shared_length(prints, held)) == len(prints):
            return log
        name = f"{main.meta.id}~{hashlib.sha256(b''.join(prints[: shared + 1])).hexdigest()[:10]}"
        branch = catalog.find(log.db, name)
        may_grow = shared == len(held) and (current is None or log.key != current.key)
        if branch is None and may_grow:
            return log
        if branch is None:
            with suppress(ConflictError):  # another import has just made it
                return catalog.fork(log, name, seqs[shared - 1] if shared else 0)
            continue
        if branch.key == log.key:
            return log
        meta = main.meta
        catalog.require_match(branch.meta, meta.user, meta.app, meta.private)
        log = branch


def _appended(facts: Conversation, reader: Reader) -> tuple[list[int], list[bytes]]:
    """The entry numbers and prints of a session's messages, as they were before any edit."""
    entries = [entry for entry in reader.entries() if entry.kind is Kind.MESSAGE]
    records = (Record.from_body(reader.body(entry)) for entry in entries)
    prints = [fingerprint(TimedMessage(one), may_grow=facts.may_branch) for one in records]
    return [entry.seq for entry in entries], prints


def _count_held(transcript: Transcript, prints: Sequence[bytes], reader: Reader) -> int:
    # Compared first with what was appended, so that a withdrawn message does not come back.
    facts = transcript._facts
    _, held = _appended(facts, reader)
    if shared_length(prints, held) < min(len(prints), len(held)):
        held = [fingerprint(turn, may_grow=facts.may_branch) for turn in stored_turns(reader)]
        transcript._require_agreement(prints, held, f"what {reader.name} already holds")
    return len(held)


def _missing(
    transcript: Transcript, contents: Contents, line: Sequence[int], reader: Reader
) -> tuple[list[Draft], int]:
    """Draft the entries that the session lacks, and count the messages among them."""
    held = _count_held(transcript, contents.prints_of(line), reader)
    new = [contents.drafts[index] for index in line[held:]]
    return new + (contents.tools if new and not reader.latest(EntryIndex.INPUTS) else []), len(new)


def _record_other_calls(log: Log, facts: Conversation) -> None:
    logs = [log, *(one for one, _ in catalog.load(log.db, [key for key, _ in log.meta.ancestry]))]
    held = [c.usage for one in logs for c in spending.side_calls(one) if c.purpose == _OTHER_CALL]
    for call in facts.other_calls:
        if call.usage in held:
            held.remove(call.usage)
        else:
            at = clock.read_time(call.at, "time")[0] if call.at else None
            spending.record_call(log, _OTHER_CALL, call.model, call.usage, at)


def _hold_unanswered_calls(runs: tool_runs.Ledger) -> None:
    """Give each unanswered call an unknown outcome, so that it waits for a person."""
    reader = runs.reader
    for turn in stored_turns(reader):
        if calls := turn.record.message.calls:
            answered, moved_on = tool_runs.answered_calls(reader, turn.seq, calls)
            for position, call in enumerate(calls):
                run = tool_runs.new_run(reader, turn.seq, position, call, "started")
                if not (moved_on or position in answered or tool_runs.last_record(reader, run)):
                    runs.start(run, None)
