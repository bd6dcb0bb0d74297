"""Tries a request's recall for a session that does not exist."""

from collections.abc import Sequence

from threadkeep._context import wording
from threadkeep._context.policy import Policy
from threadkeep._context.recall import Wanted, allowance
from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._log.head import Head, Meta
from threadkeep._log.writer import Log
from threadkeep._memory.recall.injection import SessionRecaller
from threadkeep._memory.store.repository import Scope
from threadkeep._memory.store.views import Hit
from threadkeep._models.profile import ModelProfile, default_budget
from threadkeep._storage import clock, keys


class _Unstarted(Log):
    def head(self) -> Head:
        return self.last_seen


def first_recall(scopes: Sequence[Scope], message: str, model: ModelProfile | None) -> list[Hit]:
    """What a new session's first request would recall. The first scope is the session's own."""
    own, key, now = scopes[0], keys.new_log(), clock.now()
    user, owner = (None, key) if own.shared else (own.name, keys.user(own.name))
    meta = Meta(key.hex(), user, now, owner, app=own.app)
    log = _Unstarted(own.services.db, key, meta, Head(0, 0, now, now))
    most, for_hits = allowance(Policy(), default_budget(model))
    wrapper = sum(text_tokens(part.text) for part in wording.recalled([("", False)]))
    wanted = Wanted(
        message,
        [scope.name for scope in scopes if scope.shared],
        tool_output=False,
        tokens=most - wrapper,
        hit_tokens=for_hits - wrapper,
        cost=lambda text: text_tokens(wording.recalled_line(text) + "\n"),
        start=1,
        in_view=frozenset(),
        shows=lambda text: text in message,
        write=False,
    )
    recaller = SessionRecaller(own.services, log)
    return [hit for one in recaller.choose(wanted) if (hit := recaller.as_hit(one))]
