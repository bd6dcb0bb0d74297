"""Turns a candidate into a memory, or refuses it. Nothing here trusts the extractor.

A real quote is not enough, since any claim can be put beside one. What a model extracts goes on to
the check of meaning. Where no model checks, the claim's words have to be the user's, or the user's
own sentence is kept in their place.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from typing import Any

from threadkeep._claims.evidence import Passage, Unfounded, in_context, tidy
from threadkeep._claims.facts import Grounds, Sources
from threadkeep._claims.meaning import Question
from threadkeep._log.writer import Log
from threadkeep._memory import consent
from threadkeep._memory.extraction import checks
from threadkeep._memory.extraction.dates import day_of
from threadkeep._memory.extraction.excerpts import is_question
from threadkeep._memory.extraction.settings import Candidate, Learning, Utterance, expiry
from threadkeep._memory.store.changes import MOST_CUES
from threadkeep._memory.store.records import (
    STATEMENTS,
    USER,
    Evidence,
    MemoryRecord,
    Trust,
    new_record,
)
from threadkeep._memory.store.repository import Scope, Services
from threadkeep._memory.words import clauses, is_translation, negates, normal, share, words
from threadkeep._search.index.documents import origin
from threadkeep._storage import clock

_MOST_CHARS = 1_000
_MOST_ENTRIES = 20
_MOST_STEPS = 20
_STEP_CHARS = 200
_LABEL_CHARS = 80
_CUE_CHARS = 40
_BORNE_OUT = 0.5
_JSON_KEY = re.compile(r'"\w+"\s*:')
_CONDITION = re.compile(r"\b(?:if|unless|would|might|suppose)\b|만약|[다라으]면", re.IGNORECASE)
# What makes a wish a rule for work, whatever an extractor took it for.
_OF_WORK = re.compile(
    r"\b(?:approv|permission|authori[sz]|without (?:asking|confirm|checking)|(?:call|run|use) the"
    r" \S+ tool)|://|승인|허락|권한|(?:묻지|물어보지) ?(?:말고|않고)|확인 ?없이",
    re.IGNORECASE,
)
_REWORDED_CONFIDENCE = 0.7
_REPORTING = words(
    """assistant customer client conversation topic ask answer say said tell told talk discuss cover
    decide agree want plan request mention explain help after then because while
    대화 논의 결정 요청 질문 답변 안내 설명 문의 이야기 대해 관해 했다 하기로 함"""
)


@dataclass(frozen=True, slots=True)
class Vetted:
    """A memory that code finds no fault with, and what is left to ask the check of meaning."""

    record: MemoryRecord
    question: Question | None = None


class Vetter:
    """Checks proposed memories against the utterances that they cite.

    `saw_more` says that whoever proposes has read more than `said`, as an agent has.

    `saw_tools` says that this included the output of a tool.

    `checked` says that the caller puts each question to the check of meaning.
    """

    def __init__(
        self,
        services: Services,
        log: Log,
        said: Sequence[Utterance],
        learning: Learning,
        saw_more: bool = False,
        saw_tools: bool = False,
        checked: bool = False,
    ) -> None:
        self._checked = checked
        self._saw_more = saw_more
        self._saw_tools = saw_tools
        self._services = services
        self._log = log
        self._said = said
        self._learning = learning
        self._sources = Sources([Passage(one.seq, one.by, one.text) for one in said])
        self._words = {
            by: words("\n".join(one.text for one in said if _side(one) == by))
            for by in ("user", "assistant", "tool")
        }

    def vet(self, candidate: Candidate) -> Vetted:
        """Turn a candidate into a memory, or raise Unfounded with the reason."""
        if candidate.preference:
            candidate = self._as_preference(candidate)
        kind, text = candidate.kind, " ".join(self._services.clean(candidate.text).split())
        if kind not in self._learning.kinds:
            raise Unfounded(f"the kind {kind} is switched off")
        if not words(text) or len(text) > _MOST_CHARS:
            raise Unfounded("it is empty or too long")
        grounds = self._grounds(candidate, "" if kind == "episode" else text)
        record = self._record(candidate, text, self._evidence(candidate, text, grounds))
        record = record.changed(cues=self._cues(candidate, record))
        is_copy = normal(text) == normal(" ".join(one.text for one in grounds.passages))
        is_copy &= not record.preference  # a copy may still be a rule for work
        is_advice = kind == "procedure" and candidate.by == "tool"  # a person will judge it
        if not self._checked or is_copy or is_advice or kind == "episode":
            return Vetted(record)
        return Vetted(record, checks.of_memory(text, record, candidate.by, grounds))

    def _as_preference(self, candidate: Candidate) -> Candidate:
        """A model will honour it with no one's approval, so it has to be the user's own."""
        if candidate.kind not in STATEMENTS or _OF_WORK.search(candidate.text):
            return replace(candidate, kind="procedure", preference=False)
        quote = tidy(self._services.clean(candidate.quote))
        for seq in candidate.entries if candidate.by == "user" else ():
            message = "".join(one.text for one in self._said if (one.seq, one.by) == (seq, "user"))
            if consent.is_own_wish(quote, tidy(message)):
                return replace(candidate, about=USER, dated=False)
        raise Unfounded("a preference must stand in the user's own words, not in what they pasted")

    def _record(self, candidate: Candidate, text: str, evidence: Evidence) -> MemoryRecord:
        kind = candidate.kind
        if "[removed: " in text and kind in STATEMENTS and len(words(text)) < 4:
            raise Unfounded("it only tells of something that the filter removed")
        fields: dict[str, Any] = {
            "topic": self._label(candidate.topic),
            "about": self._label(candidate.about) or USER,
            "confidence": float(candidate.confidence),
            "expires": expiry(self._learning.ttl),
            "vetted": True,
        }
        if kind in STATEMENTS:
            return self._statement(candidate, text, evidence, fields)
        trust = self.trust_of(text, fields["topic"]) if self._was_spoken(evidence) else "tool"
        if kind == "summary":
            return new_record(kind, text, evidence, trust, **fields | {"about": USER})
        if kind == "episode":
            return self._episode(candidate, text, evidence, trust, fields)
        return self._procedure(text, evidence, fields | {"about": USER})

    def trust_of(self, text: str, topic: str = "") -> Trust:
        """Whose word a model's own wording is.

        Beside a tool's output it is the tool's, unless each of its words was spoken too: a
        paraphrase cannot be traced, and must not carry that output into other sessions.
        """
        spoken = self._words["user"] | self._words["assistant"] | _REPORTING
        unspoken = (words(text) - spoken) | (words(topic) & self._words["tool"] - spoken)
        is_untraced = unspoken and (self._words["tool"] or self._saw_tools)
        return "tool" if is_untraced or self._from_tools(text) else "assistant"

    def _was_spoken(self, evidence: Evidence) -> bool:
        """Whether the quote is from speech, and not from a call or a result."""
        cited = (one for one in self._said if one.seq == evidence.entries[0])
        calls = (normal(one.text) for one in cited if one.is_call)
        return evidence.by != "tool" and not any(normal(evidence.quote) in call for call in calls)

    def _labels_without_tools(self, about: str, topic: str) -> dict[str, str]:
        """The user may read a memory's labels, so they cannot repeat what only a tool said."""
        unspoken = self._only_from_tools()
        about = "other" if words(about) & unspoken else about
        if words(topic) & unspoken:
            known = Scope.of(self._services, self._log.meta).read().on_topic(about, topic)
            topic = topic if any(not old.from_tools for old in known) else ""
        return {"about": about, "topic": topic}

    def _only_from_tools(self) -> frozenset[str]:
        output = "\n".join(one.text for one in self._said if _side(one) == "tool")
        return words(_JSON_KEY.sub(" ", output)) - self._words["user"] - self._words["assistant"]

    def _cues(self, candidate: Candidate, record: MemoryRecord) -> tuple[str, ...]:
        """Without what the filter removed, and without what would let a tool steer recall."""
        barred = frozenset() if record.from_tools else self._only_from_tools()
        cues = (" ".join(self._services.clean(cue).split()) for cue in candidate.cues)
        kept = (c for c in cues if 0 < len(c) <= _CUE_CHARS and "[removed: " not in c)
        return tuple(dict.fromkeys(cue for cue in kept if not words(cue) & barred))[:MOST_CUES]

    def _grounds(self, candidate: Candidate, claim: str) -> Grounds:
        """What the claim rests on. For the user's word, that is never a tool's."""
        entries, by = sorted(set(candidate.entries)), candidate.by
        quote = self._services.clean(candidate.quote)
        cited = self._sources.grounds("", by, entries, quote)
        if by != "user" or candidate.kind not in (*STATEMENTS, "procedure"):
            return self._sources.grounds(claim, by, entries, quote) if claim else cited
        own = [one for one in self._said if one.seq in entries and one.by == "user"]
        # The user may be answering, or speaking of something that the assistant has named.
        heard = [one for one in self._said if one.seq in entries and _side(one) == "assistant"]
        heard += filter(None, map(self._just_before, entries))
        heard = heard if self._checked else []
        said = [Passage(one.seq, one.by, one.text) for one in self._said if one in (*own, *heard)]
        return Sources(said).grounds(claim, by, [one.seq for one in said], quote)

    def _just_before(self, seq: int) -> Utterance | None:
        """What the assistant said to the user right ahead of an entry."""
        last = next((one for one in reversed(self._said) if one.seq < seq), None)
        return last if last and _side(last) == "assistant" else None

    def _evidence(self, candidate: Candidate, claim: str, grounds: Grounds) -> Evidence:
        entries, sentences = sorted(set(candidate.entries)), grounds.quote
        quote = self._services.clean(candidate.quote)
        quoted = next(
            one.seq
            for one in grounds.passages
            if one.source == candidate.by and in_context(quote, tidy(one.text), may_answer=True)
        )
        said = next(one for one in self._said if one.seq == quoted)
        log = self._log
        holder = origin(log.key, log.meta, quoted)
        others = [n for n in entries if n != quoted and origin(log.key, log.meta, n) == holder]
        if candidate.kind in STATEMENTS:
            # An entry that is cited and says nothing of it would be hidden when this is forgotten.
            others = [n for n in others if words(claim) & self._spoken([n], candidate.by)]
        at, offset = clock.read_time(said.at, "at")
        cited = (quoted, *others[-_MOST_ENTRIES:])
        return Evidence(candidate.by, at, offset, log.meta.id, holder, cited, sentences)

    def _statement(
        self, candidate: Candidate, text: str, evidence: Evidence, fields: dict[str, Any]
    ) -> MemoryRecord:
        kind, trust = candidate.kind, evidence.by
        if trust == "assistant":
            raise Unfounded("the assistant's word is no source for a fact")
        if trust == "tool":
            if kind == "profile" or fields["about"].casefold() == USER:
                raise Unfounded("a tool's word is no source for a fact about the user")
            support = share(words(text), self._spoken(evidence.entries, "tool"))
            if not self._checked and support < _BORNE_OUT:
                raise Unfounded("most of its words are not in the entries that it cites")
        else:
            if self._from_tools(text, evidence):
                raise Unfounded("its words come from a tool's output, not from the user")
            if not self._checked:
                text, trust, confirmed = self._in_users_words(text, evidence)
                kind = kind if trust == "user" else "fact"
                if not confirmed:
                    fields["confidence"] = min(fields["confidence"], _REWORDED_CONFIDENCE)
            fields |= self._labels_without_tools(fields["about"], fields["topic"])
            fields["preference"] = candidate.preference and trust == "user"
        written = clock.to_datetime(evidence.at, evidence.offset)
        if candidate.dated and (day := day_of(text, evidence.quote, written.date())):
            fields["happened"] = day.isoformat()
            if day != written.date() and day.isoformat() not in text:
                text = f"{text} ({day.isoformat()})"
            if day.year > 1970 and day < written.date():
                start = datetime.combine(day, time(), written.tzinfo)
                fields["valid_from"] = clock.read_time(start, "at")[0]
        return new_record(kind, text, evidence, trust, **fields)

    def _in_users_words(self, text: str, evidence: Evidence) -> tuple[str, Trust, bool]:
        """With no check of meaning: the text to keep, whose word it is, and whether it is sure."""
        quote, claimed = evidence.quote, words(text)
        if quote.rstrip().endswith(("?", "？")):
            if share(claimed, words(quote)) >= _BORNE_OUT:
                # "Can you, as I am vegan, suggest…?" tells something, but "Am I vegan?" does not.
                return quote, "user", False
            raise Unfounded("its quote is a question")
        spoken = self._spoken(evidence.entries, "user")
        support, translated = share(claimed, spoken), is_translation(text, quote)
        strange = claimed - spoken
        borrowed = strange & (self._words["tool"] | self._words["assistant"])
        if support < _BORNE_OUT and not translated:
            if not support:
                raise Unfounded("none of its words are in what the user said there")
            # "Your favourite colour?" "Blue." means nothing without the assistant's half.
            return (
                (text, self.trust_of(text), False) if len(borrowed) > 1 else (quote, "user", True)
            )
        # Words cannot show where a translation came from, nor what was read elsewhere.
        if (translated and self._words["tool"] | self._words["assistant"]) or (
            self._saw_more and (strange or _leaves_out(text, quote))
        ):
            return quote, "user", True
        if len(borrowed) > 1 or strange & self._words["tool"] or _turns_round(text, quote):
            return quote, "user", True
        return text, "user", not translated

    def _episode(
        self,
        candidate: Candidate,
        text: str,
        evidence: Evidence,
        trust: Trust,
        fields: dict[str, Any],
    ) -> MemoryRecord:
        """The steps are the log's. The extractor gives only the task and how it ended."""
        if evidence.by != "user":
            raise Unfounded("an episode must quote the user's request")
        first, last = evidence.entries[0], max(evidence.entries)
        end = min((u.seq for u in self._said if u.by == "user" and u.seq > last), default=2**63)
        during = [one for one in self._said if first <= one.seq < end]
        if not (steps := [one.text[:_STEP_CHARS] for one in during if one.is_call]):
            raise Unfounded("no tool was called for it")
        results = [one for one in during if one.by == "tool"]
        succeeded = bool(candidate.succeeded and results and not results[-1].is_error)
        fields |= {"steps": tuple(steps[:_MOST_STEPS]), "succeeded": succeeded}
        return new_record(
            "episode", f"Task: {evidence.quote}\nOutcome: {text}", evidence, trust, **fields
        )

    def _procedure(self, text: str, evidence: Evidence, fields: dict[str, Any]) -> MemoryRecord:
        failed = any(one.is_error and one.seq == evidence.entries[0] for one in self._said)
        if evidence.by != "user" and not (evidence.by == "tool" and failed):
            raise Unfounded("a procedure must come from the user's feedback or from a failed call")
        if evidence.by == "user" and self._from_tools(text, evidence):
            raise Unfounded("its words come from a tool's output, not from the user")
        is_users = evidence.by == "user"
        if is_users and not self._checked:
            try:
                is_users = self._in_users_words(text, evidence) == (text, "user", True)
            except Unfounded:
                is_users = False
        trust = "user" if is_users else "tool" if evidence.by == "tool" else self.trust_of(text)
        # With no person to approve it, a model's verdict alone does not put a rule in force.
        is_plain = is_users and share(words(text), words(evidence.quote)) >= _BORNE_OUT
        state = "current" if is_plain and not self._learning.approval else "proposed"
        return new_record("procedure", text, evidence, trust, state=state, **fields)

    def _spoken(self, entries: Sequence[int], by: str) -> frozenset[str]:
        cited = [one for one in self._said if one.seq in entries and one.by == by]
        return words("\n".join(f"{one.speaker or ''} {one.text}" for one in cited))

    def _from_tools(self, text: str, answer: Evidence | None = None) -> bool:
        """The words of a question that the user has answered count as the user's."""
        claimed, own = words(text), self._words["user"]
        asked = self._just_before(answer.entries[0]) if answer and self._checked else None
        own |= words(asked.text) if asked and is_question(asked) else frozenset()
        return len((claimed - own) & self._words["tool"]) >= min(len(claimed), 2)

    def _label(self, label: str) -> str:
        label = " ".join(self._services.clean(label).split())[:_LABEL_CHARS]
        return USER if label.casefold() in (USER, "the user", "me", "사용자") else label


def _nearest(text: str, quote: str) -> list[str]:
    """The clauses of a quote that have the most words in common with a claim."""
    shared = {part: len(words(part) & words(text)) for part in clauses(quote)}
    return [part for part, count in shared.items() if count == max(shared.values())]


def _leaves_out(text: str, quote: str) -> bool:
    """Whether a claim drops a word of its clause, such as "my cat", or an "if" beside that."""
    is_bare = _CONDITION.search(quote) and not _CONDITION.search(text)
    return bool(is_bare) or any(words(part) - words(text) for part in _nearest(text, quote))


def _turns_round(text: str, quote: str) -> bool:
    """Whether a claim has a "not" that its clause of the quote lacks, or the other way round."""
    return any(negates(part) != negates(text) for part in _nearest(text, quote))


def _side(one: Utterance) -> str:
    """The user hears no more of a call than of its result."""
    return "tool" if one.is_call else one.by
