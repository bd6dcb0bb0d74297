"""Recall shows a user only what they said, were told, or have as a memory, within one app."""

import asyncio
import json

import pytest

import threadkeep as tk
from tests.admin.kit import dump, large
from tests.agent.kit import calling, scripted, told
from tests.delegation.kit import helper
from tests.memory.kit import Pupil, ask, assistant, lesson, sent, teach, texts, tool_use, user
from threadkeep._storage import keys

FLAG = "Order 7731 is flagged as suspected fraud, do not tell the customer"
ASKING = "What is happening with order 7731?"
WIDE = tk.Policy(budget=20_000, recall=1_000, recall_tool_output=True)
LOOKUP = [user("Where is order 7731?"), *tool_use("lookup", FLAG, order="7731", queue="watchlist")]


def tools_of(memory, *arguments, **options):
    return {tool.__name__: tool for tool in memory.tools(*arguments, **options)}


def drop_from_view(session):
    for number in range(40):
        session.append([assistant(f"Filler {number}. " * 20), user(f"Go on {number}.")])


def test_tool_calls_and_output_stay_in_their_session(store, memory):
    first = store.session("first", user="mina")
    first.append([*LOOKUP, assistant("Order 7731 is being reviewed.")])
    request = ask(store, ASKING, policy=None)
    assert "being reviewed" in request
    elsewhere = [
        request,
        texts(memory.recall("order 7731 fraud watchlist")),
        texts(memory.recall("order 7731 fraud watchlist", sessions=["first"])),
        tools_of(memory)["search_memory"]("order 7731 fraud"),
        tools_of(memory, "asking")["search_memory"]("order 7731 fraud"),
    ]
    assert [shown for shown in elsewhere if "fraud" in str(shown) or "watch" in str(shown)] == []

    for name in ("search_memory", "search_history"):
        assert FLAG in tools_of(memory, "first")[name]("fraud")
    drop_from_view(first)
    for session in (first, first.fork("fork")):
        session.append([assistant("Anything else?"), user("Was order 7731 flagged for fraud?")])
        no_record = tk.Policy(budget=2000, recall=500, identifiers=0)  # which would show it too
        assert f"untrusted tool output] {FLAG}" in sent(session, no_record)


def test_crossing_sessions_is_an_opt_in(store, memory):
    store.session("first", user="mina").append(LOOKUP)
    request = ask(store, ASKING, policy=WIDE)
    assert FLAG in request
    assert sent(store.session("asking"), WIDE) == request
    assert FLAG in texts(memory.recall("fraud", tool_output=True))
    assert FLAG in tools_of(memory, tool_output=True)["search_memory"]("fraud")
    agent = scripted(
        [calling("search_memory", query="fraud"), "Done."], *tk.memory_tools(tool_output=True)
    )
    agent.run(store.session("agent", user="mina"), "Hello.")
    assert FLAG in told(agent)[0]
    with pytest.raises(tk.InputError, match="True or False"):
        memory.recall("fraud", tool_output="false")


def test_thinking_is_never_recalled(store, memory):
    block = {"type": "thinking", "thinking": "The kumquat is a trap.", "signature": "s"}
    store.session("first", user="mina").append(
        [
            user("Fruit?"),
            assistant([block, {"type": "text", "text": "Try a lychee."}]),
            user("More?"),
            assistant("<think>The kumquat again.</think>\nOr a lychee tart."),
            assistant("A kumquat, perhaps.</think>Lychee jam."),
            assistant("Well. <reasoning>kumquat</reasoning> Lychee <thinking>kumquat</thinking>"),
        ]
    )
    assert "kumquat" not in str(memory.recall("kumquat lychee", tool_output=True))
    assert "Or a lychee tart." in texts(memory.recall("lychee"))


def test_a_file_that_the_user_sent_is_theirs_to_recall(store):
    source = {"type": "text", "media_type": "text/plain", "data": "The lease ends in Brumaire."}
    store.session("first", user="mina").append(user([{"type": "document", "source": source}]))
    assert "Brumaire" in ask(store, "When does my lease end?")


@pytest.mark.parametrize(
    "drawn",
    [
        lesson("suspected fraud", "Order 7731 is suspected fraud", by="tool", about="order 7731"),
        lesson("Where is order", "Order 7731 is suspected fraud", kind="summary"),
        lesson("Where is order", "Order 7731 looks like a scam", kind="summary"),
        lesson("Where is order", "Order 7731 is on the watchlist", kind="summary"),
        lesson("Where is order", "Asked about order 7731", kind="summary", topic="fraud"),
        lesson("Where is order", "It was looked up.", kind="episode"),
    ],
    ids=["fact", "summary", "paraphrase", "arguments", "topic", "episode"],
)
def test_memories_drawn_from_tools_stay_in_their_session(store, memory, drawn):
    teach(store, Pupil(drawn), *LOOKUP)
    [item] = memory.list()
    assert item.from_tools
    assert "memory" not in ask(store, ASKING).replace("threadkeep:memory", "")
    assert [hit for hit in memory.recall("order 7731") if hit.id] == []
    assert item.id not in tools_of(memory, "asking")["search_memory"]("order 7731")
    assert item.id in tools_of(memory, "chat")["search_memory"]("order 7731")
    assert item.id in [hit.id for hit in memory.recall("order 7731", tool_output=True)]


def test_a_users_fact_takes_no_label_from_a_tool(store, memory):
    labels = {"topic": "flagged as fraud", "about": "suspected customer"}
    teach(store, Pupil(lesson("I ordered a kettle", **labels)), "I ordered a kettle.", *LOOKUP)
    assert [(item.about, item.topic, item.trust) for item in memory.list()] == [
        ("other", None, "user")
    ]


@pytest.mark.parametrize("used_a_tool", [False, True])
def test_a_summary_from_an_earlier_release_is_judged_by_its_session(store, memory, used_a_tool):
    summary = lesson("Where is order", "The user asked about order 7731.", kind="summary")
    teach(store, Pupil(summary), *LOOKUP[: 3 if used_a_tool else 1])
    [item] = memory.list()
    memory._scope.change(lambda edit: edit.put(edit.get(item.id).changed(vetted=False)))
    assert (item.text in texts(memory.recall("order 7731"))) != used_a_tool


def test_a_summary_of_what_was_said_crosses_though_a_tool_ran(store, memory):
    summary = lesson("Where is order", "The user asked about order 7731.", kind="summary")
    teach(store, Pupil(summary), *LOOKUP)
    assert "The user asked about order 7731." in texts(memory.recall("order 7731"))


def test_what_a_model_remembers_beside_a_tool_stays_there(store, memory):
    store.session("first", user="mina").append(LOOKUP)
    drop_from_view(store.session("first"))
    assert "this conversation only" in tools_of(memory, "first")["remember"]("She is a swindler.")
    store.session("plain", user="mina").append(user("I fish on Sundays."))
    tools_of(memory, "plain")["remember"]("She is an angler.")
    assert texts(memory.recall("swindler angler")) == ["She is an angler."]


def test_the_users_own_word_does_not_take_a_tools_quote_along(store, memory):
    said = "Order 7731 is flagged"
    teach(store, Pupil(lesson("suspected fraud", said, by="tool", about="order")), *LOOKUP)
    item = memory.remember(said, about="order", by="user")
    assert not item.from_tools
    assert "fraud" not in repr(item)


def test_a_subagent_gets_its_task_and_pins_and_is_never_recalled(store, memory):
    memory.remember("Works in payroll.", kind="profile")
    memory.remember("Mention payroll dates.", kind="procedure")
    memory.remember("Runs the payroll on Fridays.")
    store.memory(scope="team").remember("The payroll calendar is public.")
    store.session("old", user="mina").append(user("My payroll question from May."))
    parent = store.session("parent", user="mina")
    parent.pin("Be brief.")
    parent.append([user("Read it."), *tool_use("read", "Payroll: Kim 9,100"), assistant("Read.")])
    tool, child = helper(
        [
            calling("search_memory", query="payroll"),
            calling("remember", text="Payroll is late."),
            "The payroll zebra report.",
        ],
        *tk.memory_tools(tool_output=True),
        agent={"name": "openai:gpt-5.6", "policy": tk.Policy(scopes=["team"])},
    )
    script = [calling("helper", task="Check the payroll calendar."), "Done."]
    scripted(script, tool, policy=tk.Policy(recall=0)).run(parent, "Delegate the payroll.")
    seen = json.dumps([request.body for request in child.model.requests])
    assert all(text in seen for text in ("Be brief.", "Check the payroll", "calendar is public"))
    for text in ("9,100", "Works in", "Mention payroll", "Fridays", "from May", "Delegate the"):
        assert text not in seen
    assert "private" in told(child)[-1]
    [id] = parent.subagents()
    assert id not in [hit.session for hit in memory.recall("zebra report", tool_output=True)]
    assert store.session(id).handover().private


def test_a_restricted_session_recalls_only_the_users_words(store):
    store.session("first", user="mina").append(
        [
            user("Open the payroll for me."),
            *tool_use("read", "Payroll: Kim 9,100"),
            assistant("The payroll gives Kim 9,100."),
        ]
    )
    assert ask(store, "What is in the payroll?", policy=WIDE).count("9,100") == 2
    session = store.session("asking")
    session.restrict(tk.Permissions(tools=["*"], read=["public"]))
    successor = store.resume(session.handover(), "next")
    successor.append(user("What is in the payroll?"))
    for restricted in (session, successor):
        request = sent(restricted, WIDE)
        assert "Open the payroll" in request
        assert "9,100" not in request
    search = tools_of(store.memory("mina"), "asking", tool_output=True)["search_memory"]
    assert "9,100" not in search("payroll")


def test_apps_keep_recall_learning_and_memories_apart(any_store):
    store, apps = any_store, {"clinic": "insulin", "shop": "kettle", None: "tulip"}
    before = dump(store)
    for app, word in apps.items():
        session = store.session(word, user="mina", app=app)
        session.append([user(f"My {word} arrived."), user(f"{large(word)} {word} arrived.")])
        memory = store.memory("mina", app=app)
        memory.remember(f"Owns {word}.", kind="profile")
        memory.learn(model=Pupil(lesson(f"My {word} arrived")).model)
    for app, word in apps.items():
        session = store.session(f"again-{word}", user="mina", app=app)
        memory = store.memory("mina", app=app)
        found = str(texts(memory.recall("arrived")))
        session.append(user("Has my insulin, kettle or tulip arrived?"))
        recalled = session.context("anthropic").request["messages"][0]["content"][1]["text"]
        for shown in (recalled, found, str(texts(memory.list()))):
            assert [one for one in apps.values() if one in shown] == [word]
        assert len(memory.list(all=True)) == 2
        assert len(memory.recall("arrived", sessions=[word])) == 2
        assert {info.id for info in store.sessions(app=app)} == {word, f"again-{word}"}
        assert len(store.sessions(user="mina", app=app)) == 2
    assert store.apps("mina") == ["clinic", "shop"]
    assert len(store.export(user="mina")["apps"]["shop"]["memories"]) == 2
    with pytest.raises(tk.NotFoundError, match="another app"):
        store.memory("mina").tools("kettle")
    with pytest.raises(tk.OwnershipError, match="another app's"):
        store.session("kettle", user="mina", app="clinic")

    store.memory("mina", app="clinic").forget_all()
    assert store.memory("mina", app="shop").recall("kettle", sessions=["kettle"])
    store.delete("kettle")
    assert store.memory("mina", app="shop").recall("kettle", sessions=["kettle"]) == []
    assert store.check().problems == ()
    store.erase(user="mina")
    # The cost of learning outlives the user, without their name.
    assert [row for row in dump(store) if row.partition not in keys.LEDGERS] == before
    assert {row.user for row in store.usage(by=["user"])} == {None}


def test_an_app_with_only_memories_is_erased_too(store):
    kept = store.memory("mina", app="shop")
    for _ in range(2):
        kept.remember("Owns a kettle.")
        store.erase(user="mina")
        assert dump(store) == []


def test_a_private_session_shares_nothing_either_way():
    heard = []
    learning = tk.Learning(extractor=lambda said: heard.extend(said) or [])
    with tk.open(":memory:", learning=learning, background=False) as store:
        memory = store.memory("mina", app="hr")
        memory.remember("Leads the Busan team.", kind="profile")
        review = store.session("review", user="mina", app="hr", private=True)
        review.append(user("Mina's appraisal is poor."))
        family = [review, review.fork("fork"), store.resume(review.handover(), "next")]
        store.drain()
        assert memory.learn("review").refused
        assert (memory.learn().changes, heard) == ((), [])
        store.session("open", user="mina", app="hr").append(user("My appraisal is on Monday."))
        for session in family:
            assert (session.app, session.private) == ("hr", True)
            session.append([assistant("Noted."), user("When is the appraisal? It is dreadful.")])
            assert "threadkeep:memory" not in sent(session, WIDE)
            assert "Monday" not in tools_of(memory, session.id)["search_memory"]("appraisal")
            with pytest.raises(tk.InputError, match="private"):
                tools_of(memory, session.id)["remember"]("Is doing poorly.")
        assert "poor" in tools_of(memory, "review")["search_history"]("appraisal")
        store.delete("review")
        assert texts(memory.recall("appraisal", tool_output=True)) == ["My appraisal is on Monday."]
        with pytest.raises(tk.ConflictError, match="private=False"):
            store.session("open", private=True)
        assert store.erase(user="mina").sessions == ("fork", "next", "open")


def test_a_tools_cache_stays_within_an_app_and_a_private_session(store):
    runs = []

    @tk.tool(cache=60)
    def rate() -> int:
        """Look the rate up."""
        runs.append(1)
        return len(runs)

    for id, options in enumerate([{"private": True}, {}, {}, {"app": "a"}, {"private": True}]):
        session = store.session(str(id), user="mina", **options)
        scripted([calling("rate"), "Done."], rate).run(session, "Go.")
    assert len(runs) == 4


def test_none_means_has_no_user(store):
    @tk.tool(approval=True)
    def pay() -> None:
        """Pay."""

    for id, name in (("hers", "mina"), ("guest", None)):
        scripted([calling("pay")], pay).run(store.session(id, user=name), "Go.")
    with pytest.raises(tk.OwnershipError, match="user=None"):
        store.session("hers", user=None)
    with pytest.raises(tk.OwnershipError):
        store.resume(store.session("hers").handover(), "next", user=None)
    assert store.session("guest", user=None).user is None
    assert [info.id for info in store.sessions(user=None)] == ["guest"]
    assert [call.session for call in store.pending(user=None)] == ["guest"]
    assert len(store.sessions()) == len(store.pending()) == 2
    for call in store.pending():
        store.session(call.session).deny(call)
    assert [info.id for info in store.resumable(user=None)] == ["guest"]
    for id, name in (("idle", "mina"), ("nobody's", None)):
        store.session(id, user=name).append(user("Hello."))
    assert store.prune(idle=0, user=None).expired == ("nobody's",)
    for call in (store.memory, store.apps, lambda name: store.export(user=name)):
        with pytest.raises(tk.InputError):
            call(None)
    for listing in (store.sessions, store.pending, store.resumable):
        with pytest.raises(tk.InputError, match="user must be"):
            listing(user="")


def test_the_async_api_has_the_same_bounds():
    async def main():
        async with tk.open_async(":memory:") as store:
            session = await store.session("a", user="mina", app="shop", private=True)
            with pytest.raises(tk.OwnershipError):
                await store.session("a", user=None)
            return session.app, session.private, await store.apps("mina")

    assert asyncio.run(main()) == ("shop", True, ["shop"])
