"""Chooses what to show of a long text: its errors, its outliers and its ends, in linear time."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

from threadkeep._context import wording

_ERROR = re.compile(
    r"FAIL|ERROR|FATAL|(?:Error|Exception)\b|[✗✘❌]|오류|에러|실패|예외|거부|치명|失败|失敗|错误|エラー"
    r"|\b(?i:errors?|err|fail(?:s|ed|ures?)?|fatal|panic(?:ked)?|exception|traceback|critical"
    r"|denied|refused|rejected|abort(?:ed)?|killed|timed out|segmentation fault|not ok|caused by)\b"
)
# Around an error's word, these say that there was none.
_NONE_BEFORE = re.compile(r"(?:\b0|\bno|\bwithout) $", re.IGNORECASE)
_NONE_AFTER = re.compile(r"""["']?\s?[:=]\s?(?:null|None|false|0(?![\w.])|""|\[\])| ?(?:없|0건)""")
_CODE_LINE = re.compile(r"^ {0,8}\d{1,7}[:\t|→](?: {2}|\t)", re.MULTILINE)  # numbered and indented
_WORD = re.compile(r"[^\W\d_]+")
_WHOLE_NUMBER = re.compile(r"(?<![\w.:-])-?\d+")
_GAP_CHARS = 32  # about what marks a gap
_ENDS = 0.3  # the share that the two ends get at least
_COMMON = 0.1  # a word in this share of the lines is part of their pattern
_RARE = 0.005
_LINES_AROUND_ERROR, _LINES_AROUND_OUTLIER = 8, 3


class Excerpts:
    """A text's lines, ranked once. A long line counts as several, cut between records or words."""

    def __init__(self, text: str, width: int) -> None:
        self._text = text
        some = f"[^\n]{{1,{width}}}"
        line = f"(?:{some}+)?(?:\n|\\Z)|{some}?\\}},(?= ?\\{{)|{some}(?:[ ,;]|\\\\n)|{some}"
        lines = [found for found in re.findall(line, text) if found]
        self._starts = [0]
        for one in lines:
            self._starts.append(self._starts[-1] + len(one))
        patterns = _patterns(lines)
        # In a listing of source code "error" is only a name, and unbroken lines are worth more.
        self._is_code = is_code = len(_CODE_LINE.findall(text)) * 2 > len(lines)
        self.errors = [] if is_code else self._errors(patterns)
        self._outliers = [] if is_code else _outliers(lines, patterns)

    def _errors(self, patterns: Sequence[Hashable]) -> list[int]:
        """One of each kind before a second of any, and the rarer and louder kinds first."""
        text, words = self._text, dict[int, str]()
        for match in _ERROR.finditer(text):
            start, end = match.span()
            if not _NONE_BEFORE.search(text, max(start - 8, 0), start) and not _NONE_AFTER.match(
                text, end
            ):
                for place in (start, end - 1):
                    words.setdefault(bisect_right(self._starts, place) - 1, match[0])
        totals, seen, ranked = Counter(words.values()), Counter[Hashable](), []
        for line, word in words.items():
            seen[kind := (word, patterns[line])] += 1
            if seen[kind] == 1 or totals[word] < len(patterns) / 2:
                ranked.append((seen[kind], word.islower(), totals[word], line))
        return [line for *_, line in sorted(ranked)]

    def _numbered(self, numbers: Sequence[str]) -> list[int]:
        """Where a listing shows the lines of these numbers."""
        found = (re.search(rf"^ *{n}[:\t|→]", self._text, re.MULTILINE) for n in numbers)
        return [bisect_right(self._starts, match.start()) - 1 for match in found if match]

    def within(self, chars: int, asked: Sequence[str] = ()) -> str:
        """About `chars` characters of the text, in order, with each gap marked.

        A listing of code is shown around the line numbers that were `asked` for.
        """
        starts, text = self._starts, self._text
        room = int(chars * (1 - _ENDS))
        chosen: set[int] = set()
        spent = 0

        def take(lines: Iterator[int] | Sequence[int], most: float) -> list[int]:
            nonlocal spent
            taken = []
            for line in lines:
                if 0 <= line < len(starts) - 1 and line not in chosen:
                    gaps = 1 - (line - 1 in chosen) - (line + 1 in chosen)
                    cost = starts[line + 1] - starts[line] + gaps * _GAP_CHARS
                    if spent + cost <= (most if chosen else room):
                        spent += cost
                        chosen.add(line)
                        taken.append(line)
            return taken

        def around(lines: list[int], reach: int) -> Iterator[int]:
            steps = range(1, reach + 1)
            return (line + side for step in steps for line in lines for side in (-step, step))

        wanted = take(self._numbered(asked) if self._is_code else (), room)
        for line in around(wanted, chars):
            if (
                0 <= line < len(starts) - 1
                and line not in chosen
                and not take([line], chars * 0.85)
            ):
                break
        errors = take(self.errors, room * 0.6)
        outliers = take(self._outliers, spent + (room - spent) * 0.4)
        take(around(errors[:3], 2), room)
        take(self.errors, room)
        take(around(outliers[:1], _LINES_AROUND_OUTLIER), room)
        take(around(errors, _LINES_AROUND_ERROR), room)
        take(around(outliers, _LINES_AROUND_OUTLIER), room)

        left = chars - spent
        head, tail = left * 3 // 5, len(text) - left * 2 // 5
        whole_head, whole_tail = starts[bisect_right(starts, head) - 1], tail
        if tail < len(text):
            whole_tail = starts[bisect_right(starts, tail - 1)]
        spans = [(starts[line], starts[line + 1]) for line in chosen]
        spans += [
            (0, whole_head or head),
            (whole_tail if whole_tail < len(text) else tail, len(text)),
        ]
        return "".join(self._joined(sorted(spans)))

    def _joined(self, spans: list[tuple[int, int]]) -> Iterator[str]:
        text, done, line = self._text, 0, 1
        for start, end in spans:
            if start > done:
                line += text.count("\n", done, start)
                yield "" if text[done - 1 : done] == "\n" else "\n"
                yield wording.gap(line if text[start - 1] == "\n" else None, start)
            shown = text[max(start, done) : end]
            yield shown
            line, done = line + shown.count("\n"), max(end, done)


def _patterns(lines: Sequence[str]) -> list[frozenset[str]]:
    """The common words of each line. Names and numbers, which always differ, are not among them."""
    counts = Counter(chain.from_iterable(set(_WORD.findall(line)) for line in lines))
    common = frozenset(word for word, count in counts.items() if count >= len(lines) * _COMMON)
    shared: dict[frozenset[str], frozenset[str]] = {}
    found = (common.intersection(_WORD.findall(line)) for line in lines)
    return [shared.setdefault(pattern, pattern) for pattern in found]


def _outliers(lines: Sequence[str], patterns: Sequence[Hashable]) -> list[int]:
    """The lines that differ from nearly all others in words, fields or the size of a number."""
    fields = [(line.count('"'), line.count("="), line.count(":")) for line in lines]
    sizes = [
        tuple(-1 if number[0] == "-" else len(number) for number in _WHOLE_NUMBER.findall(line))
        for line in lines
    ]
    # With a field to a line, as in indented JSON, a value is odd among those of its own key.
    keys = [line.partition(":")[0] if ":" in line else "" for line in lines]
    values = [tuple(_WORD.findall(line)) for line in lines]
    ranked = []
    everywhere = [""] * len(lines)
    features = [(everywhere, patterns), (keys, values), (everywhere, fields), (keys, sizes)]
    for order, (groups, feature) in enumerate([*features, (everywhere, keys)]):
        kinds = list(zip(groups, feature, strict=True))
        totals, counts = Counter(groups), Counter(kinds)
        rare = {kind for kind, n in counts.items() if n <= max(totals[kind[0]] * _RARE, 1)}
        # Where many lines are unlike the rest, being so says nothing.
        odd = Counter(group for group, _ in rare)
        rare = {kind for kind in rare if odd[kind[0]] * 20 <= totals[kind[0]]}
        seen = Counter[Hashable]()
        for line, kind in enumerate(kinds):
            if kind in rare and 0 < line < len(lines) - 1:  # the ends are shown anyway
                seen[kind] += 1
                ranked.append((seen[kind], counts[kind], odd[kind[0]], order, line))
    return list(dict.fromkeys(line for *_, line in sorted(ranked)))
