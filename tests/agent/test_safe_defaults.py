"""With no option set, the agent repeats no effect and shows the model no credential."""

import pytest

import threadkeep as tk
from tests.agent.kit import calling, scripted, sent, told
from tests.histories import FORMATS, reply, user


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay() -> str:
        paid.append(1)
        return "Paid."

    return pay


def left_by_another_loop(session, format="anthropic"):
    session.append([user("Pay."), *reply(format, calls=[("a", {})])])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("decision", "runs"), [({"result": "Paid."}, []), ({"rerun": True}, [1])])
def test_a_call_that_another_loop_logged_may_have_run(session, pay, paid, format, decision, runs):
    left_by_another_loop(session, format)
    [call] = [c for e in session.messages("openai-chat") for c in e.get("tool_calls", ())]
    agent = scripted(["Done."], tk.tool(pay, name=call["function"]["name"]))

    [waiting] = agent.resume(session).pending
    assert (waiting.status, paid, session.pending()) == ("outcome_unknown", [], [waiting])

    session.settle(waiting, **decision)
    assert (agent.resume(session).text, told(agent), paid) == ("Done.", ["Paid."], runs)


def test_an_idempotent_tool_answers_such_a_call_at_once(session, pay, paid):
    call = {"type": "tool_use", "id": "a", "name": "pay", "input": {}}
    session.append([user("Pay."), {"role": "assistant", "content": [call]}])

    assert scripted(["Done."], tk.tool(pay, idempotent=True)).resume(session).text == "Done."
    assert paid == [1]


def test_a_credential_in_an_exception_reaches_neither_the_model_nor_the_log(session):
    def query() -> str:
        raise OSError("cannot reach postgresql://app:Tr0ub4dor-x91@db.example/orders")

    agent = scripted([calling("query"), "Sorry."], query)
    agent.run(session, "Look it up.")

    assert "OSError: cannot reach" in told(agent)[0]
    assert "Tr0ub4dor" not in sent(agent) + repr(session.messages())
