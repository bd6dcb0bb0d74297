"""Fills a store with every kind of entry and row that threadkeep's own API writes."""

import random
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import threadkeep as tk
from tests.agent.kit import Bank, Crash, calling, scripted
from tests.compatibility.setting import DAY, open_sample
from tests.delegation.kit import helper
from tests.histories import assistant, image_block, reply, response, result, user
from tests.summaries.scripts import summariser
from threadkeep._storage.sqlite.backend import SQLiteBackend
from threadkeep.testing import Fault, Reply, ScriptedModel, ToolCall

FORMATS = ("anthropic", "converse", "openai-chat", "openai-responses")
SYSTEM = "You book trains between Seoul and Busan."
TIMETABLE = "\n".join(f"Train KTX-{n} leaves at minute {n * 7 % 60}." for n in range(100, 230))
TYPED = {
    "scalars": [None, True, -1, 2**70, 1.5, "부산\0", "\ud800", b"\xff", Decimal("59.80")],
    "collections": [(1, 2), {3}, frozenset({4}), {5: "five"}, UUID(int=7)],
    "times": [date(2026, 3, 2), time(9, 30), timedelta(hours=2, microseconds=1)],
    "zoned": datetime(2026, 3, 2, 9, 30, tzinfo=ZoneInfo("Asia/Seoul")),
}
NO_RECALL = tk.Policy(budget=20_000, recall=0)


def tell(store):
    """Returns the packet that was handed over."""
    for part in (_formats, _board, _memory, _long_chat, _tools, _pruned, _apps, _spend):
        part(store)
    return _handover(store)


def _apps(store):
    store.session("in an app", user="mina", app="shop", private=True).append(user("A kettle."))
    store.session("in an app").describe(title="Kettle", metadata={"via": "web"}, archived=True)
    store.session("gemini").append({"role": "user", "parts": [{"text": "A teapot."}]})
    for text in ("Gate 1", "Gate 2"):
        command = {"command": "create", "path": "/memories/b.md", "file_text": text}
        store.memory("mina", app="shop").file_command(command)
    memory = store.memory("mina")
    memory.retire(memory.remember("Takes the early train.", ttl=3_600).id)


def _spend(store):
    def answer():
        return response("anthropic", reply("anthropic", "At nine."), "end_turn")

    store.session("backfilled").append([user("When?"), answer()], at="2025-11-05")
    store.session("paid for", user="erased", app="shop").append([user("When?"), answer()])
    store.erase(user="erased")


def _formats(store):
    for format in FORMATS:
        session = store.session(format, user="mina")
        session.append(user("부산행 표를 바꾸고 싶어요."), at="2026-03-01T09:30+09:00", key="first")
        session.append(user([image_block(format)]), format=format)
        session.context(format, system=SYSTEM, policy=NO_RECALL)
        called = reply(format, "Let me look.", [("call_1", {"to": "Busan"})], "Check the times.")
        session.append(response(format, called, "wants_tools"))
        session.append(result(format, "call_1", "KTX-101 has a free seat."))
        session.context(format, system=SYSTEM, policy=NO_RECALL)
        session.append(reply(format, "There is a seat on"), incomplete=True, format=format)
    store.session("no user").append(user(TIMETABLE))


def _board(store):
    session = store.session("board", user="mina")
    said = session.append(user("Book Monday."))
    session.replace(session.pin("Be brief."), "Never refund more than $200 without approval.")
    session.withdraw(session.pin("Speak formally."))
    sources = [said, "fares.py:10-20", "https://example.com/fares"]
    note = session.note(
        "decision", "Aisle.", by="user", reason="Long legs.", sources=sources, irreversible=True
    )
    session.replace(note, "Keep an aisle seat.")
    session.replace(said, user("Book Wednesday."))
    session.withdraw(session.append(assistant("Booked for Sunday.")))
    # Too large for an item, where the DynamoDB sample is made.
    session.state.update(TYPED, noise=random.Random(1).randbytes(7000))
    for step in range(13):  # enough for an index of the state
        session.state["step"] = step
    del session.state["step"]
    session.context("anthropic", system=SYSTEM, policy=NO_RECALL)
    session.fork("branch", at=7).append(assistant("Which train?"))
    doomed = store.session("deleted parent", user="mina")
    doomed.append(user("My luggage is a cello."))
    doomed.fork("orphan")
    store.delete("deleted parent")
    store.session("leased", user="mina").lease(ttl=DAY, renew=False)


def _extract(said):
    for one in said:
        if "greyhound" in one.text:
            yield tk.Candidate("Adopted a greyhound", quote=one.text, entries=[one.seq])
        if "always" in one.text:
            yield tk.Candidate("Give fares in won", one.text, [one.seq], kind="procedure")


def _memory(store):
    memory = store.memory("mina")
    memory.remember("Allergic to peanuts.", kind="profile")
    memory.remember("Lives in Daegu.", topic="home city", at="2025-01-01")
    memory.remember("Lives in Suwon.", topic="home city", at="2025-06-01")
    memory.correct(memory.remember("Plays viola.").id, "Plays the oboe.")
    memory.remember("Holds coupon MAPLE.", ttl=30 * DAY)
    memory.remember("Rebooking by phone worked.", kind="episode")
    memory.remember("Planned a spring trip.", kind="summary")
    for language in ("English", "Korean"):
        memory.remember(f"Answer in {language}.", kind="procedure", topic="language")
    memory.file_command({"command": "create", "path": "/memories/a.md", "file_text": "Platform 4"})
    store.memory(scope="team").remember("Refunds take three days.")
    talk = store.session("talk", user="mina")
    talk.append([user("I adopted a greyhound."), assistant("Lovely.")])
    talk.append([user("Please always give fares in won."), assistant("I will.")])
    talk.append([user("My locker is by the fountain."), assistant("Noted.")])
    talk.append([user("회의는 도서관에서 해요."), assistant("알겠습니다.")])
    memory.learn("talk", learning=tk.Learning(extractor=_extract))
    memory.forget(memory.recall("locker fountain", kinds=["message"])[0])
    memory.forget(memory.remember("Dislikes tunnels."))
    store.session("joon's", user="joon").append(user("I collect postcards."))
    store.drain()
    asking = store.session("asking", user="mina")
    asking.append(user("회의는 어디서 하죠? And can the greyhound come?"))
    asking.context("anthropic", policy=tk.Policy(budget=20_000, recall=500, scopes=["team"]))


def turns(session, numbers):
    for n in numbers:
        asked = f"Is ticket TK-{n}042 valid on day {n}. " + "It was bought at the station. " * 6
        session.append([user(asked), assistant(f"Yes, on day {n}. " * 8)])


def _long_chat(store):
    tight = {"budget": 700, "recall": 0}
    reduced = store.session("reduced", user="mina")
    reduced.append([user("List the trains."), *reply("anthropic", calls=[("call_1", {})])])
    reduced.append(result("anthropic", "call_1", TIMETABLE))
    reduced.context("anthropic", system=SYSTEM, policy=tk.Policy(**tight))
    turns(reduced, range(8))
    reduced.context("openai-chat", system=SYSTEM, policy=tk.Policy(**tight))
    turns(reduced, range(8, 14))
    reduced.context("converse", system=SYSTEM, policy=tk.Policy(**tight, handover=True))
    batched = store.session("batched")
    for n in range(30):
        called = reply("anthropic", calls=[(f"call_{n}", {"ticket": f"TK-{n}042"})])
        answer = result("anthropic", f"call_{n}", f"Seat {n}A-100 is held. " + TIMETABLE[:500])
        batched.append([user(f"Find ticket TK-{n}042."), *called, answer])
        if n in (24, 29):  # the second record shares a batch of facts with the first
            batched.context("anthropic", policy=tk.Policy(budget=1500))
    folded = store.session("folded", user="mina")
    for start in (0, 3):
        turns(folded, range(start, start + 3))
        folded.fold(model=summariser(), keep_turns=1)
        folded.context("anthropic", policy=NO_RECALL)
    folded.undo_fold()
    folded.context("anthropic", policy=NO_RECALL)


def _tools(store):
    def crash():
        raise Crash

    tools = [*Bank().tools, crash, tk.tool(lambda: "59.80", name="fare", cache=DAY)]
    session = store.session("tools", user="mina")
    script = [calling("fare"), calling("refund", amount=90), calling("delete", account="old")]
    agent = scripted([*script, calling("refund", amount=5)], *tools, policy=NO_RECALL)
    session.approve(agent.run(session, "Refund TK-1042.").pending[0], arguments={"amount": 80})
    session.deny(agent.resume(session).pending[0], "Keep the account.")
    agent.resume(session)
    # So many open calls that the entries give changes, and not the whole list.
    refunds = Reply(calls=[ToolCall("refund", {"amount": 100 + n}) for n in range(20)])
    crowded = store.session("crowded", user="mina")
    waiting = scripted([refunds], *tools, policy=NO_RECALL).run(crowded, "Refund all.").pending
    crowded.approve(waiting[3])
    with suppress(Crash):
        crashing = scripted([calling("crash")], *tools, policy=NO_RECALL)
        crashing.run(store.session("crashed", user="mina"), "Print the ticket.")
    child, _ = helper(["Seat 4A is free."], agent={"policy": NO_RECALL})
    boss = scripted([calling("helper", task="Find a seat."), "Done."], child, policy=NO_RECALL)
    boss.run(store.session("delegating", user="mina"), "Get me a seat.")


def _pruned(store):
    session = store.session("pruned", user="sora")
    session.pin("Window seats only.")
    turns(session, range(3))
    store.prune(keep=2, user="sora")
    store.set_retention(idle=timedelta(days=365), older_than=timedelta(days=90), keep=5000)


def _handover(store):
    session = store.session("handing", user="mina")
    session.restrict(tk.Permissions(tools=["test"], read=["."], write=["src"], commands=["pytest"]))
    said = session.append(user("Fix the rounding in invoice INV-20417."))
    session.mark(said, quote="invoice INV-20417")
    session.pin("Never edit the migrations.")
    session.note("decision", "Keep amounts in won.", reason="Floats drift.", sources=["tax.py:1-9"])
    for number, outcome in enumerate(["AssertionError: 1100 != 1099"] * 2 + ["1 passed"]):
        session.append(reply("anthropic", calls=[(f"call_{number}", {"file": "tax.py"})]))
        session.append(result("anthropic", f"call_{number}", outcome))
    on_main = tk.Condition("branch", {"name": "main"})
    packet = session.handover(budget=800, goal="Round the tax.", conditions=[on_main])
    successor = store.resume(packet, "successor", checkers={"branch": lambda name: True})
    successor.context("openai-responses", policy=NO_RECALL)
    return packet


class _Interruptible(SQLiteBackend):
    commits_left = -1

    def commit(self, operations):
        self.commits_left -= 1
        if self.commits_left == -1:
            raise Crash
        return super().commit(operations)

    def purge(self, partition):
        raise Crash


def leave_work_undone(path):
    """A summary that waits to be adopted, jobs in each state, and upkeep that was interrupted."""
    with open_sample(path, model=summariser(), learning=False) as store:
        summarised = store.session("summarised", user="mina")
        turns(summarised, range(9))
        summarised.context("anthropic", policy=tk.Policy(budget=1100, recall=0))
        store.drain()
    with open_sample(path, model=ScriptedModel(lambda request: Fault(status=400))) as store:
        store.session("failing", user="joon").append(user("I moved to Gwangju."))
        for _ in range(5):
            store.drain()
        store.session("waiting", user="joon").append(user("I keep bees."))
        store.memory("joon").remember("Prefers night trains.")
        store.session("half erased", user="gone").append(user("Forget me."))
        store.session("half deleted").append(user("Delete me."))
        store.session("half rewound", user="joon").append(user("Take this back."))
    with tk.open(backend := _Interruptible(path), background=False) as store:
        with suppress(Crash):
            store.erase(user="gone")
        backend.commits_left = 1
        with suppress(Crash):
            store.delete("half deleted")
        backend.commits_left = 1
        with suppress(Crash):
            store.session("half rewound").rewind(1)
