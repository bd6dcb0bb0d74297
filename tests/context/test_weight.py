"""Requests whose images are light in tokens and heavy in bytes."""

from dataclasses import replace

import pytest

import threadkeep as tk
from tests.histories import assistant, image_block, png, user
from tests.uncached import uncached
from threadkeep._models.profile import known_rules
from threadkeep._rules import violations

pytestmark = pytest.mark.parametrize("format", ["anthropic", "converse"])


@pytest.fixture
def photo(format, monkeypatch):
    """Three fit a request, and four do not."""
    rules = replace(known_rules(format, None), media_bytes=14_000)
    monkeypatch.setattr("threadkeep._context.inputs.request_rules", lambda *_: rules)
    return image_block(format, png().ljust(3000, b"\0"))


def test_old_images_go_before_the_body_is_too_large(store, session, format, photo):
    moves = []
    for _ in range(9):
        session.append(user([photo]))
        context = session.context(format)
        assert violations(format, context.request) == []
        assert 1 <= repr(context.request).count("'source'") <= 3
        assert uncached(store, session.id).context(format).head == context.head
        moves += context.explain().reasons
        session.append(assistant("Seen."))
    assert 1 <= len(moves) <= 3
    assert all("limit in bytes" in move for move in moves)


def test_too_heavy_a_history_is_an_error_if_nothing_may_be_left_out(session, format, photo):
    session.append([user([photo] * 2), assistant("Seen."), user([photo] * 2)])
    policy = tk.Policy(offload=False, clear_results=False, clear_inputs=False, drop_turns=False)
    with pytest.raises(tk.BudgetError, match="images and files"):
        session.context(format, policy=policy)
    assert session.head == 3
