"""What reported usage teaches the estimate outlasts a change to the prefix."""

import pytest

import threadkeep as tk
from tests.histories import reply, response, texts, user
from tests.samples import SAMPLES
from tests.uncached import uncached

BUDGET = 6_000
ENGLISH = " ".join(SAMPLES["english"])[:600]


def chat(store, real, change):
    """Each request with its real size, up to the first reduction."""
    session = store.session("s")
    for turn in range(200):
        session.append(user(f"{turn} {ENGLISH}"))
        system = f"It is turn {turn if change == 'clock' else 0}. {ENGLISH}"
        if change == "edit" and turn:
            session.replace(1, user(f"{turn} {ENGLISH}"))
        inputs = {"system": system, "policy": tk.Policy(budget=BUDGET)}
        context = session.context("anthropic", **inputs)
        assert uncached(store, "s").context("anthropic", **inputs).tokens == context.tokens
        if context.explain().left_out:
            return
        size = real("".join(texts(context.request)))
        yield size
        session.append(response("anthropic", reply("anthropic", "Yes."), "end_turn", size))
    raise AssertionError("no reduction came")


@pytest.mark.parametrize("change", ["none", "clock", "edit"])
@pytest.mark.parametrize("per_100_chars", [14, 60])
def test_a_reduction_comes_neither_early_nor_late(store, change, per_100_chars):
    sizes = list(chat(store, lambda text: len(text) * per_100_chars // 100, change))
    assert 0.8 * BUDGET < max(sizes) <= BUDGET


def test_withdrawn_text_that_was_cheap_leaves_no_credit(session):
    def real(context):  # Korean at a sixth of its estimate, and digits at all of theirs
        return sum(1 if c.isdigit() else 0.3 for c in "".join(texts(context.request)))

    def build():
        return session.context("anthropic", policy=tk.Policy(budget=BUDGET))

    session.append([user("가" * 1400), user("1" * 3000)])
    size = int(real(build()))
    session.append(response("anthropic", reply("anthropic", "Yes."), "end_turn", size))
    session.withdraw(1)
    session.append(user("2" * 3200))

    assert real(build()) <= BUDGET


def test_recalled_text_is_counted_when_new_inputs_learn_from_usage(store):
    store.memory("mina").remember(f"Allergic to peanuts. {ENGLISH}")
    session = store.session("s", user="mina")
    session.append(user("Am I allergic to peanuts?"))
    first = session.context("anthropic", system="One.")
    assert ENGLISH[:40] in "".join(texts(first.request))
    session.append(response("anthropic", reply("anthropic", "Yes."), "end_turn", first.tokens))
    session.append(user("Thanks."))

    assert session.context("anthropic", system="Two.").tokens < 1.3 * first.tokens
