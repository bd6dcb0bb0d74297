import pytest

import threadkeep as tk
from tests.memory.kit import Pupil, ask, assistant, lesson, sent, teach, texts, user

ASTHMA = lesson("I have asthma", "Has asthma", topic="asthma")
BUSAN = lesson("I live in Busan", "Lives in Busan", topic="home")


def test_what_is_forgotten_is_not_recalled_shown_or_learned_again(any_store):
    store, memory = any_store, any_store.memory("mina")
    pupil = Pupil(ASTHMA, BUSAN, lesson("I have asthma", "Talked of asthma", kind="summary"))
    said = "I have asthma and I live in Busan."
    teach(store, pupil, said, assistant("Sea air may ease the asthma."), "I also play the cello.")
    store.session("unread", user="mina").append(user("As you know, I have asthma."))
    store.session("chat").fork("branch")
    assert "Has asthma" in ask(store, "Is running bad for asthma?")

    assert memory.forget(memory.list()[0]) == 2
    assert memory.recall("asthma") == []
    assert sent(store.session("asking")).count("asthma") == 1
    memory.learn(model=pupil.model)
    assert texts(memory.list(all=True)) == ["Lives in Busan"]
    assert "asthma" not in str(memory.export())
    assert memory.recall("cello")
    assert said in str(store.session("chat").messages())
    assert store.check().ok


def test_what_the_user_says_anew_is_learned_anew(store, memory):
    pupil = Pupil(ASTHMA)
    memory.forget(memory.remember("Has asthma"))
    assert teach(store, pupil, "I have asthma.", at="2020-01-01").changes == ()
    assert teach(store, pupil, "I have asthma.").changes[0].item.text == "Has asthma"


@pytest.mark.parametrize(
    "remove",
    [
        lambda store: store.memory("mina").forget_session("chat"),
        lambda store: store.memory("mina").forget_all(),
        lambda store: store.erase(user="mina"),
        lambda store: store.delete("chat"),
    ],
)
@pytest.mark.every_backend
def test_a_removal_during_extraction_is_not_undone_by_it(store_url, remove):
    def extract(said):
        remove(store)
        return [tk.Candidate("Has asthma", "I have asthma", [1])]

    with tk.open(store_url, learning=tk.Learning(extractor=extract), background=False) as store:
        store.session("chat", user="mina").append(user("I have asthma."))
        assert store.drain() == 1
        assert store.memory("mina").list(all=True) == store.jobs() == []


def test_forgetting_a_message_takes_what_was_learned_from_it(store, memory):
    teach(store, Pupil(ASTHMA, BUSAN), "I have asthma.", "I live in Busan.")
    hit = memory.recall("asthma", kinds=["message"])[0]
    with pytest.raises(tk.NotFoundError):
        store.memory("joon").forget(hit)
    assert memory.forget(hit) == 1
    assert (memory.recall("asthma"), texts(memory.list())) == ([], ["Lives in Busan"])


def test_what_is_known_of_someone_else_stays(store, memory):
    teach(store, Pupil(lesson("My sister has asthma", about="sister")), "My sister has asthma.")
    memory.forget(memory.remember("Has asthma"))
    assert texts(memory.list()) == ["My sister has asthma"]


def test_forgetting_everything_leaves_later_messages_alone(any_store):
    memory, session = any_store.memory("mina"), any_store.session("chat", user="mina")
    session.append([user(f"tea {n}") for n in range(150)])
    memory.remember("Likes tea")
    memory.remember("Offer tea", kind="procedure")
    memory.file_command({"command": "create", "path": "/memories/a", "file_text": "tea"})
    assert memory.forget_all() == 2
    assert "tea" not in str(memory.export())
    session.append(user("more tea"))
    assert texts(memory.recall("tea")) == ["more tea"]
