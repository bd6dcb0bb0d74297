"""Reads messages into facts: what the user asked, what was done, and the values that came up."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from threadkeep._context.entries import Fact, FoundIdentifier
from threadkeep._context.task import excerpts
from threadkeep._context.task.excerpts import Value, compact, listed, one_line, spread, values_of
from threadkeep._context.task.outcomes import failure_in, parsed, refusal_in
from threadkeep._context.task.tables import abridged
from threadkeep._log import edits
from threadkeep._log.entries import EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._messages.convert import stand_in
from threadkeep._messages.record import Record
from threadkeep._plain import fingerprint
from threadkeep._privacy.ends import masked_ends
from threadkeep._privacy.filter import mask_credentials
from threadkeep._privacy.structures import masked
from threadkeep._providers.parts import Call, Media, Message, Result

T = TypeVar("T")

_REPLY_CHARS = (300, 1200)
_OUTPUT_CHARS = (800, 1100, 1500, 2400, 4400)
_BRIEF_CHARS, _FIELDS_CHARS, _LONGEST_ABRIDGED = 50, 1600, 100_000  # of a JSON result
LONG_REQUEST = 1500  # characters
NO_TEXT = "returned no text"
_FORM = 60  # characters; a shorter first line, such as a traceback's, recurs with no template
_MOST_VALUES, _MOST_PROSE_VALUES = 40, 8
_MOST_REPEATS = 20  # whose entries are remembered; all are counted
_LONGEST_READ, _READ_AT_EACH_END = 256 << 10, 4_000  # characters
_RECENT_MESSAGES = 1000  # before these, only the opening request and rules could win any room
_NOTE_TOOL = "take_note"  # its notes are shown anyway
_GREETING = re.compile(r"\W*(?:(?:hi|hello|hey|good (?:morning|afternoon|evening))\b|안녕)", re.I)
_CLOSING = re.compile(
    r"\b(?:thanks?|appreciate|(?:good)?bye|that['’]s (?:all|it))\b|감사|고마|고맙|수고|안녕히", re.I
)
_LOOKS_UP = re.compile(
    r"(?:^|[_.-])(?:get|list|search|read|find|look|lookup|fetch|query|view|show|think|calculate"
    r"|describe|grep|glob)(?:$|[_.A-Z-])"
)


def read_facts(reader: Reader, end: int, known: Iterable[Fact]) -> tuple[Fact, ...]:
    """The facts of all the messages before entry `end`. Those that were pruned must be `known`."""
    watermark = reader.head.watermark
    entries = [*reader.before(end).entries(), *reader.indexed(EntryIndex.EDITS, end)]
    standing = (s for s in edits.standing(entries, Kind.MESSAGE) if s.original.seq >= watermark)
    messages = [(s.original.seq, Record.from_body(s.body(reader)).message) for s in standing]
    pruned = without_pruned((fact for fact in known if fact.seq < watermark), watermark)
    return (*pruned, *counted(facts_of(messages, is_start=watermark <= 1)))


def without_entry(facts: Iterable[Fact], seq: int) -> tuple[Fact, ...]:
    """The facts that stand once an entry is gone. A repeated call is counted once less."""
    left = []
    for fact in facts:
        if seq not in fact.entries:
            left.append(fact)
        elif fact.kind == "call":
            pairs = zip(fact.entries[::2], fact.entries[1::2], strict=False)
            if rest := tuple(entry for pair in pairs if seq not in pair for entry in pair):
                gone = (len(fact.entries) - len(rest)) // 2
                left.append(fact.changed(entries=rest, count=fact.count - gone))
    return tuple(left)


def facts_of(
    messages: Sequence[tuple[int, Message]], *, is_start: bool, before: str = ""
) -> list[Fact]:
    """The facts of these entries, in order.

    `is_start` says that the user said nothing earlier, and `before` is what they said last.
    """
    facts: list[Fact] = []
    asked: dict[str, deque[tuple[int, Call]]] = {}
    for place, (seq, message) in enumerate(messages):
        is_recent = len(messages) - place <= _RECENT_MESSAGES
        if message.author == "user" and (said := _with_attachments(message)).strip():
            if is_recent or is_start or _has_rule(message.text):
                handle = f"tk:{seq}.{len(message.results)}"
                read = partial(_said, seq, said, handle, before, is_first=is_start)
                facts.append(_once(message, (seq, before, is_start), read))
            is_start, before = False, said
        elif is_recent and message.text.strip():
            facts += _once(message, seq, partial(_remarks, seq, message))
        if not is_recent:
            continue
        # Models reuse ids: a result belongs to the newest reply that has its id.
        for call in message.calls:
            if (earlier := asked.get(call.id)) and earlier[-1][0] != seq:
                facts += (_called(*one, None, one[0], 0) for one in asked.pop(call.id))
            asked.setdefault(call.id, deque()).append((seq, call))
        for position, result in enumerate(message.results):
            at, made = asked[result.id].popleft() if asked.get(result.id) else (seq, None)
            if made is None or made.name != _NOTE_TOOL:
                facts.append(_called(at, made, result, seq, position))
    facts += (_called(at, call, None, at, 0) for calls in asked.values() for at, call in calls)
    return sorted(facts, key=lambda fact: fact.seq)


def _with_attachments(message: Message) -> str:
    """The text, and a word for each file, lest the model answer as if it could still see that."""
    gone = (stand_in(part).text for part in message.parts if isinstance(part, Media))
    return " ".join(filter(None, [message.text, *dict.fromkeys(gone)]))


def counted(facts: Iterable[Fact]) -> list[Fact]:
    """The facts with each repeated call once, where it was last made."""
    found: dict[object, Fact] = {}
    for place, fact in enumerate(facts):
        if old := found.pop(fact.key or place, None):
            entries = (*old.entries, *fact.entries)[-2 * _MOST_REPEATS :]
            fact = fact.changed(count=old.count + fact.count, entries=entries)
        found[fact.key or place] = fact
    return list(found.values())


def without_pruned(facts: Iterable[Fact], watermark: int) -> list[Fact]:
    """The facts after a prune. Of a pruned message, the identifiers stay and the words go."""
    return [
        _values(fact.seq, fact.values).changed(entries=fact.entries) if is_pruned else fact
        for fact in facts
        if not (is_pruned := fact.seq < watermark) or fact.values
    ]


def from_identifiers(found: Iterable[FoundIdentifier]) -> list[Fact]:
    by_entry: dict[int, list[Value]] = {}
    for one in found:
        by_entry.setdefault(one.seq, []).append((one.field, one.value))
    return [_values(seq, tuple(by_entry[seq])) for seq in sorted(by_entry)]


def _said(seq: int, text: str, handle: str, before: str, *, is_first: bool) -> Fact:
    """A turn of the user's. One that is cut says where the rest can be read."""
    text = _readable(text)
    values = spread(values_of(text), _MOST_PROSE_VALUES)

    def form(chars: int) -> str:
        if (short := excerpts.ends_and_rules(text, chars)) == text:
            return text
        lost = listed(one for one in values if one[1] not in short)
        return f"{short} [Shortened; handle {handle}.{f' It also held {lost}' * bool(lost)}]"

    return Fact(
        "user",
        (seq,),
        _growing(map(form, excerpts.USER_CHARS)),
        values,
        first=is_first,
        opens=is_first or opens_task(text, before),
        rule=excerpts.rule_strength(text),
    )


def _has_rule(text: str) -> bool:
    return bool(excerpts.rule_strength(text if len(text) <= _LONGEST_READ else _readable(text)))


def _readable(text: str) -> str:
    """Masked. Of a huge paste only the ends, since reading it all would hold the reply up."""
    if len(text) <= _LONGEST_READ:
        return mask_credentials(text)
    return masked_ends(text, mask_credentials, _READ_AT_EACH_END)


def opens_task(text: str, before: str) -> bool:
    """Whether a turn begins afresh: it greets after a farewell, or fills in the last one's form.

    Length alone says nothing, since a paste is long too.
    """
    line = text.partition("\n")[0][:LONG_REQUEST]
    is_form = not before or (len(line) >= _FORM and before.startswith(line))
    return (is_form and len(text) >= LONG_REQUEST) or bool(_GREETING.match(text) and closes(before))


def closes(text: str) -> bool:
    """Whether a turn thanks or takes leave."""
    return bool(_CLOSING.search(text[-300:]))


def _remarks(seq: int, message: Message) -> list[Fact]:
    """The assistant's words, or the identifiers in what a framework or the system wrote."""
    text = mask_credentials(message.text)
    values = spread(values_of(_structure(text)), _MOST_PROSE_VALUES)
    if message.author == "assistant":
        forms = _growing(one_line(text, chars) for chars in _REPLY_CHARS)
        return [Fact("assistant", (seq,), forms, values)]
    return [_values(seq, values)] if values else []


def _values(seq: int, values: tuple[Value, ...]) -> Fact:
    return Fact("values", (seq,), ("",), values)


def _called(asked: int, call: Call | None, result: Result | None, seq: int, position: int) -> Fact:
    """A call in three lengths: with its outcome, with its identifiers too, and nearly whole."""
    read = partial(_read_call, asked, call, result, seq, position)
    return _once(result or call, (asked, seq, call and id(call)), read)


def _once(source: object, place: object, read: Callable[[], T]) -> T:
    """What a message or a part gives at this place. It caches that, as reductions ask again."""
    known: tuple[object, T] | None = vars(source).get("_fact")
    if known is None or known[0] != place:
        known = vars(source)["_fact"] = place, read()
    return known[1]


def _read_call(asked: int, call: Call | None, result: Result | None, seq: int, at: int) -> Fact:
    name, given = (call.name, masked(call.input)) if call else ("unknown", {})
    text = mask_credentials(result.text) if result else ""
    value = _structure(text)
    is_prose = isinstance(value, str)
    failure = failure_in(text, result.is_error) if result else None
    failure = refusal_in(text) if failure is None and is_prose else failure
    most = _MOST_PROSE_VALUES if is_prose else _MOST_VALUES
    values = spread([*spread(values_of(given), 12), *spread(values_of(value), most)], most + 12)

    def line(arguments: str, chars: int) -> str:
        if result is None:
            outcome = "has no recorded result"
        elif failure is not None:
            outcome = f'failed: "{one_line(failure, 200)}"'
        elif not text.strip():
            outcome = NO_TEXT
        elif is_prose:
            outcome = f'returned "{one_line(text, chars)}"'
        elif chars > _BRIEF_CHARS and len(text) < _LONGEST_ABRIDGED:
            outcome = f"returned {abridged(value, chars, given) or _outline(value)}"
        elif len(text) < chars * 4 and len(whole := compact(value, 200)) <= chars * 2:
            outcome = f"returned {whole}"
        else:
            outcome = f"returned {_outline(value)}"
        return f"{compact(name, 80)}({arguments}) {outcome}"

    def with_values(shown: str) -> str:
        rest = listed(one for one in values if one[1] not in shown)
        return f"{shown}, with {rest}" if rest else shown

    brief = line(_main_arguments(given), 110 if is_prose else _BRIEF_CHARS)
    arguments = excerpts.ends(compact(given, 1200 if failure is not None else 300)[1:-1], 1600)
    full = with_values(line(arguments, 300 if is_prose else _FIELDS_CHARS))
    handle = f" [tk:{seq}.{at}]" if len(text) > 300 else ""
    longer = (n for n in _OUTPUT_CHARS if is_prose and failure is None and len(text) > n // 2)
    quotes = (f"{compact(name, 80)}({arguments}) returned {compact(text, n)}" for n in longer)
    return Fact(
        "call",
        (asked, seq),
        (brief, with_values(brief), full + handle, *(quote + handle for quote in quotes)),
        values,
        key=fingerprint([name, repr(given), text if failure is None else failure])[:12],
        failed=failure is not None,
        acts=not _LOOKS_UP.search(name),
    )


def _main_arguments(given: dict[str, Any]) -> str:
    """The arguments that fit on a short line. Those that name something go first."""
    pairs = {key: compact({key: value}, 130)[1:-1] for key, value in given.items()}
    kept, room = set(), 180
    for key in sorted(pairs, key=lambda k: (not any(values_of({k: given[k]})), len(pairs[k]))):
        if len(pairs[key]) <= room:
            kept.add(key)
            room -= len(pairs[key])
    return ", ".join([*(pairs[key] for key in pairs if key in kept), *"…" * (kept != set(pairs))])


def _outline(value: Any) -> str:
    if isinstance(value, list):
        return f"{len(value)} item{'s' * (len(value) != 1)}"
    telling = ("errors", "status", "state", "reason", "message")
    status = {key: value[key] for key in telling if value.get(key) not in (None, [], "")}
    return f"{one_line(compact(status, 80)[:-1], 160)}, …}}" if status else "{…}"


def _structure(text: str) -> Any:
    value = parsed(text)
    return value if isinstance(value, dict | list) else text


def _growing(forms: Iterable[str]) -> tuple[str, ...]:
    """The distinct forms, less any that is no shorter than a fuller one."""
    found = list(dict.fromkeys(forms))
    return tuple(f for n, f in enumerate(found) if all(len(f) < len(g) for g in found[n + 1 :]))
