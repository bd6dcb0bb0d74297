"""Summaries as a step of the policy: prepared in the background, adopted at a reduction."""

import itertools
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

import threadkeep as tk
from tests.histories import extends
from tests.summaries.scripts import POLICY, first_sentences, shown, summariser, turn, turns
from threadkeep.testing import Fault, Reply


def chat(store, count, policy=POLICY):
    """Each turn's context, from a session that is opened anew."""
    for n in range(count):
        session, (question, answer) = store.session("s"), turn(n)
        session.append(question)
        shown(session, policy)
        yield session.context("anthropic", system="Be brief.", policy=policy)
        session.append(answer)
        store.drain()


def test_many_turns_fold_at_a_time_and_the_prefix_holds_in_between(store_url):
    model = summariser()
    with tk.open(store_url, model=model, background=False, learning=False) as store:
        contexts = list(chat(store, 45))
        folds = store.session("s").folds()

    moves = [context for context in contexts if context.explain().prefix_moved]
    assert 2 <= len(folds) == len(moves) <= 5
    assert len(model.requests) <= 2 * len(folds) + 1
    assert all("folded into a summary" in move.explain().reasons[0] for move in moves)
    assert "Question number 0" in repr(moves[0].request["messages"][0])
    for before, after in itertools.pairwise(contexts):
        assert after.explain().prefix_moved or extends(after.request, before.request)


def test_a_reply_never_waits_for_a_summary():
    asked, release = threading.Event(), threading.Event()

    def slow(request):
        asked.set()
        assert release.wait(60)
        return first_sentences(request)

    with tk.open(":memory:", model=summariser(slow)) as store:
        session = store.session("s")
        turns(session, 14)
        shown(session)
        assert asked.wait(60)
        turns(session, 10, 14)
        head = session.head
        assert "threadkeep:summary" not in shown(session)
        assert session.head > head

        head = session.head
        release.set()
        store.drain()
        assert session.head == head
        turns(session, 14, 24)
        assert "Question number 0" in shown(session)


@pytest.mark.parametrize(
    ("step", "cause"),
    [(Reply(text="{", stop="cut_off"), "cut off"), ("", "empty"), (Fault(status=500), "500")],
)
def test_a_failing_model_is_reported_and_not_asked_in_a_loop(step, cause):
    model = summariser(lambda request: step)
    with tk.open(":memory:", model=model, background=False, learning=False) as store:
        contexts = list(chat(store, 45))

        assert store.session("s").folds() == []
        assert cause in store.session("s").context(preview=True).explain().warnings[0]
    moves = sum(context.explain().prefix_moved for context in contexts)
    assert cause in " ".join(contexts[-1].explain().warnings)
    assert len(model.requests) <= 5 * (2 * moves + 1)


def test_the_policy_can_switch_summaries_off():
    model = summariser()
    with tk.open(":memory:", model=model, background=False, learning=False) as store:
        assert list(chat(store, 30, replace(POLICY, summarize=False)))[-1].explain().left_out
    assert model.requests == []


KILLED = """
import os, sys
import threadkeep as tk
from tests.summaries.scripts import shown, summariser, turns
from threadkeep.backends import SQLiteBackend

path, writes, way = sys.argv[1], int(sys.argv[2]), sys.argv[3]

class Dying(SQLiteBackend):
    def commit(self, operations):
        global writes
        done = super().commit(operations)
        if (writes := writes - 1) == 0:
            os._exit(9)
        return done

store = tk.open(Dying(path), model=summariser(), background=False, learning=False)
session = store.session("s")
if way == "on demand":
    session.fold()
else:
    shown(session)
    store.drain()
    turns(session, 8, 14)
shown(session)
"""


@pytest.mark.parametrize("way", ["on demand", "automatic"])
def test_killed_at_each_write_it_reopens_to_the_old_view_or_the_new(tmp_path, way):
    for writes in itertools.count(1):
        path = tmp_path / f"{writes}.db"
        with tk.open(path) as store:
            turns(store.session("s"), 14)
        command = [sys.executable, "-c", KILLED, path, str(writes), way]
        code = subprocess.run(command, cwd=Path(__file__).parents[2], timeout=120).returncode
        with tk.open(path) as store:
            session = store.session("s")
            said = shown(session)
            assert not store.check().problems
            assert ("threadkeep:summary" in said) == bool(session.folds())
            assert session.messages()[-1]["content"] in said
            assert "Question number 0" in said or "threadkeep:record" in said
            if code != 9:
                assert (code, len(session.folds())) == (0, 1)
                assert writes > 3
                return
