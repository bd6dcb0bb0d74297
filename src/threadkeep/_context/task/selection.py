"""Chooses which facts the record shows, and at what length, so that it fits its room."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from typing import Final

from threadkeep._context.entries import Fact

Step = tuple[int, int]
"""A fact's place, and which of its forms to show."""

_WHOLE: Final = 9
_SHARES: Final = {"said": 3, "done": 2, "values": 4}
# Shares of the record's room.
_OPENING, _RULES, _REPLY, _EARLIER_TASKS = 0.5, 0.3, 0.35, 0.3
_MOST_MISSES = 40


class Selection:
    """Facts in the order of the log, and the form that is chosen for each so far.

    What is `in_view` is shown elsewhere, so those entries' words and those values cost nothing.
    """

    def __init__(
        self,
        facts: Sequence[Fact],
        cost: Callable[[Fact, str], float],
        *,
        in_view: Collection[int] = (),
        known: Iterable[str] = (),
        value_tokens: float = float("inf"),
        task_start: int = 0,
    ) -> None:
        self.facts = facts
        self.spent = 0.0
        self._cost = cost
        self._in_view = in_view
        self._known = set(known)
        self._value_tokens = value_tokens
        self._forms: dict[int, int] = {}
        self._costs: dict[Step, float] = {}
        self._start = max([task_start, *(fact.seq for fact in facts if fact.opens)])
        newest_first = range(len(facts) - 1, -1, -1)
        self._current = [n for n in newest_first if facts[n].seq >= self._start]
        self._earlier = [n for n in newest_first if facts[n].seq < self._start]

    @property
    def chosen(self) -> dict[int, str]:
        """The text to show for each chosen fact, by its place and in order."""
        return {n: self.facts[n].forms[self._forms[n]] for n in sorted(self._forms)}

    def take_essentials(self, tokens: float) -> None:
        """What the task cannot go on without: the requests, the rules, the deeds and the values."""
        facts, current = self.facts, self._current
        said = self._of("user", chain(current, self._earlier))
        openings = [n for n in said if facts[n].first or facts[n].seq == self._start]
        self._take_all(((n, 0) for n in openings), tokens)
        self._take_all(((n, 0) for n in self._of("user", current)[:1]), tokens)
        self._take_all(((n, 1) for n in openings if n in current), tokens * _OPENING)
        # Standing rules tend to be given at the start, and the newest may overrule them.
        rules = [n for n in said if facts[n].rule]
        both_ends = chain.from_iterable(zip(rules, reversed(rules), strict=True))
        self._take_all(((n, 0) for n in both_ends), self._within(tokens, _RULES))
        self._take_all(((n, 0) for n in self._of("assistant", current)[:1]), tokens)
        calls = self._of("call", current)
        self._take_all(((n, _WHOLE) for n in self._unmended(calls)), self._within(tokens, _REPLY))
        self._share(current, tokens)
        self._take_all(((n, 1) for n in self._of("assistant", current)[:1]), tokens)
        self._take_all(
            ((n, form) for form in (2, _WHOLE) for n in openings if n in current), tokens
        )

    def take_more(self, tokens: float) -> None:
        """Fill what is left with longer forms, and with a little of the earlier tasks."""
        current, calls = self._current, self._of("call", self._current)
        self._take_all(((n, 0) for n in calls), tokens)
        newest = {self.facts[n].forms[0].partition(") ")[0]: n for n in reversed(calls)}
        self._take_all(((n, _WHOLE) for n in calls if n in newest.values()), tokens)
        self._take_all(((n, _WHOLE) for n in self._of("user", current)), tokens)
        self._take_all(((n, 0) for n in self._of("assistant", current)[:3]), tokens)
        self._share(self._earlier, self._within(tokens, _EARLIER_TASKS))

    def _of(self, kind: str, places: Iterable[int]) -> list[int]:
        return [n for n in places if self.facts[n].kind == kind]

    def _within(self, tokens: float, share: float) -> float:
        return min(self.spent + tokens * share, tokens)

    def _unmended(self, calls: Sequence[int]) -> list[int]:
        """The last failed call, which a next step may have to correct."""
        return [n for n in calls if self.facts[n].failed][:1]

    def _share(self, places: Sequence[int], tokens: float) -> None:
        """Give each kind its share, the newest first. One that needs less leaves the rest."""
        facts, calls = self.facts, self._of("call", places)
        holders = [n for n in places if facts[n].values and facts[n].kind != "values"]
        # The first look-ups say whom and what the task is about.
        holders = [*self._of("call", holders)[-1:], *holders, *self._of("values", places)]
        said = self._of("user", places)
        queues = {
            "said": deque((n, form) for form in (0, 1) for n in said),
            "done": deque((n, 0) for n in calls if facts[n].acts),
            "values": deque((n, int(facts[n].kind == "call")) for n in holders),
        }
        used, misses = dict.fromkeys(queues, 0.0), 0
        while misses < _MOST_MISSES and (waiting := [name for name in queues if queues[name]]):
            name = min(waiting, key=lambda name: used[name] / _SHARES[name])
            step, before, limit = queues[name].popleft(), self.spent, tokens
            if name == "values":
                if all(value in self._known for _, value in facts[step[0]].values):
                    continue
                limit = min(tokens, before + self._value_tokens)
            misses += not self._take(step, limit)
            used[name] += self.spent - before
            self._value_tokens -= (self.spent - before) * (name == "values")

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
        if spent > tokens:
            return False
        self.spent, self._forms[place] = spent, form
        self._known.update(value for _, value in fact.values if value in fact.forms[form])
        return True


def worth_keeping(facts: Sequence[Fact], tokens: int) -> list[Fact]:
    """The facts that a later record of about this size could show. The rest are let go."""
    selection = Selection(facts, lambda _, text: len(text.encode()) / 4 + 3)
    selection.take_essentials(tokens * 1.5)
    selection.take_more(tokens * 2)
    # A long request is kept at every length, so each takes far more to store than to show.
    return [
        facts[n]
        if facts[n].kind != "user" or facts[n].first or len(text) > 600
        else facts[n].changed(forms=facts[n].forms[:2])
        for n, text in selection.chosen.items()
    ]
