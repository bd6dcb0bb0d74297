"""A store loses its last commits under an adapter that has seen them."""

import pydantic_ai as ai
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.models.function import FunctionModel

import threadkeep as tk
from tests.integrations.langgraph.agents import MINA, agent, sent
from tests.integrations.langgraph.graphs import CHANNELS, chat, say, shown, texts
from tests.log.test_failover import put_back, rows, stores  # noqa: F401
from threadkeep.integrations.langgraph import ThreadkeepSaver
from threadkeep.integrations.pydantic_ai import ThreadkeepCapability


@pytest.fixture
def pair(stores):  # noqa: F811
    return stores


@pytest.mark.parametrize("regrown", [0, 1, 2])
@pytest.mark.parametrize("channel", CHANNELS)
def test_a_kept_saver_shows_what_the_thread_holds(pair, channel, regrown):
    kept, other = (chat(ThreadkeepSaver(store), channel=channel) for store in pair)
    kept.invoke(say("hello"), MINA)
    earlier = rows(pair[0])
    kept.invoke(say("send 500"), MINA)
    put_back(pair[0], earlier)
    for _ in range(regrown):
        other.invoke(say("send 5"), MINA)
    expected = ["hello", "re: hello", *["send 5", "re: send 5"] * regrown, "ok", "re: ok"]
    assert texts(kept.invoke(say("ok"), MINA)) == expected
    assert texts(other.get_state(MINA).values) == shown(pair[1]) == expected


@pytest.mark.parametrize("writer", [0, 1])
def test_a_value_that_was_lost_with_no_entry_is_stored_again(pair, writer):
    graphs = [chat(ThreadkeepSaver(store), notes=str) for store in pair]
    notes = {"notes": "long " * 500}
    graphs[0].invoke(say("hello"), MINA)
    earlier = rows(pair[0])
    graphs[writer].update_state(MINA, notes)
    graphs[0].get_state(MINA)
    put_back(pair[0], earlier)
    graphs[0].update_state(MINA, notes)
    assert (
        chat(ThreadkeepSaver(pair[1]), notes=str).get_state(MINA).values["notes"] == notes["notes"]
    )


def test_a_thread_whose_start_was_lost_may_be_anothers(pair):
    kept, other = (chat(ThreadkeepSaver(store)) for store in pair)
    earlier = rows(pair[0])
    kept.invoke(say("hello"), MINA)
    put_back(pair[0], earlier)
    other.invoke(say("his"), {"configurable": {"thread_id": "t", "user_id": "jun"}})
    with pytest.raises(tk.OwnershipError):
        kept.get_state(MINA)


@pytest.mark.parametrize("saver", ["ours", "theirs", None])
def test_a_kept_middleware_sends_what_the_session_holds(pair, serve, saver):
    server = serve()
    saver = InMemorySaver() if saver == "theirs" else saver
    kept, other = (agent(store, saver=saver) for store in pair)
    kept.invoke(say("hello"), MINA)
    earlier = rows(pair[0])
    kept.invoke(say("send 500"), MINA)
    put_back(pair[0], earlier)
    other.invoke(say("send 7"), MINA)
    kept.invoke(say("ok"), MINA)
    assert "send 7" in sent(server)
    # Another checkpointer has lost nothing, and the session follows it.
    assert sent(server).count("send 500") == isinstance(saver, InMemorySaver)


def answering(session, before=lambda: None):
    def reply(messages, info):
        before()
        return ai.ModelResponse([ai.TextPart("OK")])

    return ai.Agent(FunctionModel(reply), capabilities=[ThreadkeepCapability(session)])


def test_a_kept_history_is_read_again(pair):
    kept, other = (answering(store.session("t")) for store in pair)
    kept.run_sync("hello")
    earlier = rows(pair[0])
    kept.run_sync("send 500")
    put_back(pair[0], earlier)
    other.run_sync("send 7")
    said = [message.parts[0].content for message in kept.run_sync("ok").all_messages()]
    assert said[::2] == ["hello", "send 7", "ok"]


@pytest.mark.parametrize("regrown", [False, True])
def test_a_reply_to_a_lost_prompt_is_not_saved(pair, regrown):
    answering(pair[0].session("t")).run_sync("hello")
    earlier = rows(pair[0])

    def fail_over():
        put_back(pair[0], earlier)
        if regrown:
            pair[1].session("t").append({"role": "user", "content": "send 7"})

    with pytest.raises(tk.ConflictError):
        answering(pair[0].session("t"), fail_over).run_sync("send 500")
    assert len(pair[1].session("t").messages()) == 2 + regrown
