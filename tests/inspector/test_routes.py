"""The figures and requests that the page is given, against what the model really got."""

import json
from datetime import UTC, datetime

import pytest

import threadkeep as tk
from tests.inspector.kit import CLAUDE, converse
from tests.log.test_failover import put_back, rows
from tests.server.kit import ok, refusal, said
from tests.summaries.scripts import summariser
from threadkeep._log.entries import Draft, Kind
from threadkeep._messages.record import to_record
from threadkeep._models.pricing import Pricer, cost_of
from threadkeep._providers.registry import format_named
from threadkeep._server.inspector import listing
from threadkeep._storage.codec import pack_plain

AT = "/inspector/sessions/test"
MODELS = [CLAUDE, "bedrock:anthropic.claude-opus-5", "openai:gpt-5.6", "openai-chat:gpt-5.6"]


@pytest.fixture
def client(site):
    return site.service()


def turns_of(client, at=AT):
    return ok(client.get(f"{at}/turns"))["items"]


def request_of(client, turn):
    earlier = [one["seq"] for one in turns_of(client) if one["seq"] < turn["seq"]]
    return ok(client.get(f"{AT}/requests/{turn['seq']}", params={"before": earlier[-1:]}))


@pytest.mark.parametrize("name", MODELS)
def test_each_request_is_the_one_that_was_sent(client, session, name):
    model = converse(session, 12, name=name, budget=4_500)
    head, turns = session.head, turns_of(client)
    assert any(turn["miss_reasons"] for turn in turns)
    answered = [sent for sent in model.requests if "Noted." in str(sent.response)]  # not counts
    for number, (turn, sent) in enumerate(zip(turns, answered, strict=True)):
        shown = request_of(client, turn)
        request = json.loads(shown["json"])
        assert request == {key: sent.body[key] for key in request} != {}
        news = [(part["label"], part["status"]) for part in shown["parts"]]
        news = [one for one in news if one[1] != "same"]
        if number and not turn["miss_reasons"]:
            assert news == [("assistant", "added"), ("user", "added")]
        elif number:
            assert {"removed", "changed"} & {status for _, status in news}
    assert session.head == head


def test_the_chart_agrees_with_usage_and_explain(client, session):
    def talk(turns, **options):
        converse(session, turns, **{"budget": 4_500} | options)

    talk(2)
    session.replace(1, said("Redacted."))
    talk(10)
    session.withdraw(1)  # out of view by now
    talk(1)
    talk(1, budget=50_000)  # brings the old turns back
    session.withdraw(turns_of(client)[1]["seq"])
    talk(1, budget=50_000, system="Be kind. " * 900)
    session.fold(model=summariser())
    talk(1, budget=50_000, system="Be kind. " * 900)

    turns = turns_of(client)
    replies = [call for call in session.usage().calls if call.purpose == "reply"]
    assert [(t["usage"]["input"], t["cost"], t["miss"]) for t in turns] == [
        (call.usage.input, call.cost, call.miss) for call in replies
    ]
    for turn in turns:
        reasons = session.context(at=turn["seq"] - 1).explain().reasons
        named = [reason.partition(": ")[2] for reason in reasons]
        # The chart also knows the edit that the record was written again for.
        edits = ["entry 1 was withdrawn"] * (named == ["the record was written again"])
        assert [one.partition(": ")[2] for one in turn["miss_reasons"]] == [*edits, *named]
    causes = " ".join(cause for turn in turns for cause in turn["miss_reasons"])
    assert all(word in causes for word in ("replaced", "withdrawn", "system prompt", "policy"))
    session.fork("cold")
    assert turns_of(client, "/inspector/sessions/cold") == turns


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "gpt-5.6", "gemini-2.5-pro", "unknown"])
@pytest.mark.parametrize("long", [False, True])
def test_quick_prices_are_the_listed_ones_across_tiers(model, long):
    pricer = Pricer()
    for size in (0, 7, 16_384, 199_999, 200_000, 200_001, 272_000, 272_001, 900_000):
        usage = tk.Usage(size, 321, size // 3, size // 5)
        listed = cost_of(tk.ModelProfile(model), usage, long_cache=long)
        assert pricer.cost(model, usage, datetime.now(UTC), long_cache=long) == pytest.approx(
            listed
        )


def test_the_chart_builds_no_request(client, session, monkeypatch):
    converse(session, 3)
    monkeypatch.delattr("threadkeep._context.builder.build_request")
    assert len(turns_of(client)) == 3


def test_a_changed_prompt_shows_the_line_that_changed(client, session):
    rules = "".join(f"Rule {number}.\n" for number in range(50))
    for day in ("Monday", "Tuesday"):
        converse(session, 1, system=f"{rules}It is {day}.\n{rules}")
    [part] = [p for p in request_of(client, turns_of(client)[1])["parts"] if p["diff"]]
    assert [line for line in part["diff"].split("\n") if line[0] in "+-"] == [
        "-It is Monday.\\n",
        "+It is Tuesday.\\n",
    ]


def test_a_reply_stored_without_a_request(client, session):
    session.append([said("Hello"), said("Hi", "assistant")])
    [turn] = turns_of(client)
    assert (turn["usage"]["unreported"], turn["cost"], request_of(client, turn)) == (1, None, None)
    assert refusal(client.get(f"{AT}/requests/3"))[0] in (400, 422)


def test_a_pruned_session_can_still_be_read(client, store, session):
    for number in range(20):
        session.append(said(f"Old {number}. " * 100))
        session.context("anthropic", policy=tk.Policy(budget=2_000, recall=0))
        session.append(said("Yes.", "assistant"))
    converse(session, 2, budget=4_500)
    before = turns_of(client)
    store.prune(keep=12)
    assert ok(client.get(AT))["pruned_before"] > 1
    after = turns_of(client)
    assert len(after) < len(before) and after[-1] == before[-1]
    assert request_of(client, {"seq": 3}) == {"pruned": True}
    assert [request_of(client, turn) for turn in after][-1]["compared"]
    # Only the record that the next request holds still quotes a pruned turn.
    rows = ok(client.get(f"{AT}/transcript"))["items"]
    assert {row["kind"] for row in rows if "Old 0." in str(row)} == {"reduction"}


def test_a_list_shows_no_redacted_opening(client, session):
    session.replace(session.append(said("My PIN is 4821")), said("[redacted]"))
    assert ok(client.get("/inspector/sessions"))["items"][0]["opening"] == "[redacted]"
    assert ok(client.get("/inspector/sessions?q=4821"))["items"] == []


def test_a_long_search_goes_on_by_its_cursor(client, store, monkeypatch):
    monkeypatch.setattr(listing, "_PAGES_SEARCHED", 1)
    for number in range(60):
        store.session(f"s{number}").append(said("Needle" if number == 0 else "Hay"))
    first = ok(client.get("/inspector/sessions?q=needle"))
    rest = ok(client.get("/inspector/sessions", params={"q": "needle", "cursor": first["cursor"]}))
    assert (first["items"], [one["id"] for one in rest["items"]]) == ([], ["s0"])


def test_a_user_sees_only_themselves(site, store, session):
    store.session("other", user="jun")
    jun = site.user("jun")
    assert ok(jun.get("/inspector/users"))["items"] == ["jun"]
    assert [one["id"] for one in ok(jun.get("/inspector/sessions"))["items"]] == ["other"]
    assert refusal(jun.get("/inspector/jobs"))[0] == 403


def test_a_user_reads_nothing_from_a_closed_scope(site, client, store, session):
    store.memory(scope="board").remember("Lunch is cancelled.")
    session.append(said("When is lunch?"))
    session.context("anthropic", policy=tk.Policy(scopes=["board"]))
    path, mina = f"{AT}/requests/{session.append(said('Soon.', 'assistant'))}", site.user("mina")
    assert "cancelled" in client.get(path).text
    assert refusal(mina.get(path))[0] == 403
    assert "cancelled" not in str([ok(mina.get(f"{AT}/{x}")) for x in ("transcript", "turns")])


@pytest.mark.parametrize("grant", [{"scopes": ["board"]}, {"recall_tool_output": True}])
def test_what_a_user_may_read_is_checked_again_after_a_failover(site, store, session, grant):
    def ask(**policy):
        session.context("anthropic", policy=tk.Policy(**policy))
        path = f"{AT}/requests/{session.append(said('Soon.', 'assistant'))}"
        while session.head < 8:  # so that each history has the same numbers
            session.pin(f"Rule {session.head}")
        return mina.get(path).status_code

    mina = site.user("mina")
    session.append(said("When is lunch?"))
    earlier = rows(store)
    assert ask() == 200
    put_back(store, earlier)
    assert ask(**grant) == 403
    put_back(store, earlier)
    assert ask() == 200


def test_the_chart_is_read_again_after_a_failover(client, store, session):
    session.append([said("Hello"), said("Hi", "assistant")])
    assert [turn["seq"] for turn in turns_of(client)] == [2]
    earlier = rows(store)
    session.append([said("And?"), said("Lost.", "assistant"), said("Thanks.")])
    assert [turn["seq"] for turn in turns_of(client)] == [2, 4]
    put_back(store, earlier)
    session.append([said("And?"), said("Well?"), said("Kept.", "assistant")])
    assert [turn["seq"] for turn in turns_of(client)] == [2, 5]


def test_a_stored_message_that_append_now_refuses_is_shown(client, session):
    old = said([{"type": "text", "text": "See this."}, {"type": "sketch", "data": "a plan"}])
    with pytest.raises(tk.InputError):
        session.append(old)
    body = to_record(old, "message", format_named("openai-chat"), logged=True).body()
    session._log.append([Draft(Kind.MESSAGE, pack_plain(body))])
    session.context("openai-chat")
    session.append(said("Seen.", "assistant"))
    [part] = request_of(client, turns_of(client)[0])["parts"]
    assert part["label"] == "user"
    assert [block["type"] for block in part["blocks"]] == ["text", "data"]
    assert ok(client.get(f"{AT}/transcript/1"))["blocks"][0]["text"] == "See this."


def test_the_page_is_public_strict_and_out_of_the_api(site):
    nobody = site.client()
    policy = nobody.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert refusal(nobody.get("/static/page.py"))[0] == 404
    paths = ok(nobody.get("/openapi.json"))["paths"]
    assert not [path for path in paths if path == "/" or path.startswith(("/inspector", "/static"))]
