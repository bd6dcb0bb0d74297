"""Picks out of a transcript the texts that a count would lose. Each is quoted, never reworded."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from threadkeep._context.task.outcomes import find_cause
from threadkeep._handover.build.tally import subject_of
from threadkeep._handover.build.transcript import AnsweredCall, Transcript, failure_of
from threadkeep._handover.schema.parts import Item
from threadkeep._log.pins import Citation, Speaker
from threadkeep._storage import clock

GROUNDS, COSTLY = "grounds", "costly"
PART = ", in part"
_EXCERPT_CHARS = 1200
_COSTLY_WAIT = 10 * clock.SECOND
_USUAL = 3  # results that must agree before another is the odd one out
_DIFF = re.compile(r"^(?:diff --git |--- .*\n\+\+\+ |@@ -\d)", re.MULTILINE)
_CONFIG = re.compile(r"\.(?:toml|ya?ml|ini|cfg|conf|properties)\b|config\.\w+|Dockerfile")
_NUMBERS = re.compile(r"\d+(?:\.\d+)?")


def notable_results(transcript: Transcript) -> Iterator[Item]:
    """The newest of each failure, odd results out, diffs, config, and what took long to get."""
    odd = _odd_ones(transcript.exchanges)
    newest: dict[object, Item] = {}
    for one in transcript.exchanges:
        failure, start = failure_of(one), 0
        if failure is not None:
            kind, start = "failure", _trace_start(one.text)
        elif one.source in odd:
            kind = "odd result"
        elif diff := _DIFF.search(one.text):
            kind, start = "diff", diff.start()
        elif one.call and _CONFIG.search(subject_of(one)):
            kind = "config"
        elif one.waited >= _COSTLY_WAIT:
            kind = COSTLY
        else:
            continue
        if one.text.strip():
            about = one.source if one.source in odd else subject_of(one)
            key = (kind, one.tool, about if failure is None else failure)
            newest[key] = _excerpt(kind, one.text, start, "tool", one.source)
    yield from newest.values()


def grounds_of(decisions: Sequence[Item], transcript: Transcript) -> Iterator[Item]:
    """What this session's entries say, where an irreversible decision cites them."""
    for decision in decisions:
        for source in decision.sources if decision.irreversible else ():
            if source.hop == transcript.hop and source.seq is not None:
                for passage in transcript.passages(source.seq):
                    if passage.text.strip():
                        cited = transcript.cite(source.seq)
                        yield _excerpt(GROUNDS, passage.text, 0, passage.source, cited)


def _quoted(kind: str, text: str, by: Speaker, source: Citation) -> Item:
    return Item(text=text, by=by, kind=kind, sources=(source,))


def _excerpt(kind: str, text: str, start: int, by: Speaker, source: Citation) -> Item:
    if len(text) <= _EXCERPT_CHARS:
        return _quoted(kind, text, by, source)
    start += len(text[start:]) - len(text[start:].lstrip())
    part = text[start : start + _EXCERPT_CHARS]
    if start + len(part) < len(text) and (end := part.rfind("\n")) > len(part) // 2:
        part = part[:end]
    return _quoted(kind + PART, part, by, source)


def _trace_start(text: str) -> int:
    """Far enough ahead of the line that names the failure to show what led to it."""
    cause = find_cause(text)
    named = cause.start() if cause else 0
    lead = max(named - _EXCERPT_CHARS * 2 // 3, 0)
    return lead and (text.find("\n", lead, named) + 1 or lead)


def _odd_ones(exchanges: Sequence[AnsweredCall]) -> set[Citation]:
    repeats: dict[object, list[AnsweredCall]] = {}
    for one in exchanges:
        repeats.setdefault((one.tool, subject_of(one)), []).append(one)
    odd: set[Citation] = set()
    for series in repeats.values():
        if len(series) > _USUAL:
            shapes = [_NUMBERS.sub(_magnitude, one.text) for one in series]
            counts = Counter(shapes)
            if max(counts.values()) >= max(_USUAL, len(series) // 2):
                pairs = zip(series, shapes, strict=True)
                odd.update(one.source for one, shape in pairs if counts[shape] == 1)
    return odd


def _magnitude(number: re.Match[str]) -> str:
    return "#" * len(number[0].partition(".")[0])
