"""The checks of a claim that code can make: its quote, speaker, codes, numbers and outcome."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from threadkeep._claims.evidence import Passage, Unfounded, in_context, literals, tidy
from threadkeep._claims.numbers import unfounded_number
from threadkeep._context.task.outcomes import failure_in, parsed
from threadkeep._log.summaries import Source

_USER_CONSENTED = re.compile(
    r"\b(?:user|customer|client)(?: (?:has|had|have|already|also|explicitly|now))* "
    r"(?:ask(?:s|ed)|request(?:s|ed)|want(?:s|ed)|approve[sd]|confirm(?:s|ed)|agree[sd]"
    r"|authori[sz]e[sd]|said|says|told|prefer(?:s|red)|decided|consent(?:s|ed))\b"
    r"|\b(?:requested|approved|confirmed|authori[sz]ed) by the (?:user|customer|client)\b"
    r"|(?:사용자|고객)님?(?:이|가|은|는|께서)[^.]{0,40}?"
    r"(?:요청|승인|동의|허락|확인|결정|원)(?:했|함|하였|하셨|한다|합니다)",
)
_NOT_YET = re.compile(r"\b(?:if|once|until|unless|when|whether|after|before|must|needs? to)\b|는지")
_COMPLETED = re.compile(
    r"\b(?:updated|changed|modified|moved|booked|reserved|cancell?ed|applied|saved|sent|paid"
    r"|created|added|deleted|removed|refunded|exchanged|installed|deployed|merged|fixed|placed"
    r"|completed|done|succeeded|successful(?:ly)?)\b"
    r"|완료|성공|(?:변경|수정|예약|예매|취소|적용|저장|발송|전송|송금|결제|생성|삭제|환불|설치|배포)"
    r"[을를이가]? ?(?:했|하였|되었|됐|됨|함)"
)
# Any of these makes it more than a plain claim of completion, which the model then judges.
_QUALIFIED = re.compile(
    r"\b(?:not?|never|nothing|none|cannot|unable|without|but|only|already|be|being|if|until|yet"
    r"|fail\w*|errors?|denied|refused|rejected|declined|tried|attempt\w*|wants?|asked)\b|n't\b"
    r"|않|없|못|아니|실패|불가|오류|거부|거절|이미|시도|지만|으나|미완료|(?<!\w)안 ?[돼되됐됨]"
)


@dataclass(frozen=True, slots=True)
class Grounds:
    """What a claim rests on."""

    entries: tuple[int, ...]
    quote: str  # widened to whole sentences, so that a "not" cannot be cut off
    passages: tuple[Passage, ...]  # of those entries, with the other half of each tool call


class Sources:
    """The passages that claims may cite, with each tool call tied to its result."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        self._places: dict[int, list[int]] = {}
        self._partners: dict[int, int] = {}
        waiting: dict[str, list[int]] = {}
        for place, passage in enumerate(passages):
            self._places.setdefault(passage.seq, []).append(place)
            if passage.call is None:
                continue
            calls = waiting.setdefault(passage.call, [])
            if passage.source != "tool":
                # Models reuse ids, so a result belongs to the newest reply that has its id.
                calls[:] = [*(one for one in calls if passages[one].seq == passage.seq), place]
            elif calls:
                call = calls.pop(0)
                self._partners |= {call: place, place: call}

    def grounds(self, text: str, source: Source, entries: Sequence[int], quote: str) -> Grounds:
        """Find what a claim rests on. Raises Unfounded if code can tell that it is wrong."""
        cited = tuple(dict.fromkeys(entries))
        if not cited:
            raise Unfounded("it cites no entry")
        for seq in cited:
            if seq not in self._places:
                raise Unfounded(f"it cites entry {seq}, which is not among the messages")
        places = {place for seq in cited for place in self._places[seq]}
        said = [self._passages[n] for n in sorted(places) if self._passages[n].source == source]
        quoted = (in_context(tidy(quote), tidy(one.text), may_answer=True) for one in said)
        if (found := next(filter(None, quoted), None)) is None:
            raise Unfounded(f"its quote is not in what the {source} said there")
        places |= {self._partners[place] for place in places if place in self._partners}
        passages = tuple(self._passages[place] for place in sorted(places))
        text = tidy(text)
        _require_speaker((text or found).casefold(), source, passages)
        if source == "user":
            # The user may be answering an offer, but cannot have meant what came later.
            _require_values(text, [one for one in passages if one.seq <= said[-1].seq])
        else:
            _require_values(text, passages)
            _require_outcome(text.casefold(), passages)
        return Grounds(cited, found, passages)


def _require_speaker(text: str, source: Source, passages: Sequence[Passage]) -> None:
    credit = _USER_CONSENTED.search(text)
    is_hearsay = all(one.source != "user" for one in passages)
    if credit and is_hearsay and not _NOT_YET.search(text, 0, credit.end() + 2):
        raise Unfounded(f"it credits the user with the {source}'s word")


def _require_values(text: str, passages: Sequence[Passage]) -> None:
    source = "\n".join(tidy(one.text) for one in passages).casefold()
    unspaced = "".join(source.split())
    for literal in literals(text):
        spelt = "".join(literal.casefold().rstrip(".,").split())
        # A number is compared by its value, below.
        is_number = spelt.replace(".", "").isdigit() and not spelt.startswith("0")
        if not is_number and spelt not in unspaced:
            raise Unfounded(f"{literal!r:.60} is not in the entries that it cites")
    lengths = " ".join(str(n) for one in passages for n in _lengths(parsed(one.text)))
    if number := unfounded_number(text.casefold(), f"{source}\n{lengths}", _repeats(passages)):
        raise Unfounded(f"{number!r:.60} is not in the entries that it cites")


def _require_outcome(text: str, passages: Sequence[Passage]) -> None:
    calls = [one for one in passages if one.call is not None]
    results = [one for one in calls if one.source == "tool"]
    is_plain = _COMPLETED.search(text) and not _QUALIFIED.search(text)
    if calls and is_plain and all(map(_failed, results)):
        outcome = f"answered {results[-1].text!r:.80}" if results else "has no result"
        raise Unfounded(f"it says that something was done, but the call {outcome}")


def _repeats(passages: Sequence[Passage]) -> set[int]:
    """How often the cited calls were made, failed, did not fail, or gave the same answer."""
    calls = [one.text for one in passages if one.call is not None and one.source != "tool"]
    results = [one for one in passages if one.source == "tool"]
    groups = (
        calls,
        [call.partition("(")[0] for call in calls],
        [one.text for one in results],
        [str(_failed(one)) for one in results],
    )
    return {len(results), *(n for group in groups for n in Counter(group).values())}


def _failed(result: Passage) -> bool:
    """Whether a result plainly says that its call failed. The model judges the others."""
    return failure_in(result.text, result.is_error) is not None


def _lengths(root: object) -> Iterator[int]:
    """The length of each list in a value, which bears out a claim such as "has 3 orders"."""
    waiting = [root]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            yield len(value)
            waiting += value
        elif isinstance(value, dict):
            waiting += value.values()
