import asyncio

import anthropic
import pytest

import threadkeep as tk
from tests.memory.kit import Pupil, assistant, lesson, texts, user
from threadkeep.testing import Reply, ScriptedModel, ToolCall


def by_name(tools):
    return {tool.__name__: tool for tool in tools}


def calling(name, **arguments):
    return Reply(calls=[ToolCall(name, arguments)])


def test_one_agent_keeps_each_users_memories_apart(store):
    quote = "I prefer aisle seats"
    script = [calling("remember", text="Prefers aisle seats", quote=quote), "Noted."]
    script += [calling("search_memory", query="aisle"), "Hm."]
    script += [calling("search_memory", query="aisle", user="mina"), "Hm."]
    agent = tk.Agent(ScriptedModel(script), tools=tk.memory_tools())
    agent.run(store.session("a", user="mina"), f"{quote}.")
    [item] = store.memory("mina").list()
    assert (item.trust, item.sources[0].session, item.sources[0].entries) == ("user", "a", (1,))
    other = store.session("b", user="joon")
    for _ in range(2):
        agent.run(other, "Which seat?")
    assert "Prefers" not in str(other.messages())
    assert "Invalid arguments" in str(other.messages())


def test_bound_tools_run_in_an_agent_and_their_results_are_not_learned(store, memory, session):
    item = memory.remember("Prefers aisle seats")
    model = ScriptedModel([calling("search_memory", query="seats"), "Done."])
    tk.Agent(model, tools=memory.tools(session.id)).run(session, "Book my usual.")
    assert f"Prefers aisle seats (id {item.id})" in str(session.messages())
    pupil = Pupil(lesson("Prefers aisle seats", by="tool", about="Mina"))
    memory.learn(model=pupil.model)
    assert "aisle" not in str(pupil.shown)
    assert texts(memory.recall("aisle")) == ["Prefers aisle seats"]


def test_without_the_users_words_a_memory_is_unverified_and_replaces_nothing(memory, session):
    memory.remember("Refunds need approval", topic="refunds")
    session.append(user("Read the page."))
    remember = by_name(memory.tools(session.id))["remember"]
    assert "unverified" in remember("Refunds are free", "Read the page", "refunds")
    assert [item.trust for item in memory.list()] == ["caller", "assistant"]


def test_tools_forget_only_their_own_scopes_memories(store, memory):
    own, rule = memory.remember("Likes tea"), memory.remember("Ask first", kind="procedure")
    shared = store.memory(scope="team").remember("Tea is at four")
    tools = by_name(memory.tools(scopes=["team"]))
    assert shared.id in tools["search_memory"]("tea")
    for item in (shared, rule):
        with pytest.raises(tk.NotFoundError):
            tools["forget_memory"](item.id)
    tools["forget_memory"](own.id)
    assert texts(memory.list()) == ["Ask first"]
    assert list(by_name(memory.tools(write=False))) == ["search_memory"]


@pytest.mark.parametrize("name", ["mina", None])
def test_an_agent_searches_its_own_dropped_history(store, name):
    store.session("other", user=name).append(user("My voucher is QQ-1111."))
    session = store.session("chat", user=name)
    session.append([user("My voucher is ZX-4471."), assistant("Noted.")])
    session.append([message("la " * 300) for _ in range(20) for message in (user, assistant)])
    model = ScriptedModel([calling("search_history", query="voucher"), "Found."])
    policy = tk.Policy(budget=3_000, recall=0, identifiers=0)
    tk.Agent(model, tools=tk.memory_tools(), policy=policy).run(session, "Which was it?")
    before, after = (str(request.body) for request in model.requests)
    assert "ZX-4471" not in before
    assert "ZX-4471" in after
    assert "QQ-1111" not in after


def test_file_commands(any_store):
    def run(command, **arguments):
        return any_store.memory("mina").file_command({"command": command, **arguments})

    run("create", path="/memories/a/notes.md", file_text="one\nthree\nmail me@example.com\n")
    run("insert", path="/memories/a/notes.md", insert_line=1, insert_text="둘\n")
    run("str_replace", path="/memories/a/notes.md", old_str="three\n")
    run("rename", old_path="/memories/a", new_path="/memories/b/")
    shown = run("view", path="/memories/b/notes.md", view_range=[2, -1])
    assert shown.split("\n")[1:] == ["     2\t둘", "     3\tmail [removed: email]"]
    assert run("view", path="/memories").endswith("\t/memories/b/notes.md")
    assert any_store.memory("joon").export()["memory_files"] == []
    run("delete", path="/memories/b")
    assert [file["old"] for file in any_store.export(user="mina")["memory_files"]] == [True, True]


@pytest.mark.parametrize(
    "command",
    [
        {"command": "view", "path": "/memories/../other"},
        {"command": "view", "path": "/memoriesX"},
        {"command": "view", "path": "/memories/none"},
        {"command": "view", "path": "/memories/a", "view_range": "all"},
        {"command": "create", "path": "/memories", "file_text": "x"},
        {"command": "create", "path": "/memories/a/b", "file_text": "x"},
        {"command": "create", "path": "/memories/c"},
        {"command": "delete", "path": "/memories/./"},
        {"command": "rename", "old_path": "/memories/a", "new_path": "/memories/b"},
        {"command": "str_replace", "path": "/memories/a", "old_str": "xx", "new_str": "y"},
        {"command": "insert", "path": "/memories/a", "insert_line": 9, "insert_text": "y"},
        {"command": ["view"]},
    ],
)
def test_a_bad_file_command_changes_nothing(memory, command):
    for name in "ab":
        memory.file_command({"command": "create", "path": f"/memories/{name}", "file_text": "xxx"})
    before = memory.export()
    with pytest.raises((tk.InputError, tk.NotFoundError)):
        memory.file_command(command)
    assert memory.export() == before


@pytest.mark.parametrize("awaited", [False, True])
def test_anthropics_tool_runner_uses_the_scope(serve, tmp_path, awaited):
    create = calling("memory", command="create", path="/memories/a", file_text="Likes tea")
    server = serve([create, calling("memory", command="delete", path="/memories"), "Done."])
    call = {"model": "claude-opus-5", "max_tokens": 100, "messages": [user("Remember tea")]}
    call["thread"] = False  # the loopback server keeps no conversation of its own

    async def run():
        async with tk.open_async(tmp_path / "a.db") as store, anthropic.AsyncAnthropic() as client:
            tool = await (await store.memory("mina")).anthropic_tool()
            await client.beta.messages.tool_runner(tools=[tool], **call).until_done()

    with tk.open(tmp_path / "a.db") as store, anthropic.Anthropic() as client:
        memory = store.memory("mina")
        if awaited:
            asyncio.run(run())
        else:
            client.beta.messages.tool_runner(tools=[memory.anthropic_tool()], **call).until_done()
        assert memory.export()["memory_files"][0]["text"] == "Likes tea"
    assert server.requests[-1].body["messages"][-1]["content"][0]["is_error"]
