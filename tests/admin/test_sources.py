"""What stays, and what is said, when a user or a memory's source is removed."""

import pytest

import threadkeep as tk
from tests.admin.kit import chat, dump
from tests.agent.kit import calling, scripted
from tests.histories import user

SAID = "Between us, I adopted a greyhound."


def learned(store, app=None):
    session = store.session("chat", user="mina", app=app)
    session.append(user(SAID))
    memory = store.memory("mina", app=app)
    candidate = tk.Candidate("Adopted a greyhound", SAID, [1])
    memory.learn(learning=tk.Learning(extractor=lambda said: [candidate]))
    memory.remember("Plays the oboe.")
    assert quotes(memory) == [SAID, ""]
    return chat(session, 4), memory


def quotes(memory):
    return [source.quote for item in memory.list() for source in item.sources]


@pytest.mark.parametrize("app", [None, "shop"])
@pytest.mark.parametrize(
    "remove",
    [
        lambda store, **options: store.delete("chat", **options),
        lambda store, **options: store.prune(idle=0, **options),
        lambda store, **options: store.prune(keep=2, **options),
    ],
    ids=["delete", "idle", "keep"],
)
def test_the_memories_stay_without_their_quotes(store, remove, app):
    _, memory = learned(store, app)
    planned = remove(store, dry_run=True)
    assert quotes(memory) == [SAID, ""]
    assert remove(store) == planned
    assert (planned.memories, quotes(memory)) == (1, ["", ""])
    assert "Between us" not in repr(store.export(user="mina"))
    assert memory.recall("greyhound")[0].text == "Adopted a greyhound"


def test_cached_tool_results_go_with_a_session(store):
    @tk.tool(cache=600)
    def balance() -> str:
        """Look the balance up."""
        return "overdrawn"

    scripted([calling("balance"), "Done."], balance).run(store.session("a", user="mina"), "Go.")
    store.delete("a")
    assert "overdrawn" not in repr(store.export(user="mina"))


def test_a_quote_stays_while_a_fork_shows_its_message(store):
    session, memory = learned(store)
    session.fork("fork")
    store.delete("chat")
    assert quotes(memory) == [SAID, ""]
    assert store.delete("fork").memories == 1
    assert quotes(memory) == ["", ""]


@pytest.mark.parametrize("dry_run", [False, True])
def test_erasing_nobody_says_so_and_writes_nothing(tmp_path, dry_run):
    with tk.open(tmp_path / "a.db") as store:
        learned(store)
        rows, files = dump(store), [file.read_bytes() for file in sorted(tmp_path.glob("*[bl]"))]
        with pytest.raises(tk.NotFoundError, match="no such user as 'mina '"):
            store.erase(user="mina ", dry_run=dry_run)
        assert dump(store) == rows
        assert [file.read_bytes() for file in sorted(tmp_path.glob("*[bl]"))] == files
