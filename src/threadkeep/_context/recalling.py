"""Recall as a step of a request: when to ask for it, and how what was recalled is shown."""

from collections.abc import Sequence
from functools import cache
from itertools import takewhile

from threadkeep._context import wording
from threadkeep._context.entries import Reduction
from threadkeep._context.planning import Planner
from threadkeep._context.policy import Policy
from threadkeep._context.recall import Mention, RecallEntry, Recaller, Wanted, checksum
from threadkeep._context.render.layout import Layout, Target, shown_recalls
from threadkeep._context.window import ShownRecall, Window
from threadkeep._providers.parts import join_text, leaves

_GOAL = "goal"
# By default a turn recalls little, since all of it stays in the prefix until the next reduction.
_HIT_SHARE, _FEWEST_HIT_TOKENS, _MOST_HIT_TOKENS = 25, 200, 1500
_LASTING_SHARE, _MOST_LASTING_TOKENS = 5, 1500


def refresh(window: Window, recaller: Recaller | None) -> RecallEntry | None:
    """Read the texts of the recalls in view. Returns the entry to log if any have gone."""
    live = [
        (recall, position, mention)
        for recall in shown_recalls(window, window.plan)
        for position, mention in enumerate(recall.mentions)
        if position not in recall.removed
    ]
    if not live:
        return None
    pointers = [mention.pointer for _, _, mention in live]
    texts = recaller.show(pointers) if recaller else [None] * len(live)
    gone = []
    for (recall, position, mention), text in zip(live, texts, strict=True):
        if text is not None and text != recall.texts[position]:
            text = text if checksum(text) == mention.checksum else None
        if text is None:
            gone.append((recall.seq, position))
        recall.show(position, text)
    return RecallEntry(removes=tuple(gone)) if gone else None


def open_query(window: Window) -> str | None:
    """What the user has said since the last reply, unless its recall is settled."""
    turn, last_reply = window.turn_start, window.last_reply
    if turn < last_reply or window.recalled_turn >= turn:
        return None
    since = max(last_reply, window.recalled_turn)
    newest = takewhile(lambda item: item.seq > since, reversed(window.items.values()))
    said = [item.record.message.text for item in newest if item.starts_turn]
    if not last_reply and window.plan.start == 1:
        said += [p.note.text for p in window.board.values() if p.note.kind == _GOAL]
    return "\n".join(reversed(said)) if said else None


class Chooser:
    def __init__(
        self, recaller: Recaller, window: Window, target: Target, policy: Policy, write: bool
    ) -> None:
        self._recaller = recaller
        self._window = window
        self._target = target
        self._policy = policy
        self._write = write
        self.most, self._for_hits = _allowance(policy, target.inputs.budget)

    def choose(
        self, query: str | None, plan: Reduction, layout: Layout, room: int, seq: int
    ) -> ShownRecall:
        """What to add to the open turn, in at most `room` tokens as the counter counts them."""
        counter, most = self._target.counter, min(self.most, room)
        wrapper = sum(map(counter.part, wording.recalled([("", False)])))
        visible = cache(
            lambda: "\n".join(join_text(list(leaves(p.message.parts))) for p in layout.pieces)
        )
        wanted = Wanted(
            query,
            tuple(self._policy.scopes),
            self._policy.recall_tool_output,
            tokens=most - wrapper,
            hit_tokens=min(self._for_hits, most) - wrapper,
            cost=lambda text: counter.text(wording.recalled_line(text) + "\n"),
            start=plan.start,
            in_view=frozenset(
                mention.pointer
                for recall in shown_recalls(self._window, plan)
                for mention, text in zip(recall.mentions, recall.texts, strict=True)
                if text is not None
            ),
            shows=lambda text: text in visible(),
            write=self._write,
        )
        found = list(self._recaller.choose(wanted)) if wanted.tokens > 0 else []
        while self._tokens([(one.text, one.is_rule) for one in found]) > max(most, 0):
            found.pop()
        mentions = tuple(Mention(one.pointer, checksum(one.text), one.is_rule) for one in found)
        return ShownRecall(seq, self._window.turn_start, mentions, [one.text for one in found])

    def _tokens(self, lines: Sequence[tuple[str, bool]]) -> int:
        return sum(map(self._target.counter.part, wording.recalled(lines)))


def is_due(window: Window, plan: Reduction, logged: Reduction) -> bool:
    """For a new turn, and to bring back what lasts if `plan` takes it out of view."""
    hidden = len(shown_recalls(window, plan)) != len(shown_recalls(window, logged))
    return hidden or open_query(window) is not None


def settle(planner: Planner, chooser: Chooser, seq: int) -> ShownRecall | None:
    """What to log as recalled, with room made for it. `seq` lies after the planner's entries."""
    window, bare = planner.window, planner.reducer
    query = open_query(window)

    def view() -> tuple[int, int]:
        return planner.plan.start, len(shown_recalls(window, planner.plan))

    def add(room: int) -> ShownRecall:
        recall = chooser.choose(query, planner.plan, bare.layout(planner.plan), room, seq)
        if recall.mentions or planner.reducer is not bare:
            planner.look_at(window.with_recall(recall))
        return recall

    room = bare.spare(planner.plan, reducing=False)
    if query is None:
        recall = add(room // 2)
        return recall if recall.mentions else None
    if room < chooser.most and not planner.is_shrunk:
        room = bare.spare(planner.plan, reducing=True)
    recall, before = add(room), view()
    if recall.mentions:
        planner.reduce()
    # Making room for it changed what is in view, and with that what is worth recalling.
    return recall if view() == before else add(bare.spare(planner.plan, reducing=False))


def _allowance(policy: Policy, budget: int) -> tuple[int, int]:
    """Tokens in all, and for hits."""
    if policy.recall is not None:
        return policy.recall, policy.recall
    hits = min(max(budget // _HIT_SHARE, _FEWEST_HIT_TOKENS), _MOST_HIT_TOKENS)
    return hits + min(budget // _LASTING_SHARE, _MOST_LASTING_TOKENS), hits
