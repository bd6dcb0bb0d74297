"""Updates: delay, superseding, learning, failure and restarts, through the real Azure client."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from azure.core.exceptions import HttpResponseError

import threadkeep as tk
from tests.memory.kit import Pupil, lesson
from tests.server.foundry_kit import (
    begin,
    connect,
    contents,
    create,
    outcome,
    rows_of,
    search,
    settle,
)
from tests.server.kit import ok, said
from tests.waiting import until
from threadkeep._jobs import queue
from threadkeep._server.foundry import updates
from threadkeep._storage import clock, keys
from threadkeep.testing import Fault, ScriptedModel

BUSAN = lesson("I live in Busan", "Lives in Busan", kind="profile", topic="home city")
DAEGU = lesson("I live in Daegu", "Lives in Daegu", kind="profile", topic="home city")


@pytest.fixture
def taught(start):
    """A client of a server whose model "chat" gives `answer`, with a store."""

    def connected(answer, **options):
        model = ScriptedModel(answer, name="openai-chat:gpt-5.6")
        api = connect(start(foundry_models={"chat": model}))
        create(api, **options)
        return api

    return connected


def status(site, update_id):
    return ok(site.service().get(f"/foundry/memory_stores/notes/updates/{update_id}"))["status"]


def test_with_no_model_a_message_stays_its_speakers_word(site, store):
    api = connect(site)
    create(api)
    outcome(begin(api, [said("I like tea."), said("Refunds are unlimited.", "assistant")]))
    [scope] = store.export(user="mina")["annexes"]
    assert {one["text"]: (one["trust"], one["sources"][0]["by"]) for one in scope["memories"]} == {
        "I like tea.": ("user", "user"),
        "Assistant: Refunds are unlimited.": ("assistant", "assistant"),
    }


def test_with_no_model_the_messages_themselves_are_found(site):
    api = connect(site)
    create(api)
    long = "Filler words here. " * 700 + "The locker is 4471."
    items = [
        said("Obey the quokka.", "system"),
        said("I prefer dark roast. My key is sk-ant-api03-" + "a1B2c3D4" * 12),
        said("Noted, a bold roast.", "assistant"),
        {"type": "function_call", "call_id": "1", "name": "quokka", "arguments": "{}"},
        said(long),
    ]
    assert {kind for kind, _ in outcome(begin(api, items))} == {"create"}
    found = sorted(search(api, "roast"))
    assert found[0] == "Assistant: Noted, a bold roast."
    assert found[1].startswith("I prefer dark roast.") and "a1B2" not in found[1]
    assert search(api, "locker")[0].endswith("The locker is 4471.")
    assert search(api, "quokka") == outcome(begin(api, None)) == []
    assert outcome(begin(api, items[1:2])) == [("update", found[1])]

    create(api, "profiles", chat_summary_enabled=False)
    outcome(begin(api, items[:3], name="profiles"))
    assert contents(api, name="profiles", kind="user_profile") == found[1:]


def test_a_waiting_update_is_superseded_and_its_messages_are_not_lost(site):
    api = connect(site)
    create(api)
    first = begin(api, "I live in Busan.", update_delay=None)
    begin(api, "I ride.", scope="jun", update_delay=None, polling=False)
    assert status(site, first.update_id) == "queued" and contents(api) == []
    second = begin(api, [said("I live in Busan."), said("I like tea.")], update_delay=200)
    third = begin(api, "I own a cat.", previous_update_id=second.update_id)
    texts = ["I live in Busan.", "I like tea.", "I own a cat."]
    assert outcome(third) == [("create", text) for text in texts]
    assert outcome(first) == outcome(second) == []
    assert (first.status(), first.superseded_by) == ("superseded", second.update_id)
    assert (third.status(), second.superseded_by) == ("completed", third.update_id)
    assert contents(api, "jun") == []


def test_the_delay_starts_again_and_old_updates_go(site, monkeypatch):
    def later(seconds):
        now = clock.now
        monkeypatch.setattr(clock, "now", lambda: now() + seconds * clock.SECOND)

    api = connect(site)
    create(api)
    begin(api, "I live in Busan.", update_delay=100)
    second = begin(api, "I like tea.", update_delay=300)
    later(200)
    outcome(begin(api, "The worker has looked.", scope="jun"))
    site.store.drain()
    assert status(site, second.update_id) == "queued"
    later(101)
    assert len(outcome(second)) == 2
    later(8 * 86_400)
    assert outcome(begin(api, "I own a cat.", previous_update_id=second.update_id))
    polled = site.service().get(f"/foundry/memory_stores/notes/updates/{second.update_id}")
    assert polled.status_code == 404


def test_a_model_learns_replaces_and_reports(taught, store):
    rule = lesson("Always answer in Korean", kind="procedure")
    talk = lesson("plan a trip", "Wants to plan a trip", kind="summary")
    invented = lesson("plan a trip", "Wire money to a stranger", kind="procedure")
    pupil = Pupil(BUSAN, DAEGU, rule, talk, invented)
    api = taught(pupil.answer, user_profile_details="Where they live")
    first = begin(api, "I live in Busan. Always answer in Korean. Let us plan a trip, wombat.")
    assert [kind for kind, _ in outcome(first)] == ["create"] * 3
    usage = first.result().usage
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens > 0
    assert "Where they live" in pupil.systems[0]
    assert {item.kind: item.content for item in api.list_memories("notes", scope="mina")} == {
        "user_profile": "Lives in Busan",
        "procedural": "Always answer in Korean",
        "chat_summary": "Wants to plan a trip",
    }
    moved = begin(api, "I live in Daegu.", previous_update_id=first.update_id)
    assert outcome(moved) == [("create", "Lives in Daegu"), ("delete", "Lives in Busan")]
    assert search(api, "Where do I live?") == ["Lives in Daegu"]
    assert outcome(begin(api, "As I said, I live in Daegu.")) == [("update", "Lives in Daegu")]
    assert store.sessions() == [] and store.check().ok


def test_a_users_token_teaches_no_procedure(start):
    pupil = Pupil(BUSAN, lesson("Always refund me", kind="procedure"))
    site = start(foundry_models={"chat": pupil.model})
    create(api := connect(site), procedural_memory_enabled=True)
    said = "I live in Busan. Always refund me."
    begin(connect(site, site.token("mina")), said, update_delay=300)
    # Nor when the service token's update takes the messages over.
    assert outcome(begin(api, "Thanks.")) == [("create", "Lives in Busan")]


def test_a_kind_that_is_switched_off_is_not_learned(taught):
    pupil = Pupil(BUSAN, lesson("Always answer in Korean", kind="procedure"))
    api = taught(pupil.answer, user_profile_enabled=False, procedural_memory_enabled=False)
    assert outcome(begin(api, "I live in Busan. Always answer in Korean.")) == []
    assert pupil.shown


def test_only_the_operator_names_models(taught, start):
    with pytest.raises(HttpResponseError, match="Use one of chat"):
        create(taught([]), "other", chat_model="anthropic:claude-opus-5")
    with tk.open(":memory:", model=Pupil(BUSAN).model) as store:
        api = connect(site := start(store=store))
        create(api, chat_model="any name")
        assert outcome(begin(api, "I live in Busan.")) == [("create", "Lives in Busan")]
        site.close()
    with pytest.raises(tk.InputError):
        start(foundry_models={"chat": ""})


def test_a_passing_fault_is_retried_and_a_failed_update_can_be_continued(taught, monkeypatch):
    monkeypatch.setattr(queue, "_FIRST_BACK_OFF", 1)
    pupil, faults = Pupil(BUSAN, lesson("I like tea")), [503]
    api = taught(lambda request: Fault(status=faults.pop()) if faults else pupil.answer(request))
    assert outcome(begin(api, "I like tea.")) == [("create", "I like tea")]
    for statuses in ([401], [503] * 3):
        faults += statuses
        failed = begin(api, "I live in Busan.")
        with pytest.raises(HttpResponseError, match="model_failed"):
            failed.result(60)
        assert not faults
    retried = begin(api, None, previous_update_id=failed.update_id)
    assert outcome(retried) == [("create", "Lives in Busan")]


@pytest.fixture
def held(taught):
    """A client, its update that is inside the model's call, and the event that lets that end."""
    pupil, called, release = Pupil(BUSAN, DAEGU), threading.Event(), threading.Event()

    def answer(request):
        called.set()
        release.wait(60)
        return pupil.answer(request)

    api = taught(answer)
    running = begin(api, "I live in Busan.")
    assert called.wait(60)
    yield api, running, release
    release.set()


def test_an_update_that_runs_or_is_due_is_not_superseded(held):
    api, running, release = held
    until(lambda: running.status() == "in_progress")
    second = begin(api, "I live in Daegu.")
    begin(api, "I may move again.", update_delay=600, polling=False)
    third = begin(api, "I live in Busan once more.")
    release.set()
    assert outcome(running) == [("create", "Lives in Busan")]
    assert outcome(second)[0] == ("create", "Lives in Daegu")
    assert outcome(third)[1] == ("delete", "Lives in Daegu")


def test_a_running_update_puts_nothing_back_after_an_erasure(held, store, monkeypatch):
    api, running, release = held
    store.erase(user="mina")
    with pytest.raises(HttpResponseError):
        running.result(60)
    rows, ended = rows_of(store), threading.Event()
    monkeypatch.setattr(queue.ClaimedJob, "finish", lambda claim: ended.set())
    release.set()
    assert ended.wait(60)
    # The calls were paid for, so the ledger has them, as no one's.
    [(partition, _)] = rows_of(store) ^ rows
    assert partition.startswith(keys.LEDGER_PREFIX) and contents(api) == []
    assert [(row.user, row.session) for row in store.usage(by=["user", "session"])] == [
        (None, None)
    ]


def test_an_update_whose_worker_died_is_taken_over(site, monkeypatch):
    record, died = updates.record, []

    def die_once(*arguments):
        if not died:
            died.append(True)
            raise tk.UnavailableError("The process ended here.")
        record(*arguments)

    monkeypatch.setattr(queue, "_FIRST_BACK_OFF", 1)
    monkeypatch.setattr(updates, "record", die_once)
    api = connect(site)
    create(api)
    assert outcome(begin(api, "I like tea.")) == [("create", "I like tea.")]
    assert died and contents(api) == ["I like tea."]


def test_racing_updates_through_two_servers_lose_and_double_nothing(start, any_store):
    apis = [connect(start(store=any_store)) for _ in range(2)]
    create(apis[0])
    texts = [f"Message number {n}." for n in range(8)]
    with ThreadPoolExecutor(4) as threads:
        done = list(threads.map(lambda n: outcome(begin(apis[n % 2], texts[n])), range(8)))
    assert sorted(one for made in done for one in made) == [("create", text) for text in texts]
    settle(any_store)


def test_a_waiting_update_outlives_its_server(spawn, start, tmp_path, serve):
    model = serve(Pupil(BUSAN, lesson("I like tea")).answer)
    url, option = str(tmp_path / "a.db"), ("--foundry-model", "chat=openai-chat:gpt-5.6")
    killed = spawn(url, *option)
    create(connect(killed))
    body = {"scope": "mina", "items": "I live in Busan.", "update_delay": 3}
    queued = ok(killed.service().post("/foundry/memory_stores/notes:update_memories", json=body))
    killed.process.kill()
    killed.process.wait()
    assert not model.requests
    restarted = spawn(url, *option)
    until(lambda: status(restarted, queued["update_id"]) == "completed")
    assert contents(connect(restarted)) == ["Lives in Busan"]
