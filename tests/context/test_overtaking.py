"""Only a change to what a request read sends it back. Another writer's state never does."""

from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

import pytest

import threadkeep as tk
from tests.context.test_session_cache import calls_of, reply, user
from tests.summaries.scripts import summariser
from tests.uncached import uncached
from threadkeep._context import pipeline

POLICY = tk.Policy(budget=3000)


def chat(session, turns, start=0):
    for n in range(start, start + turns):
        session.append([user(f"Tell me of tulip {n}. " * 20), reply(f"Tulip {n} is red. " * 20)])


@contextmanager
def interrupted(write, steps=("_reduce", "_recall", "_render")):
    """Another writer gets in after each of these steps, however often they are taken."""

    def then_write(step):
        return lambda *given, **named: (step(*given, **named), write())[0]

    with patch.multiple(pipeline, **{name: then_write(getattr(pipeline, name)) for name in steps}):
        yield


def progress(store):
    other, numbers = store.session("s"), count()
    return lambda: other.state.update(progress=next(numbers))


def test_state_writes_do_not_make_a_request_start_over(any_store):
    any_store.memory("mina").remember("Keeps alpacas in Busan.")
    session = any_store.session("s", user="mina")
    for n, system in enumerate(["Be brief.", "Be kind.", "Be kind."]):
        chat(session, 15, 15 * n)
        session.append(user("Who keeps alpacas?"))
        inputs = {"format": "anthropic", "system": system, "policy": POLICY}
        quiet = session.context(**inputs, preview=True)
        with interrupted(progress(any_store)), calls_of(pipeline, "_catch_up") as starts:
            context = session.context(**inputs)
        assert starts.call_count == 1
        assert "in Busan" in str(context.request)
        assert (context.request, context.head) == (quiet.request, session.head)
        again = uncached(any_store, "s").context(**inputs)
        assert (again.id, again.tokens) == (context.id, context.tokens)
        assert again.explain().reasons == context.explain().reasons != []
        session.append(reply("You do."), expect=context.head)
        assert session.context(at=context.head).explain().as_sent == "same"


def test_a_summary_is_ordered_and_adopted_once_under_state_writes():
    with tk.open(":memory:", model=summariser(), background=False, learning=False) as store:
        session = store.session("s")
        for n in range(16):
            chat(session, 1, n)
            with interrupted(progress(store)):
                context = session.context("anthropic", policy=POLICY)
            head, again = session.head, uncached(store, "s").context("anthropic", policy=POLICY)
            assert (again.request, again.head) == (context.request, head)
            store.drain()
        assert session.folds()


@pytest.mark.parametrize("step", ["_reduce", "_render"])
@pytest.mark.parametrize("kind", ["message", "pin", "edit"])
def test_what_a_request_reads_sends_it_back_even_among_state_writes(store, step, kind):
    session, other = store.session("s", user="mina"), store.session("s")
    seq = session.append(user("Hello."))
    writes = {
        "message": lambda: other.append(user("Use the stairs.")),
        "pin": lambda: other.pin("Use the stairs."),
        "edit": lambda: other.replace(seq, user("Use the stairs.")),
    }
    tick, waiting = progress(store), [writes[kind]]

    def write():
        tick()
        if waiting:
            waiting.pop()()
        tick()

    with interrupted(write, [step]):
        assert "Use the stairs." in str(session.context("anthropic").request)
