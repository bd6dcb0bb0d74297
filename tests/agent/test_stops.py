"""Stop reasons, limits and the size of requests."""

import pytest

import threadkeep as tk
from tests.agent.kit import CLAUDE, calling, drive, scripted, sent, told
from threadkeep.testing import Fault, Reply, ScriptedModel, ToolCall

MAIL = [ToolCall("mail", {"to": "a"})]


def test_a_cut_off_reply_is_flagged_and_can_be_followed_up(session, name):
    agent = scripted([Reply("Half of", stop="cut_off"), "the rest."], name=name)
    reply = agent.run(session, "Write.")
    assert (reply.text, reply.stop) == ("Half of", "cut_off")
    assert agent.run(session, "Go on.").stop == "finished"


def test_a_cut_off_call_never_runs_even_if_it_parses(session, name, way, bank):
    agent = scripted([Reply(calls=MAIL, stop="cut_off"), "Sorry."], *bank.tools, name=name)
    assert drive(way, agent, session, "Mail a.").text == "Sorry."
    assert bank.done == [] and "cut off" in told(agent)[0]


def test_cut_off_calls_are_not_retried_for_ever(session, bank):
    agent = scripted(lambda _: Reply(calls=MAIL, stop="cut_off"), *bank.tools)
    reply = agent.run(session, "Mail a.")
    assert (reply.stop, reply.steps, bank.done) == ("cut_off", 3, [])


@pytest.mark.parametrize("refusal", [Reply(stop="refused"), Reply("No.", MAIL, stop="refused")])
def test_a_refusal_is_reported_and_not_retried(session, name, bank, refusal):
    agent = scripted([refusal, "Gladly."], *bank.tools, name=name)
    assert agent.run(session, "Do harm.").stop == agent.resume(session).stop == "refused"
    assert (len(agent.model.requests), bank.done) == (1, [])
    assert agent.run(session, "Then help.").text == "Gladly."


def test_an_empty_reply_ends_the_turn(session, name):
    agent = scripted(["", "Here."], name=name)
    assert (agent.run(session, "Hello?").text, agent.resume(session).steps) == ("", 0)
    assert agent.run(session, "Anyone?").text == "Here."


def test_a_paused_turn_resumes(session, way):
    agent = scripted([Reply("Searching. ", stop="paused"), "Found."])
    assert drive(way, agent, session, "Search.").text == "Searching. Found."
    assert agent.model.requests[-1].body["messages"][-1]["role"] == "assistant"


def test_a_reply_that_ran_out_of_window_is_paid_for_and_replaced(session):
    agent = scripted([Reply("Partly", stop="overflowed"), "Whole."])
    assert agent.run(session, "Write.").text == "Whole."
    assert "Partly" not in sent(agent) + str(session.messages())
    assert len(session.usage().calls) == 2


def test_overflow_retries_are_bounded(serve, session):
    server = serve(window=2)
    with pytest.raises(tk.ContextOverflowError):
        tk.Agent(CLAUDE).run(session, "Too long for this window.")
    assert len(server.requests) == 4
    assert scripted(lambda _: Reply("Part", stop="overflowed")).resume(session).stop == "overflowed"


def test_the_step_limit_stops_after_the_tools_and_resume_goes_on(session, bank):
    agent = scripted([*[calling("mail", to="a")] * 3, "Done."], *bank.tools, max_steps=2)
    assert (agent.run(session, "Mail.").stop, len(bank.done)) == ("step_limit", 2)
    assert (agent.resume(session).text, len(bank.done)) == ("Done.", 3)


def test_the_cost_limit(session, bank):
    prices = tk.Prices(input=0, output=1e6)
    agent = scripted(lambda _: calling("mail", to="a"), *bank.tools, prices=prices, max_cost=10)
    reply = agent.run(session, "Mail.")
    assert reply.stop == "cost_limit" and reply.cost == reply.usage.output
    assert reply.cost * (reply.steps - 1) / reply.steps < 10 <= reply.cost


def test_a_cost_limit_without_prices_is_refused_before_anything_is_stored(session):
    with pytest.raises(tk.InputError, match="prices"):
        tk.Agent(ScriptedModel(), max_cost=1).run(session, "Hello.")
    assert session.head == 0


def chat(agent, session, turns):
    """The operations that each turn asked of the provider."""
    asked = []
    for number in range(turns):
        before = len(agent.model.requests)
        agent.run(session, f"This is message {number} of the chat. " * 8)
        asked.append([request.operation for request in agent.model.requests[before:]])
    return asked


def test_tokens_are_counted_exactly_only_near_the_budget(session, name):
    agent = scripted(None, name=name, policy=tk.Policy(budget=2000))
    asked = chat(agent, session, 50)
    sizes = [call.usage.input for call in session.usage().calls]
    counted = [size for size, turn in zip(sizes, asked, strict=True) if "count" in turn]
    assert max(sizes) <= 2000
    assert bool(counted) == (agent.model.format != "openai-chat")
    assert all(size > 1700 for size in counted) and len(counted) < 10


def test_an_exact_count_overrules_a_low_estimate(session):
    policy = tk.Policy(budget=1000, count_tokens=lambda text: len(text) * 10 // 47)
    chat(scripted(None, policy=policy), session, 1)
    for number in range(15):
        session.append({"role": "user", "content": f"This is message {number} of the chat. " * 8})
        session.append({"role": "assistant", "content": "OK"})
    agent = scripted(None, policy=policy)
    assert agent.run(session, "Next.").usage.input <= 1000
    assert agent.model.requests[0].response["input_tokens"] > 1000


def test_budget_and_output_fit_the_window_together(session):
    model = ScriptedModel(window=1000, max_output=400)
    chat(tk.Agent(model, policy=tk.Policy(budget=50_000)), session, 20)
    assert 450 < max(call.usage.input for call in session.usage().calls) <= 600


@pytest.mark.parametrize("name", [CLAUDE, "openai:gpt-5.6"])
def test_a_compaction_in_mid_turn_is_not_taken_for_the_answer(session, name):
    policy = tk.Policy(provider=tk.ProviderReduction(compact_on_demand_at=5000))
    agent = scripted(["They wrote a lot.", Fault(status=500), "Answer."], name=name, policy=policy)
    with pytest.raises(tk.ModelError):
        agent.run(session, "Many words here. " * 2000)
    agent = scripted(["Answer."], name=name)
    assert agent.resume(session).text == "Answer."
    session.compact(ScriptedModel(["All of it."], name=name))
    assert agent.resume(session).text == "Answer."
