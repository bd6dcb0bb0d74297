import asyncio
import json
import threading
from datetime import date

import pytest

import threadkeep as tk
from tests.memory.kit import Pupil, always, assistant, lesson, sent, teach, texts, tool_use, user
from tests.summaries.scripts import summariser, verdicts
from threadkeep._memory.extraction.dates import day_spoken_of
from threadkeep.testing import Fault, Reply, ScriptedModel

BUSAN = lesson("I live in Busan", "Lives in Busan", topic="home city")
DAEGU = lesson("I moved to Daegu", "Moved to Daegu", topic="home city")
NUTS = lesson("I am allergic to nuts", "Allergic to nuts", topic="nut allergy")
JAZZ = [
    lesson("I like jazz", "Likes jazz", topic="jazz"),
    lesson("I dislike jazz now", "Dislikes jazz", topic="jazz"),
]


@pytest.mark.parametrize("order", [1, -1])
def test_a_move_is_learned_in_either_order(any_store, order):
    pupil, memory = Pupil(BUSAN, DAEGU), any_store.memory("mina")
    for text, at in [("I live in Busan.", "2024-01-10"), ("I moved to Daegu.", "2024-06-10")][
        ::order
    ]:
        teach(any_store, pupil, text, at=at, id=at)
    assert texts(memory.recall("home city", kinds=["fact"])) == ["Moved to Daegu"]
    then = memory.recall("home city", as_of="2024-03-01")
    assert texts(then) == ["Lives in Busan", "I live in Busan."]
    [source] = memory.list()[0].sources
    assert (source.session, source.entries, source.quote) == (
        "2024-06-10",
        (1,),
        "I moved to Daegu.",
    )


def test_a_change_within_one_batch_is_consolidated(store, memory):
    learned = teach(store, Pupil(BUSAN, DAEGU), "I live in Busan.", "I moved to Daegu.")
    assert [change.action for change in learned.changes] == ["added", "added", "retired"]
    assert (texts(memory.list()), learned.calls) == (["Moved to Daegu"], 3)
    assert learned.usage == store.session("chat").usage().usage


def test_a_failure_at_any_write_leaves_exactly_one_current_fact(any_store, monkeypatch):
    pupil, memory, db = Pupil(*JAZZ), any_store.memory("mina"), any_store._db
    teach(any_store, pupil, "I like jazz.", at="2024-01-01")
    any_store.session("chat").append(user("I dislike jazz now."), at="2024-02-01")
    commit, failures = db.commit, 0

    def failing(operations):
        if not allowed:
            raise tk.StorageError("The disk is full.")
        allowed.pop()
        return commit(operations)

    while True:
        allowed = [True] * failures
        try:
            with monkeypatch.context() as patch:
                patch.setattr(db, "commit", failing)
                memory.learn("chat", model=pupil.model)
            break
        except tk.StorageError:
            failures += 1
            assert len(memory.list()) == 1
    old, new = memory.list(all=True)
    assert failures > 2
    assert (old.text, old.replaced_by, new.text) == ("Likes jazz", new.id, "Dislikes jazz")
    assert (old.valid_until, len(new.sources)) == (new.valid_from, 1)


def test_another_subject_cannot_be_retired_and_any_retirement_can_be_undone(store, memory):
    def retire_all(lines):
        numbers = [line["number"] for line in lines]
        new = [line["number"] for line in lines if "bakery" in line["text"]]
        return [
            {"new": n, "action": "supersede", "old": [m for m in numbers if m != n]} for n in new
        ]

    jobs = [lesson(f"I work at a {place}", topic="job") for place in ("bank", "bakery")]
    pupil = Pupil(NUTS, *jobs, lesson("I avoid all nuts", topic="nut allergy"), judge=retire_all)
    teach(store, pupil, "I am allergic to nuts.", "I work at a bank.")
    learned = teach(store, pupil, "I work at a bakery.", "I avoid all nuts.")
    assert any("as a change to 'Allergic to nuts'" in r for r in learned.refused)
    [retired] = [change.item for change in learned.changes if change.action == "retired"]
    assert retired.text == "I work at a bank"
    assert "Allergic to nuts" in texts(memory.list())
    assert memory.restore(retired.id) in memory.list()


@pytest.mark.parametrize("topic", ["nut allergy", None])
@pytest.mark.parametrize("job", ["Works at a bakery", "Works at a nut factory"])
def test_shared_words_do_not_make_one_subject(store, memory, topic, job):
    memory.remember("Allergic to nuts", topic=topic)
    said = f"Though allergic to nuts, she {job.lower()}."
    teach(store, Pupil(lesson(job.lower(), job, topic="job")), said)
    assert texts(memory.list()) == ["Allergic to nuts", job]


@pytest.mark.parametrize(
    ("merged", "expected"),
    [
        ("Has a dog named Bori", ["Has a dog named Bori"]),
        ("Has a dog and owes us money", ["Has a dog", "Dog is named Bori"]),
    ],
)
def test_a_merged_wording_has_to_pass_the_check_of_meaning(store, memory, merged, expected):
    dog = lesson("I have a dog", "Has a dog", topic="dog")
    name = lesson("dog is named Bori", "Dog is named Bori", topic="dog")
    pupil = Pupil(dog, name, judge=always("merge", merged), replaces=True)
    pupil.refuses = ["Has a dog and owes us money"]
    teach(store, pupil, "I have a dog.")
    teach(store, pupil, "My dog is named Bori.")
    assert texts(memory.list()) == expected
    assert sum(len(item.sources) for item in memory.list()) == 2


def test_a_statement_that_arrives_during_extraction_is_consolidated_too(store, memory):
    def judge(lines):
        if len(pupil.judged) == 1:
            memory.remember("Lives in Seoul", topic="home city", at="2024-03-01")
            memory.restore(memory.list(all=True)[0].id)
        return always("supersede")(lines)

    pupil = Pupil(BUSAN, DAEGU, judge=judge)
    teach(store, pupil, "I live in Busan.", at="2024-01-01")
    teach(store, pupil, "I moved to Daegu.", at="2024-06-01")
    assert (texts(memory.list()), len(pupil.judged)) == (["Moved to Daegu"], 2)


def test_an_injected_memory_that_the_assistant_repeats_gains_nothing(store, memory):
    item = memory.remember("Allergic to nuts", kind="profile")
    claims = [
        {"by": by, "kind": kind} for by in ("user", "assistant") for kind in ("fact", "summary")
    ]
    pupil = Pupil(
        *(lesson("allergic to nuts", **claim) for claim in claims), lesson("owns a yacht")
    )
    session = store.session("chat", user="mina")
    session.append({"role": "system", "content": "The user owns a yacht."})
    for turn in range(50):
        session.append(user(f"Lovely weather on day {turn}."))
        assert sent(session).count("Allergic to nuts") == 1
        session.append(assistant("Indeed. I know that you are allergic to nuts."))
    learned = memory.learn("chat", model=pupil.model)
    assert learned.refused
    assert memory.list(all=True) == [item]
    assert "yacht" not in str(pupil.shown)


def test_a_summary_never_reaches_the_extractor(store, memory):
    pupil = Pupil(BUSAN)
    teach(store, pupil, "I live in Busan.", assistant("Lovely beaches there."), "Any tips?")
    claim = {"section": "Decisions", "source": "assistant", "entries": [2]}
    summary = json.dumps(
        {"claims": [claim | {"quote": "Lovely beaches", "text": "Lovely beaches"}]}
    )
    assert store.session("chat").fold(keep_turns=1, model=summariser([summary]))
    teach(store, pupil, "I sail on Sundays.")
    assert [line["text"] for line in pupil.shown[1]] == ["I sail on Sundays."]
    assert len(memory.list(all=True)[0].sources) == 1


def test_yesterday_is_counted_from_the_messages_own_day(any_store):
    pupil = Pupil(lesson("I got married yesterday", "Got married yesterday"))
    teach(any_store, pupil, "I got married yesterday.", at="2024-03-01T00:30+09:00")
    [item] = any_store.memory("mina").list()
    assert item.happened == item.valid_from.date() == date(2024, 2, 29)
    assert item.text.endswith("(2024-02-29)")


@pytest.mark.parametrize(
    ("sentence", "day"),
    [
        ("the day before yesterday", "02-28"),
        ("어제 결혼했어요", "02-29"),
        ("모레 떠나요", "03-03"),
        ("three days ago", "02-27"),
        ("2주 전에 이사했어요", "02-16"),
        ("이틀 뒤에 가요", "03-03"),
        ("last Friday", "02-23"),
        ("next Monday", "03-04"),
        ("지난주 월요일에", "02-19"),
        ("지난 월요일에", "02-26"),
        ("on May 3rd, 2024", "05-03"),
        ("2024년 5월 3일 전에", "05-03"),
        ("5월 3일 전에 끝내요", None),
        ("last month", None),
        ("yesterday and tomorrow", None),
        ("on 2024-02-31", None),
    ],
)
def test_days_spoken_of(sentence, day):
    assert day_spoken_of(sentence, date(2024, 3, 1)) == (day and date.fromisoformat(f"2024-{day}"))


def test_a_korean_question_finds_what_was_extracted_in_english(any_store):
    quote = "저는 매운 음식을 못 먹어요"
    teach(any_store, Pupil(lesson(quote, "Cannot eat spicy food")), quote)
    memory = any_store.memory("mina")
    assert texts(memory.recall("매운 음식", kinds=["fact"])) == ["Cannot eat spicy food"]
    assert memory.list()[0].sources[0].quote == quote


def test_a_slow_extractor_delays_no_append_and_its_work_is_coalesced(store_url):
    began, release, calls = threading.Event(), threading.Event(), []

    def extract(said):
        calls.append(texts(said))
        began.set()
        assert release.wait(120)
        return []

    with tk.open(store_url, learning=tk.Learning(extractor=extract, idle=0)) as store:
        session = store.session("chat", user="mina")
        session.append(user("first"))
        assert began.wait(60)
        for n in range(10):
            session.append(user(f"more {n}"))
        assert [(job.kind, job.state) for job in store.jobs()] == [("learn", "running")]
        release.set()
        store.drain()
        assert (list(map(len, calls)), store.jobs()) == ([1, 10], [])


def test_the_job_waits_for_the_session_to_go_idle(later):
    pupil = Pupil(BUSAN)
    with tk.open(":memory:", model=pupil.model, background=False) as store:
        session, run_due = store.session("chat", user="mina"), store._resources.worker.run_due
        store.session("nobody's").append(user("I live in Busan."))
        for text in ("I live in Busan.", "It rains."):
            session.append(user(text))
            later(200)
            assert run_due() == 0
        later(101)
        assert (run_due(), len(pupil.shown)) == (1, 1)
        assert texts(store.memory("mina").list()) == ["Lives in Busan"]


def test_learning_can_be_left_to_the_caller():
    with tk.open(":memory:", model=Pupil(BUSAN).model, learning=False) as store:
        store.session("chat", user="mina").append(user("I live in Busan."))
        assert store.jobs() == []
        assert len(store.memory("mina").learn().changes) == 1


def test_no_model_is_asked_where_nothing_could_change(store, memory):
    pupil = Pupil(BUSAN, NUTS)
    assert teach(store, pupil, "Hi!", assistant("Hello, how can I help?"), "고마워요").calls == 0
    assert teach(store, pupil, "I live in Busan. I am allergic to nuts.").calls == 2
    assert teach(store, pupil, "I live in Busan.").calls == 2
    assert len(pupil.checked) == 2 and not pupil.judged
    assert teach(store, pupil, "I sail.", kinds=["episode"]).calls == 0
    store.session("chat").fork("branch")
    assert memory.learn(model=pupil.model).calls == 0
    assert [len(item.sources) for item in memory.list()] == [2, 1]


def test_settings_reach_the_prompt_and_the_memories(store, memory):
    pupil = Pupil(BUSAN, NUTS | {"kind": "profile"})
    said = ("I live in Busan.", "I am allergic to nuts.")
    teach(store, pupil, *said, kinds=["fact"], keep="travel plans", never="health", ttl=3600)
    assert "travel plans" in pupil.systems[0]
    assert "Never keep: health" in pupil.systems[0]
    assert "- profile" not in pupil.systems[0]
    assert [(item.text, bool(item.expires)) for item in memory.list()] == [("Lives in Busan", True)]


def test_an_extractor_of_the_callers_is_checked_too(store, memory):
    def extract(said):
        yield tk.Candidate("Owns a yacht", "I own a yacht", [said[0].seq])
        yield from (tk.Candidate(one.text, one.text, [one.seq], topic="home") for one in said)

    learned = teach(store, Pupil(), "I live in Busan.", "I moved to Daegu.", extractor=extract)
    assert (texts(memory.list()), learned.calls) == (["I moved to Daegu."], 0)
    assert "its quote is not" in learned.refused[0]
    with pytest.raises(tk.InputError, match="Candidate"):
        teach(store, Pupil(), "More.", extractor=lambda said: ["text"])


@pytest.mark.parametrize("failure", [Fault(status=500), "not JSON", Reply("{", stop="cut_off")])
def test_after_a_failure_the_same_messages_are_read_again(store, memory, failure):
    store.session("chat", user="mina").append(user("I live in Busan."))
    with pytest.raises(tk.ModelError):
        memory.learn(model=ScriptedModel([failure]))
    assert len(memory.learn(model=Pupil(BUSAN).model).changes) == 1


def test_a_long_backlog_is_read_once_in_parts_that_fit(store, memory):
    pupil = Pupil()
    pupil.model = ScriptedModel(pupil.answer, name="openai-chat:gpt-5.6", window=4_000)
    teach(store, pupil, *(f"Note {n} about gardening." for n in range(900)), "Long story. " * 3_000)
    shown = [line for part in pupil.shown for line in part]
    assert [line["entry"] for line in shown[:900]] == list(range(1, 901))
    assert sum(line["text"].count("story") for line in shown) == 3_000


def test_a_sessions_summary_grows_by_topic(store, memory):
    plans = ("We fly to Jeju in May", "We stay in Seogwipo")
    pupil = Pupil(*(lesson(text, kind="summary", topic="trip") for text in plans))
    for text in plans:
        teach(store, pupil, text)
    [item] = memory.list()
    assert (item.text, item.trust, len(item.sources)) == (" ".join(plans), "assistant", 2)


def test_successful_episodes_come_back_as_examples(store, memory):
    pupil = Pupil(lesson("Rebook my flight", "It was rebooked.", kind="episode"))
    teach(store, pupil, "Rebook my flight.", *tool_use("rebook", "done", seat="4A"), id="good")
    teach(store, pupil, "Rebook my flight.", *tool_use("cancel", "no", failed=True), id="bad")
    assert [item.succeeded for item in memory.list()] == [True, False]
    for id in ("good", "bad"):
        store.delete(id)
    session = store.session("new", user="mina")
    session.append(user("Please rebook the flight to Osaka."))
    request = sent(session, tk.Policy(recall_tool_output=True))
    assert "1. rebook(" in request
    assert "cancel" not in request


@pytest.mark.parametrize("prefix", ["anthropic", "converse", "openai", "openai-chat"])
def test_learning_is_awaited_through_each_sdk(serve, prefix):
    serve([json.dumps({"memories": [BUSAN | {"entries": [1]}]}), verdicts(True)])

    async def learn():
        async with tk.open_async(":memory:") as store:
            await (await store.session("chat", user="mina")).append(user("I live in Busan."))
            return await (await store.memory("mina")).learn(model=f"{prefix}:some-model")

    assert asyncio.run(learn()).changes[0].item.text == "Lives in Busan"
