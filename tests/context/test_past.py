"""A reply records its request, and a rebuilt one says whether it is the same."""

import pytest

import threadkeep as tk
from tests.histories import user
from threadkeep._context import wording
from threadkeep.testing import ScriptedModel

REPLY = {"role": "assistant", "content": "Hi."}


def verdict(session, at):
    return session.context(at=at).explain().as_sent


def test_a_plain_loop_records_each_request_whatever_the_caller_then_does_to_it(store):
    heads = []
    for _ in range(3):
        store.session("s").append(user("Hello."))
        context = store.session("s").context("anthropic")
        context.request["messages"].clear()
        store.session("s").append(REPLY)
        heads.append(context.head)
    assert [verdict(store.session("s"), head) for head in heads] == ["same"] * 3
    assert context.explain().as_sent is None
    assert store.session("s").messages()[-1] == REPLY


def test_an_agent_records_its_requests(session):
    tk.Agent(ScriptedModel(["Hi."])).run(session, "Hello.")
    assert verdict(session, session.history()[-1].seq - 1) == "same"


def test_a_message_that_came_while_the_model_wrote_is_not_in_its_request(session):
    session.append(user("Hello."))
    head = session.context("anthropic").head
    late = session.append(user("And one more thing."))
    assert session.head_behind(session.append(REPLY)) == head
    assert (verdict(session, head), verdict(session, late)) == ("same", "differs")
    assert f"built as of entry {head}" in str(session.context(at=late).explain())


def test_other_code_gives_a_request_that_differs(session, monkeypatch):
    session.append(user("Hello."))
    session.note("step", "Greeted.")
    head = session.context("anthropic").head
    session.append(REPLY)
    monkeypatch.setattr(wording, "note_line", lambda note: note.text)
    assert verdict(session, head) == "differs"


def test_another_process_knows_the_request_only_if_it_is_told(tmp_path):
    with tk.open(tmp_path / "a.db") as one, tk.open(tmp_path / "a.db") as other:
        for id, expected in [("told", "same"), ("untold", "unknown")]:
            one.session(id).append(user("Hello."))
            context = one.session(id).context("anthropic")
            other.session(id).append(REPLY, answers=context.id if id == "told" else None)
            assert verdict(other.session(id), context.head) == expected
        assert "cannot be known" in str(other.session(id).context(at=context.head).explain())


def test_requests_in_flight_together_are_told_apart_or_left_unknown(store):
    first, second, heads = store.session("s"), store.session("s"), []
    for session in (first, second):
        session.append(user("Hello."))
        heads.append(session.context("anthropic").head)
    assert verdict(first, store.session("s").append(REPLY) - 1) == "unknown"
    replies = [second.append(REPLY), first.append(REPLY)]
    assert [first.head_behind(seq) for seq in replies] == heads[::-1]


def test_a_retry_with_a_key_is_the_same_reply_and_a_later_one_answers_nothing(session):
    session.append(user("Hello."))
    session.context("anthropic")
    assert session.append(REPLY, key="k") == session.append(REPLY, key="k")
    asked = session.append(user("More."))
    session.append(REPLY)
    assert verdict(session, asked) == "unknown"


@pytest.mark.parametrize(("message", "id"), [(REPLY, 3), (user("Hi."), "1:0123456789ab")])
def test_answers_takes_a_request_id_and_a_reply(session, message, id):
    with pytest.raises(tk.InputError, match="answers"):
        session.append(message, answers=id)
