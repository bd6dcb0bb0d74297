"""Reads what a session said since it was last learned from.

Only messages are read, so a summary, a pin or a recalled memory never passes for speech.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import islice, pairwise

from threadkeep._claims.evidence import passages
from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._log import edits
from threadkeep._log.entries import Entry, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.writer import Log
from threadkeep._memory.extraction.settings import Utterance
from threadkeep._memory.recall.viewer import MEMORY_TOOLS
from threadkeep._memory.store.records import MemoryKind
from threadkeep._memory.store.repository import CURSOR, Repository, Services
from threadkeep._memory.words import words
from threadkeep._messages.record import Record
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._providers.parts import Call, Message, Result
from threadkeep._search.index.documents import suppressed
from threadkeep._search.text.passages import spoken
from threadkeep._storage import clock, keys

_ENTRIES_AT_ONCE = 400
_CHUNK_CHARS = 2_000
_MOST_CHARS = {"user": 40_000, "assistant": 4_000, "tool": 2_000}
_SMALL_TALK = words(
    """hi hello hey thanks thank ok okay yes yeah yep sure bye goodbye good great nice cool fine
    morning night evening please lol haha hmm oh wow got see later much lot doing going well right
    안녕 감사 고마워 고맙습니다 네 예 응 아니요 좋아 좋네요 알겠어요
    그래 잘 수고 반가워 반갑습니다"""
)
_YES_OR_NO = re.compile(r"\W*(?:yes|yeah|yep|no|nope|not|sure|right|네|예|응|아니)", re.IGNORECASE)
_POINTS_BACK = re.compile(
    r"\b(?:that|this|those|these)\b|[그이저](?:거|것|런|렇게)|그만", re.IGNORECASE
)
_SHORT_CHARS = 120
_LOOK_BACK = 16  # entries


@dataclass(frozen=True, slots=True)
class Excerpt:
    """A stretch of a session to learn from, which ends at entry `upto`."""

    said: Sequence[Utterance]
    upto: int


def cursor(repo: Repository, log: Log) -> int:
    """The last entry that was learned from. A fork starts where its ancestors had got to."""
    reaches = [*log.meta.ancestry, (log.key, 2**63)]
    rows = ((repo.row(CURSOR + holder), last) for holder, last in reaches)
    return max((min(keys.read_number(row), last) for row, last in rows if row), default=0)


def read_next(services: Services, namespace: Namespace, log: Log, until: int) -> Excerpt | None:
    """Read the next stretch to learn from, or None once all up to `until` is done."""
    if (done := cursor(Repository(namespace), log)) >= until:
        return None
    hidden = suppressed(namespace, log.key, log.meta)

    def read(reader: Reader) -> Excerpt:
        entries = list(islice(reader.entries(done + 1), _ENTRIES_AT_ONCE))
        upto = entries[-1].seq if entries else until
        # A fork's edit, or a late one, may say something new in a message that was read before.
        again = {edits.target(one): one for one in entries if _replaces_message(one, done)}
        said = utterances(services, reader, [*reader.pick(sorted(again)), *entries], hidden)
        if upto < reader.upto and (cut := _last_turn(said)) and said[cut].seq > done + 1:
            return Excerpt(said[:cut], said[cut].seq - 1)
        return Excerpt(said, upto)

    return log.read(read)


def _replaces_message(entry: Entry, upto: int) -> bool:
    is_edit = (entry.kind, entry.index) == (Kind.REPLACE, EntryIndex.EDITS)
    return is_edit and edits.target(entry) <= upto


def with_question(
    services: Services, namespace: Namespace, log: Log, said: Sequence[Utterance]
) -> Sequence[Utterance]:
    """Put the assistant's last turn ahead of a stretch that answers it or points at it."""
    if not said or said[0].by != "user":
        return said
    last = leading_up_to(services, namespace, log, said[0].seq)[-1:]
    points = len(said[0].text) <= _SHORT_CHARS and _POINTS_BACK.search(said[0].text)
    spoken = (one for one in last if one.by == "assistant" and not one.is_call)
    return [*(one for one in spoken if points or is_question(one)), *said]


def leading_up_to(services: Services, namespace: Namespace, log: Log, seq: int) -> list[Utterance]:
    """What was said just before an entry, whether or not it has been learned from."""
    hidden = suppressed(namespace, log.key, log.meta)

    def read(reader: Reader) -> list[Utterance]:
        entries = [*islice(reader.before(seq).backwards(), _LOOK_BACK)][::-1]
        return utterances(services, reader, entries, hidden)

    return log.read(read)


def is_question(one: Utterance) -> bool:
    return one.by == "assistant" and not one.is_call and ("?" in one.text or "？" in one.text)


def utterances(
    services: Services, reader: Reader, entries: Sequence[Entry], hidden: set[int]
) -> list[Utterance]:
    later = reader.indexed(EntryIndex.EDITS, entries[-1].seq + 1) if entries else ()
    said: list[Utterance] = []
    own_calls: set[str] = set()
    for one in edits.standing([*entries, *later], Kind.MESSAGE):
        message = Record.from_body(one.body(reader)).message
        own_calls.update(call.id for call in message.calls if call.name in MEMORY_TOOLS)
        if one.original.seq not in hidden:
            # An edit keeps its message's time, but counts as the later word on it.
            later_by = timedelta(microseconds=one.version is not one.original)
            told = _of_message(services, one.original, message, own_calls)
            said += (replace(part, at=part.at + later_by) for part in told)
    return said


def _of_message(
    services: Services, entry: Entry, message: Message, own_calls: set[str]
) -> Iterator[Utterance]:
    at = clock.to_datetime(entry.at, entry.offset)
    speaker = message.speaker and services.clean(message.speaker)
    for part in message.parts:
        if isinstance(part, Call | Result) and part.id in own_calls:
            continue
        for passage in passages(entry.seq, message.having([part])):
            # Masked before it is cut, or a secret across the cut would go unrecognised.
            most = _MOST_CHARS[passage.source]
            text = services.clean(spoken(passage.text, passage.source)[: most + 20_000])[:most]
            is_call, failed = isinstance(part, Call), isinstance(part, Result) and part.is_error
            for chunk in [text[:_CHUNK_CHARS]] if is_call else _chunks(text):
                yield Utterance(
                    entry.seq,
                    passage.source,
                    chunk,
                    at,
                    speaker=speaker,
                    is_call=is_call,
                    is_error=failed,
                )


def _chunks(text: str) -> Iterator[str]:
    while len(text) > _CHUNK_CHARS:
        ends = (text.rfind(mark, _CHUNK_CHARS // 2, _CHUNK_CHARS) for mark in ("\n", ". ", " "))
        cut = next((end + 1 for end in ends if end > 0), _CHUNK_CHARS)
        yield text[:cut]
        text = text[cut:]
    if text.strip():
        yield text


def split(excerpt: Excerpt, tokens: int) -> tuple[Excerpt, Excerpt | None]:
    """Split off as much as fits in `tokens`, in whole turns where possible, from the rest."""
    said, count = excerpt.said, 0
    while count < len(said) and (tokens := tokens - size(said[count : count + 1])) >= 0:
        count += 1
    if (count := max(count, 1)) >= len(said):
        return excerpt, None
    count = _last_turn(said[: count + 1]) or count
    return Excerpt(said[:count], said[count].seq - 1), Excerpt(said[count:], excerpt.upto)


def size(said: Sequence[Utterance]) -> int:
    return sum(text_tokens(one.text) + 25 for one in said)


def _last_turn(said: Sequence[Utterance]) -> int:
    turns = range(len(said) - 1, 0, -1)
    return next((i for i in turns if said[i].by == "user" and said[i].seq > said[i - 1].seq), 0)


def possible_kinds(said: Sequence[Utterance], kinds: Sequence[MemoryKind]) -> list[MemoryKind]:
    """List the kinds of memory that this could give. With none, no model needs to be asked."""
    by_user = [one for one in said if one.by == "user"]
    tells = any(words(one.text) - _SMALL_TALK for one in by_user)
    tells |= any(is_question(one) and _YES_OR_NO.match(to.text) for one, to in pairwise(said))
    acts, fails = any(one.is_call for one in said), any(one.is_error for one in said)
    possible = {
        "profile": tells,
        "fact": tells or any(one.by == "tool" for one in said),
        "summary": tells or acts,
        "episode": acts and bool(by_user),
        "procedure": tells or fails,
    }
    return [kind for kind in kinds if possible[kind]]
