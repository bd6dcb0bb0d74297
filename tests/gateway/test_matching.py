"""Which session a history goes to. Whichever it is, the model is sent what the client meant."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import threadkeep as tk
from tests.gateway.kit import TOKEN, assistant, running, user
from threadkeep._api.internals import resources_of
from threadkeep._providers.openai_chat.wire import ChatWire
from threadkeep._server.gateway.history import RecentHistories, steps_of
from threadkeep.testing import Fault, Reply, ScriptedModel, ToolCall

NAMED = {"x-threadkeep-session": "trip"}
MINA = {"x-threadkeep-user": "mina"}
OPENING = [user("Hi"), assistant("OK")]
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]


def claude(run, messages, **fields):
    body = {"model": "claude-opus-5", "max_tokens": 100, "messages": messages, **fields}
    answer = run.http.post(
        "/up/v1/messages", json=body, headers={"anthropic-version": "2026-10-21"}
    )
    assert answer.status_code == 200, answer.text
    return answer.json()["content"], answer.headers["x-threadkeep-session"]


def index_of(store):
    db = resources_of(store).db
    parts = [one for one in db.backend.partitions() if one.startswith(b"H")]
    return [row for one in parts for row in db.scan(one, b"")]


def test_an_imperfect_echo_still_matches(start):
    run = start([Reply("Looking.\n", [ToolCall("look", '{"b": 1.0, "a": "é"}', "c1")]), "Done."])
    system = {"role": "system", "content": "It is 9:41."}
    routed = {"tools": TOOLS, "model": "anthropic/claude-opus-5"}
    first = run.ask([system, user("Hi")], **routed)
    call = {"name": "look", "arguments": '{"a":"\\u00e9","b":1}'}
    echo = {**assistant("Looking."), "tool_calls": [{"id": "c1", "function": call}], "name": None}
    marked = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]
    system = {"role": "developer", "content": "It is 9:42."}
    result = {"role": "tool", "tool_call_id": "c1", "content": "sunny"}
    answer = run.post([system, user(marked), echo, result], **routed)
    assert run.ids() == [first] == [answer.headers["x-threadkeep-session"]]
    assert run.sent["messages"][0] == system
    assert len(run.texts(first)) == 4


def test_dropped_thinking_comes_back_but_never_another_conversations(start):
    run = start(
        [Reply("Hello.", thinking=f"About {name}.") for name in ("Mina", "Bo")] + ["OK"] * 2
    )
    replies = [claude(run, [user("Hi")], system=f"For {name}.") for name in ("Mina", "Bo")]
    for (_, id), name, other in zip(replies, ("Mina", "Bo"), ("Bo", "Mina"), strict=True):
        history = [user("Hi"), assistant("Hello."), user("More")]
        assert claude(run, history, system=f"For {name}.")[1] == id
        assert f"About {name}." in json.dumps(run.sent)
        assert other not in json.dumps(run.sent)


@pytest.mark.parametrize("again", ["More", "Edited"])
def test_a_fork_takes_no_thinking_from_under_another_system_prompt(start, again):
    run = start(lambda request: Reply("Hello.", thinking=f"About {request.body['system']}"))
    history = [user("Hi"), assistant("Hello."), user("More")]
    for name, turns in (("Mina", (1, 3)), ("Bo", (1, 3)), ("Bo too", (1,))):
        for count in turns:
            claude(run, history[:count], system=name)
    claude(run, [*history[:2], user(again)], system="Mina")
    assert "Bo" not in json.dumps(run.sent)


def test_of_two_replies_in_the_same_words_the_echoed_thinking_picks_one(start):
    run = start([Reply("Hello.", thinking=f"Idea {n}.") for n in range(4)] + ["OK"] * 4)
    for content, id in [claude(run, [user("Hi")]) for _ in range(4)]:
        assert claude(run, [user("Hi"), assistant(content), user("More")])[1] == id


def test_conversations_that_open_alike_each_keep_one_session(start):
    run = start()
    for history in ([user("Hi")], [*OPENING, user("Help")]):
        assert run.ask(history) != run.ask(history)
    for last in "AB":
        run.ask([*OPENING, user("Help"), assistant("OK"), user(last)])
    assert sorted(run.texts(id)[4:] for id in run.ids()) == [["A", "OK"], ["B", "OK"]]


def test_a_regeneration_that_fails_and_is_retried_makes_one_fork(start):
    run = start(["One.", Fault(status=500), Fault(status=500), "Two."])
    first = run.ask([user("Hi")])
    assert [run.post([user("Hi")]).status_code for _ in range(2)] == [500, 500]
    second = run.ask([user("Hi")])
    assert run.store.session(first).forks() == [second]
    assert (run.texts(first), run.texts(second)) == (["Hi", "One."], ["Hi", "Two."])


@pytest.mark.parametrize("headers", [None, NAMED])
def test_whatever_a_client_does_the_model_is_sent_its_history(start, headers):
    dice = random.Random(19)
    run = start(lambda _: Fault(status=500) if dice.random() < 0.15 else dice.choice("xy"))
    histories, got = [[]], set()
    for _ in range(120):
        history = dice.choice(histories)
        cut = dice.randrange(len(history) // 2 + 1) * 2
        history = dice.choice(
            [history] * 4
            + [history[:cut], history[cut:], [user("Summary"), assistant("x"), *history[cut:]]]
            + [[*history[:cut], user("a"), assistant("edited"), *history[cut + 2 :]]]
        )
        history = [*history, user(dice.choice("ab"))]
        answer = run.post(history, headers)
        assert run.sent["messages"] == history
        if answer.is_success:
            histories.append(
                [*history, assistant(answer.json()["choices"][0]["message"]["content"])]
            )
            got.add((answer.headers["x-threadkeep-session"], len(histories) - 1))
    for id, number in got:
        said = [message["content"] for message in histories[number]]
        assert run.texts(id)[: len(said)] == said
    assert run.store.check().ok


@pytest.mark.parametrize("headers", [None, NAMED])
@pytest.mark.parametrize("words", ["abcd", "aaaa"])
def test_requests_at_once_never_interleave(start, headers, words):
    together = threading.Barrier(4)

    def script(request):
        if len(messages := request.body["messages"]) > 1:
            together.wait(60)
        return "OK" if len(messages) == 1 else str([m["content"] for m in messages])

    run = start(script)
    run.ask([user("Hi")], headers)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda word: run.post([*OPENING, user(word)], headers), words))
    ids = [answer.headers["x-threadkeep-session"] for answer in answers]
    assert sorted(ids) == sorted(run.ids())
    for id, word in zip(ids, words, strict=True):
        assert run.texts(id) == ["Hi", "OK", word, str(["Hi", "OK", word])]


@pytest.mark.parametrize(
    "other",
    [
        {"authorization": "Bearer another"},
        {"api-key": "another"},
        {"openai-project": "another"},
        {"x-threadkeep-user": "bo"},
        {"x-threadkeep-app": "shop"},
        NAMED,
    ],
    ids=str,
)
def test_matching_never_crosses_a_credential_a_user_or_an_app(start, other):
    run = start()
    first = run.ask([user("Hi")], MINA)
    run.store.session(first).pin("A secret.")
    assert run.post([*OPENING, user("More")], MINA | other).is_success
    assert "secret" not in json.dumps(run.sent)
    assert run.texts(first) == ["Hi", "OK"]
    assert run.store.session(first).forks() == []


def test_a_header_names_the_session_even_one_that_the_library_began(start):
    run = start()
    session = run.store.session("trip")
    session.append([{"role": "system", "content": "Old."}, *OPENING])
    history = [{"role": "system", "content": "New."}, *OPENING, user("More")]
    assert run.ask(history, NAMED) == "trip"
    assert run.ask([user("Give this chat a title.")], NAMED).startswith("trip~")
    session.pin("No refunds.")
    rotated = NAMED | {"authorization": "Bearer rotated"}
    assert run.post([*history, assistant("OK"), user("Again")], rotated).is_success
    assert "No refunds." in json.dumps(run.sent)
    assert run.texts("trip")[3:] == ["More", "OK", "Again", "OK"]
    assert run.post([user("Hi")], NAMED | MINA).status_code == 403


@pytest.mark.parametrize("who", ["anyone", "a token", "a named user's token"])
def test_a_client_may_send_back_the_id_that_each_answer_gives(start, store, who):
    run, history, ids = start(), [user("Hi")], []
    headers = {} if who == "anyone" else {"x-threadkeep-token": store.issue_token("mina").token}
    headers |= MINA if "named" in who else {}
    for goes_on in (True, True, False, False, True, True):
        ids.append(run.post(history, headers).headers["x-threadkeep-session"])
        headers["x-threadkeep-session"] = ids[-1]
        history += [assistant("OK"), user("More")] * goes_on
    first, fork, last = dict.fromkeys(ids)
    assert ids == [first] * 3 + [fork, last, last] and len(fork) == len(last)
    bo = {"x-threadkeep-token": store.issue_token("bo").token, "x-threadkeep-session": last}
    assert run.ask(history, bo) not in ids


@pytest.mark.parametrize("change", ["append", "withdraw", "replace", "prune"])
def test_what_another_writer_does_to_a_session_does_not_reach_the_model(start, change):
    run = start()
    session = run.store.session(run.ask([user("Hi")]))
    {
        "append": lambda: session.append(user("Not the client's.")),
        "withdraw": lambda: session.withdraw(1),
        "replace": lambda: session.replace(1, user("Bye")),
        "prune": lambda: run.store.prune(idle=0),
    }[change]()
    assert run.ask([*OPENING, user("More")]) != session.id


@pytest.mark.every_backend
def test_deletion_and_erasure_reach_the_index(any_store):
    with running(any_store) as run:
        first = run.ask([user("Hi")])
        fork = run.ask([user("Hi")])
        run.ask([user("Hi")], MINA)
        any_store.erase(user="mina")
        any_store.delete(first)
        assert run.ask([*OPENING, user("More")]) == fork
        assert index_of(any_store)
        any_store.delete(fork)
        assert index_of(any_store) == []
        assert run.texts(run.ask([*OPENING, user("More")], MINA)) == ["Hi", "OK", "More", "OK"]
        assert any_store.check().ok


def test_an_erasure_during_a_call_leaves_nothing(start, store):
    run = start(lambda _: (store.erase(user="mina"), "OK")[1])
    assert run.post([user("Hi")], MINA).is_success
    assert (run.ids(), index_of(store)) == ([], [])


def test_recall_needs_a_named_user(start):
    run = start()
    for headers, recalls in ((None, False), (MINA, True)):
        run.post([user("My daughter is allergic to shellfish.")], headers)
        run.post([user("Who is allergic to shellfish?")], headers)
        assert ("daughter" in json.dumps(run.sent)) == recalls


def test_a_prefill_stays_a_prefill(start):
    run = start(['"Seoul"}', "OK"])
    model = {"model": "claude-haiku-4-5"}
    _, id = claude(run, [user("Where?"), assistant('{"city":')], **model)
    assert run.sent["messages"][-1] == assistant('{"city":')
    history = [user("Where?"), assistant('{"city":"Seoul"}'), user("Thanks")]
    assert claude(run, history, **model)[1] == id
    assert [message["role"] for message in run.sent["messages"]] == ["user", "assistant", "user"]


def test_previous_response_id_works_from_the_log(start):
    run = start(["One.", "Two.", "Three."])

    def respond(given, previous=None, headers=None):
        body = {"model": "gpt-5", "input": given, "previous_response_id": previous}
        return run.http.post("/up/v1/responses", json=body, headers=headers)

    def said():
        texts = (item["content"] for item in run.sent["input"])
        return [text if isinstance(text, str) else text[0]["text"] for text in texts]

    first = respond([{"role": "developer", "content": "Be brief."}, user("a")]).json()["id"]
    second = respond("b", first).json()
    assert (said(), len(run.ids())) == (["Be brief.", "a", "One.", "b"], 1)
    assert second["previous_response_id"] == first
    assert respond("c", first).is_success
    assert (said(), len(run.ids())) == (["Be brief.", "a", "One.", "c"], 2)
    for id, headers in (("resp_unknown", None), (first, {"authorization": "Bearer another"})):
        assert "stores no responses" in respond("d", id, headers).text
        assert (run.sent["previous_response_id"], run.sent["input"]) == (id, "d")


def test_record_only_sends_the_clients_request_and_reports_the_saving(start):
    run = start(record_only=True, policy=tk.Policy(budget=1000))
    history = [{"role": "system", "content": "Be brief."}]
    for number in range(8):
        history.append(user(f"{number} " + "word " * 300))
        raw = json.dumps({"model": "gpt-4o", "messages": history}, indent=3).encode()
        answer = run.http.post("/up/v1/chat/completions", content=raw)
        assert run.sent == json.loads(raw)
        assert run.provider.requests[-1].headers["content-length"] == str(len(raw))
        history.append(assistant("OK"))
    given, saved = (int(answer.headers[f"x-threadkeep-tokens{end}"]) for end in ("", "-saved"))
    assert given > 2400 and 0 < given - saved <= 1000
    [id] = run.ids()
    assert len(run.texts(id)) == 16


def test_only_the_operators_own_budget_refuses_a_request(start):
    long = [user("word " * 40_000)]
    start().ask(long, model="unknown")
    answer = start(policy=tk.Policy(budget=1000)).post(long)
    assert (answer.status_code, answer.json()["error"]["code"]) == (422, "threadkeep_over_budget")


def test_responses_in_the_same_words_keep_their_own_system_messages(start):
    run = start()

    def respond(given, previous=None):
        body = {"model": "gpt-5", "input": given, "previous_response_id": previous}
        return run.http.post("/up/v1/responses", json=body).json()["id"]

    rules = [{"role": "developer", "content": f"For {name}."} for name in ("Mina", "Bo")]
    ids = [respond([rule, user("Hi")]) for rule in rules]
    for _ in range(2):
        for rule, id in zip(rules, ids, strict=True):
            respond("More", id)
            assert run.sent["input"][0] == rule


def test_a_clients_own_cache_markers_stay_where_we_place_none(start):
    run = start()
    marked = user([{"type": "text", "text": "More", "cache_control": {"type": "ephemeral"}}])
    run.post([*OPENING, marked], model="anthropic/claude-opus-5")
    assert run.sent["messages"] == [*OPENING, marked]


def test_a_long_history_that_was_never_seen_is_logged_once_and_can_be_edited(start):
    run = start()
    history = [say(f"{n} " + "word " * 900) for n in range(30) for say in (user, assistant)]
    first = run.ask([*history, user("Well?")], model="gpt-5")
    assert run.store.session(first).forks() == []
    fork = run.ask([*history[:-10], user("Edited.")], model="gpt-5")
    assert run.store.session(first).forks() == [fork]


def test_an_unreadable_early_message_starts_no_session(start):
    run = start()
    history = [user([{"type": "input_text", "text": "Hi"}]), assistant("OK"), user("More")]
    run.post(history)
    assert (run.sent["messages"], run.ids()) == (history, [])


def marked(text, **lifetime):
    return {"type": "text", "text": text, "cache_control": {"type": "ephemeral", **lifetime}}


@pytest.mark.parametrize("lifetime", [{}, {"ttl": "1h"}])
def test_questions_about_one_document_share_its_cache_entry(start, lifetime):
    run, document = start(), marked("word " * 5000, **lifetime)
    tools = [{"name": "look", "description": "word " * 2000, "input_schema": {"type": "object"}}]
    fields = {"system": "Be brief. " * 1000, "tools": tools}
    for question in ("Who?", "Where?"):
        history = [user([document, {"type": "text", "text": question}])]
        reply, id = claude(run, history, **fields)
    assert run.store.session(id).history()[-1].usage.cache_read > 10_000
    for number in range(5):  # the provider refuses a fifth marker
        history += [assistant(reply), user([marked(f"And {number}?")])]
        assert claude(run, history, **fields)[1] == id
        assert run.sent["messages"][0]["content"][0] == document
        history[-1] = user(f"And {number}?")
    run.ask([user([document, {"type": "text", "text": "Who?"}])], model="anthropic/claude-opus-5")


def test_a_backup_goes_on_in_the_same_sessions(tmp_path):
    with tk.open(tmp_path / "a.db") as store, running(store) as run:
        first = run.ask([user("Hi")])
        store.backup(tmp_path / "b.db")
    with tk.open(tmp_path / "b.db") as store, running(store) as run:
        assert run.ask([*OPENING, user("More")]) == first
        assert store.check().ok


def test_only_a_named_users_session_is_learned_from():
    with (
        tk.open(":memory:", model=ScriptedModel([]), background=False) as store,
        running(store) as run,
    ):
        token = {"x-threadkeep-token": store.issue_token("mina").token}
        for headers, learns in ((None, False), (token, False), (MINA, True)):
            run.ask([user("I live in Busan.")], headers)
            assert any(job.kind == "learn" for job in store.jobs()) == learns


def test_the_inspector_shows_the_request_that_was_sent(start):
    run = start()
    id = run.ask([{"role": "system", "content": "Be brief."}, user("Hi")])
    path = f"/inspector/sessions/{id}/requests/{run.store.session(id).head}"
    shown = run.http.get(path, headers={"authorization": f"Bearer {TOKEN}"}).json()
    assert json.loads(shown["json"])["messages"] == run.sent["messages"]


def test_a_remembered_opening_reads_as_a_new_one():
    dice, wire, recent, history = random.Random(1), ChatWire(), RecentHistories(), []
    for _ in range(300):
        del history[len(history) - dice.choice([0, 0, 0, 0, 5]) :]
        history += [dice.choice([user, assistant])(dice.choice("ab\ud83d")) for _ in range(2)]
        start = dice.choice([b"one", b"other"])
        assert recent.steps_of(wire, history, start) == steps_of(wire, history, start)
