"""Chooses which facts the record shows, and at what length, so that it fits its room."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from typing import Final

from threadkeep._context.entries import Fact
from threadkeep._context.task.excerpts import Value, standing_rules
from threadkeep._context.task.facts import NO_TEXT
from threadkeep._context.task.turns import is_small_talk

Step = tuple[int, int]
"""A fact's place, and which of its forms to show."""

_WHOLE: Final = 9
_WITH_VALUES, _DETAILED = 1, 2  # forms of a call; any beyond these quote its output at length
_SHARES: Final = {"said": 3, "done": 2}
# Shares of the record's room.
_OPENING, _RULES, _FAILURE, _WRITES, _VALUES, _EARLIER_TASKS = 0.5, 0.25, 0.3, 0.3, 0.7, 0.15
_DEEDS = 0.85  # for all the writes, if they name what they changed
_LEAST_VALUES, _ONE_RESULT = 0.3, 0.5  # where results go ahead of values
_MOST_MISSES = 40
_CODE = re.compile(r"(?=.*[A-Za-z])[^@]*|\d{4}-\d\d-\d\d")  # not an amount or a mail address
_NAMES_A_KEY = re.compile(r"(?:id|number|code|key)s?$", re.IGNORECASE)


class Selection:
    """Facts in the order of the log, and the form that is chosen for each so far.

    `cost` gives the tokens of a fact's line, and `count` those of a text.
    What is `in_view` is shown elsewhere, so those entries' words and those values cost nothing.
    So is `request`, the text that opened the task at entry `task_start`.
    """

    def __init__(
        self,
        facts: Sequence[Fact],
        cost: Callable[[Fact, str], float],
        count: Callable[[str], float],
        *,
        in_view: Collection[int] = (),
        known: Iterable[str] = (),
        value_tokens: float = float("inf"),
        task_start: int = 0,
        request: str = "",
    ) -> None:
        self.facts = facts
        self.spent = 0.0
        self._cost = cost
        self._count = count
        self._loose: dict[str, tuple[int, str, float]] = {}  # by value: a place, a field, a cost
        self._in_view = in_view
        self._in_use: Collection[str] = ()
        self._request = request
        self._known = set(known)
        self._value_tokens = value_tokens
        self._forms: dict[int, int] = {}
        self._costs: dict[Step, float] = {}
        self._ranked: dict[tuple[int, ...], list[tuple[int, Value]]] = {}  # by their places
        starts = (task_start, *(fact.seq for fact in facts if fact.opens))
        self._start = max(filter(None, starts), default=float("-inf"))
        newest_first = range(len(facts) - 1, -1, -1)
        self._current = [n for n in newest_first if facts[n].seq >= self._start]
        self._earlier = [n for n in newest_first if facts[n].seq < self._start]

    @property
    def chosen(self) -> dict[int, str]:
        """The text to show for each chosen fact, by its place and in order."""
        return {n: self.facts[n].forms[self._forms[n]] for n in sorted(self._forms)}

    @property
    def loose(self) -> dict[int, list[Value]]:
        """The chosen values that no chosen form shows, by the place of the fact that gave them."""
        places = sorted({place for place, _, _ in self._loose.values()})
        return {
            n: [one for one in self.facts[n].values if self._loose.get(one[1], (-1,))[0] == n]
            for n in places
        }

    def take_matching(self, relevance: Callable[[str], int], tokens: float) -> None:
        """The facts that bear on what comes next, the most relevant first."""
        scores = {n: relevance(self.facts[n].forms[-1]) for n in (*self._current, *self._earlier)}
        ranked = sorted(filter(scores.get, scores), key=lambda n: -scores[n])
        self._take_all(((n, 1) for n in ranked), tokens)

    def take_output(self, tokens: float, *, among: int) -> None:
        """Quote the newest long output `among` the last calls, such as a file to be edited next."""
        calls = self._of("call", self._current)[:among]
        long = [n for n in calls if len(self.facts[n].forms) > _DETAILED + 1][:1]
        self._take_all(((n, form) for form in range(_DETAILED, _WHOLE) for n in long), tokens)

    def take_essentials(self, tokens: float, *, with_results: bool = False) -> None:
        """What the task cannot go on without: the requests, the rules, the deeds and the values.

        `with_results` puts the results in use ahead of the less likely values, for a reader who
        has no recent turns in view.
        """
        facts, current = self.facts, self._current
        said = [*self._of("user", current), *self._of("user", self._not_restated(self._earlier))]
        openings = [n for n in said if facts[n].first or facts[n].seq == self._start]
        # After a bare greeting, the request is in the turns that follow.
        for n in reversed(self._of("user", current)):
            if not is_small_talk(facts[n].forms[-1]):
                openings += [n] * any(is_small_talk(facts[m].forms[-1]) for m in openings)
                break
        self._take_all(((n, 0) for n in openings), tokens)
        self._take_all(((n, 0) for n in self._of("user", current)[:1]), tokens)
        self._take_all(((n, 1) for n in openings if n in current), tokens * _OPENING)
        # Standing rules tend to be given at the start, and the newest may overrule them.
        rules = [n for n in said if facts[n].rule > (facts[n].seq < self._start)]
        both_ends = chain.from_iterable(zip(rules, reversed(rules), strict=True))
        for_rules = self._within(tokens, _RULES)
        self._take_all(((n, 0) for n in rules[-1:]), self._within(tokens, _OPENING))
        self._take_all(((n, 0) for n in both_ends), for_rules)
        calls, replies = self._of("call", current), self._of("assistant", current)[:1]
        failed = [n for n in calls if facts[n].failed][:1]
        writes, for_deeds = [n for n in calls if facts[n].acts], self._within(tokens, _DEEDS)
        self._take_all(((n, 0) for n in (*failed, *writes)), self._within(tokens, _WRITES))
        # A bare id would not say that its record was changed, or that the change failed.
        named = (
            n for n in writes if any(f and v in _arguments(facts[n]) for f, v in facts[n].values)
        )
        self._take_all(((n, 0) for n in named), for_deeds)
        # Values give way only to results that could fit.
        results = self._whole_results(tokens * _ONE_RESULT) if with_results else {}
        for_values = max(_LEAST_VALUES, _VALUES - sum(results.values()) / max(tokens, 1))
        self._take_values(current, self._within(tokens, for_values))
        # The last failure may have to be corrected, and the last reply is what a "yes" answers.
        self._take_all(((n, _DETAILED) for n in failed), self._within(tokens, _FAILURE))
        self._take_all(((n, 0) for n in replies), tokens)
        self._share(current, tokens)
        self._take_all(((n, _DETAILED) for n in results), tokens)
        self._take_values(current, tokens)
        # A value that several calls returned is then shown under each of them.
        self._take_all(((n, _WITH_VALUES) for n in reversed(self.loose) if n in calls), tokens)
        self._take_all(((n, 1) for n in replies), tokens)
        self._take_all(((n, f) for f in (2, _WHOLE) for n in openings if n in current), tokens)

    def take_results(self, tokens: float, in_use: Collection[str] = ()) -> None:
        """One result of each tool with all its fields, lest the model fetch it again.

        `in_use` holds the values that the messages in view speak of or pass on.
        """
        self._in_use = in_use
        self._take_all(((n, _DETAILED) for n in self._one_of_each_tool()), tokens)

    def _whole_results(self, most: float) -> dict[int, float]:
        """The cost of each result in use, by its place, if that is no more than `most`."""
        facts = ((n, self.facts[n]) for n in self._one_of_each_tool())
        costs = ((n, self._cost(fact, fact.forms[: _DETAILED + 1][-1])) for n, fact in facts)
        return {n: cost for n, cost in costs if cost <= most}

    def _one_of_each_tool(self) -> list[int]:
        firsts: dict[str, int] = {}
        for place in self._results():
            firsts.setdefault(self.facts[place].forms[0].partition("(")[0], place)
        # A list is chosen from and then done with, while a record's state goes on mattering.
        newest = max(firsts.values(), default=0)
        return sorted(firsts.values(), key=lambda n: n != newest and not _is_record(self.facts[n]))

    def _results(self) -> list[int]:
        """The latest answer to each distinct call, by when its arguments last came up."""
        facts, ages = self.facts, dict.fromkeys(self._in_use, -1)
        latest: dict[str, tuple[int, int, int]] = {}
        changes: list[str] = []
        for age, place in enumerate(self._current):
            fact = facts[place]
            named = _named(fact)
            for value in named:
                ages.setdefault(value, age)
            if fact.kind != "call" or fact.failed or fact.forms[0].endswith(NO_TEXT):
                continue
            given = _arguments(fact).partition("(")[2]
            # What was read before a change to the same record would pass for its state now.
            if not (named and not fact.acts and any(given in change for change in changes)):
                used = min((ages[value] for value in named), default=age)
                latest.setdefault(_arguments(fact), (used, age, place))
            if fact.acts and _is_record(fact) and len(fact.values) > len(named):
                changes.append(given)
        return [place for _, _, place in sorted(latest.values())]

    def take_more(self, tokens: float) -> None:
        """Fill what is left with longer forms, and with a little of the earlier tasks."""
        current, calls = self._current, self._of("call", self._current)
        self._take_all(((n, 0) for n in calls), tokens)
        self.take_output(tokens, among=3)
        self._take_all(((n, _DETAILED) for n in self._results()), tokens)
        self._take_all(((n, _DETAILED) for n in calls if self.facts[n].failed), tokens)
        self._take_all(((n, _WHOLE) for n in self._of("user", current)), tokens)
        self._take_all(((n, 0) for n in self._of("assistant", current)[:3]), tokens)
        self._take_values(self._earlier, self._within(tokens, _EARLIER_TASKS))
        # A greeting may only have seemed to begin a new task.
        self._share(self._not_restated(self._earlier), self._within(tokens, _EARLIER_TASKS))

    def _of(self, kind: str, places: Iterable[int]) -> list[int]:
        return [n for n in places if self.facts[n].kind == kind]

    def _not_restated(self, places: Sequence[int]) -> list[int]:
        """Leaves out an earlier task's request if this task's repeats its standing rules."""
        opening = (self.facts[n].forms[-1] for n in self._of("user", self._current)[-1:])
        newer = "".join([self._request, *opening])

        def is_restated(fact: Fact) -> bool:
            rules = standing_rules(fact.forms[-1]) if fact.opens and fact.rule > 1 else []
            return len(rules) > 1 and sum(rule in newer for rule in rules) * 2 > len(rules)

        return [n for n in places if not is_restated(self.facts[n])]

    def _within(self, tokens: float, share: float) -> float:
        return min(self.spent + tokens * share, tokens)

    def _take_values(self, places: Sequence[int], tokens: float) -> None:
        """Values alone, which is the cheapest way to keep them. A fuller form takes them over."""
        named = {(place, field) for place, field, _ in self._loose.values()}
        lines, misses = {*self._forms, *(place for place, _ in named)}, 0
        if (key := tuple(places)) not in self._ranked:
            self._ranked[key] = _ranked_values(self.facts, places)
        for place, (field, value) in self._ranked[key]:
            if value in self._known:
                continue
            cost = self._count(f" {value},")
            cost += 0 if (place, field) in named else self._count(f" {field}:")
            line = 0 if place in lines else self._cost(self.facts[place], "")
            if self.spent + cost + line <= tokens and cost <= self._value_tokens:
                self._loose[value] = place, field, cost + line
                self._known.add(value)
                named.add((place, field))
                lines.add(place)
                self.spent += cost + line
                self._value_tokens -= cost
            elif (misses := misses + 1) > _MOST_MISSES:
                return

    def _share(self, places: Sequence[int], tokens: float) -> None:
        """Give each kind its share, the newest first. One that needs less leaves the rest."""
        facts, calls, said = self.facts, self._of("call", places), self._of("user", places)
        queues = {
            "said": deque((n, form) for form in (0, 1) for n in said),
            "done": deque((n, 0) for n in calls if facts[n].acts),
        }
        used, misses = dict.fromkeys(queues, 0.0), 0
        while misses < _MOST_MISSES and (waiting := [name for name in queues if queues[name]]):
            name, before = min(waiting, key=lambda name: used[name] / _SHARES[name]), self.spent
            misses += not self._take(queues[name].popleft(), tokens)
            used[name] += self.spent - before

    def _take_all(self, steps: Iterable[Step], tokens: float) -> None:
        misses = 0
        for step in steps:
            if (misses := misses + (not self._take(step, tokens))) > _MOST_MISSES:
                return

    def _take(self, step: Step, tokens: float) -> bool:
        """Show a fact in this form, unless that would take the record past `tokens`."""
        place, fact = step[0], self.facts[step[0]]
        form, old = min(step[1], len(fact.forms) - 1), self._forms.get(place, -1)
        if form <= old or (fact.kind in ("user", "assistant") and fact.seq in self._in_view):
            return True
        if (place, form) not in self._costs:
            self._costs[place, form] = self._cost(fact, fact.forms[form])
        spent = self.spent + self._costs[place, form] - self._costs.get((place, old), 0)
        shown = {value for _, value in fact.values if value in fact.forms[form]}
        # Another call's values stay under that call, where they say what it returned.
        freed = [
            value
            for value in sorted(shown)
            if (held := self._loose.get(value))
            and (held[0] == place or fact.kind != "call" or self.facts[held[0]].kind != "call")
        ]
        spent -= sum(self._loose[value][2] for value in freed)
        if spent > tokens:
            return False
        for value in freed:
            self._value_tokens += self._loose.pop(value)[2]
        self.spent, self._forms[place] = spent, form
        self._known.update(shown)
        return True


def _ranked_values(facts: Sequence[Fact], places: Sequence[int]) -> list[tuple[int, Value]]:
    """Values by how likely a next step needs them, each under the newest fact that names it.

    Those that somebody said or passed to a tool go first, and with them the values of the records
    that they name. One search can list hundreds, so each call's later values count for less.
    """
    origins: dict[str, tuple[int, Value]] = {}
    ages: dict[str, int] = {}  # of the last use
    named = [_named(facts[place]) for place in places]
    for age, place in enumerate(places):
        for field, value in facts[place].values:
            if value not in origins or (field and not origins[value][1][0]):
                origins[value] = place, (field, value)
        for value in named[age]:
            ages.setdefault(value, age)
    scores = {value: 1 / (age + 8) for value, age in ages.items()}
    for age, fact in enumerate(facts[place] for place in places):
        if fact.kind != "call":
            continue
        age, turns = min(map(ages.__getitem__, named[age]), default=age), dict[str, int]()
        for field, value in fact.values:
            turns[field] = turns.get(field, 0) + 1
            scores[value] = scores.get(value, 0) + 0.5 / (age + 8) / (1 + turns[field] / 6)

    def worth(value: str) -> float:
        field = origins[value][1][0]
        is_code = _CODE.fullmatch(value) or _NAMES_A_KEY.search(field)
        return scores[value] * (1 if is_code else 0.3)

    return [origins[value] for value in sorted(origins, key=worth, reverse=True)]


def _named(fact: Fact) -> list[str]:
    """The values that somebody said, or that a call was given."""
    given = _arguments(fact) if fact.kind == "call" else None
    return [value for _, value in fact.values if given is None or value in given]


def _arguments(call: Fact) -> str:
    return call.forms[0].partition(") ")[0]


def _is_record(call: Fact) -> bool:
    return ") returned {" in call.forms[0]


def worth_keeping(facts: Sequence[Fact], tokens: int) -> list[Fact]:
    """The facts that a later record of about this size could show. The rest are let go."""
    selection = Selection(facts, lambda _, text: _roughly(text) + 3, _roughly)
    selection.take_essentials(tokens * 1.5)
    selection.take_results(tokens * 2)
    selection.take_more(tokens * 2.5)
    return [facts[n] for n in sorted({*selection.chosen, *selection.loose})]


def for_storing(fact: Fact, *, shown: bool) -> Fact:
    """A fact without the long quotes of an output, which only the next few steps could want."""
    forms = fact.forms[: _DETAILED + 1] if fact.kind == "call" else fact.forms
    return fact.changed(forms=forms, shown=shown)


def _roughly(text: str) -> float:
    return len(text.encode(errors="replace")) / 4
