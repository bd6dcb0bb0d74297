import json
import subprocess
from pathlib import Path

import pytest

import threadkeep as tk
from tests.agent.kit import Crash, calling, scripted
from tests.cli.transcripts import CHAT, COMMAND, MORE, SAMPLE, exchange, lines, spawn
from tests.histories import FINISHED, FORMATS, TOOLS, image_block, reply, response, user


def stored(path="threadkeep.db"):
    with tk.open(path) as store:
        return {info.id: list(store.session(info.id).messages()) for info in store.sessions()}


def test_importing_twice_adds_nothing_and_a_grown_file_adds_the_rest(run, write):
    assert run("import", write(CHAT), "--json").json["added"] == 4
    assert "Added 0 messages" in run("import", write(lines(CHAT).encode("utf-16"))).out
    assert run("import", write(CHAT + MORE), "--json").json["added"] == 2
    assert run("import", write(CHAT), "--json").json["added"] == 0
    assert stored() == {"chat": CHAT + MORE}


def test_standard_input_is_added_once():
    for added in (4, 0):
        done = spawn("import", "-", "--json", input=lines(CHAT).encode())
        assert json.loads(done.stdout)["added"] == added
    assert list(stored().values()) == [CHAT]


def test_imports_at_the_same_moment_add_each_message_once():
    command = [*COMMAND, "import", SAMPLE, "--json"]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    added = [json.loads(child.communicate()[0])["added"] for child in children]
    assert sorted(added) == [0, 0, 173]
    assert len(stored()["jeju-trip"]) == 173


def test_a_withdrawn_message_does_not_come_back(run, write):
    run("import", write(CHAT + MORE))
    with tk.open("threadkeep.db") as store:
        store.session("chat").withdraw(5)
    run("import", "chat.json")
    run("import", write(run("export").out))
    assert stored() == {"chat": CHAT + MORE[1:]}


def test_a_bad_last_file_leaves_no_store(run, write):
    done = run("import", write(CHAT), write(lines(CHAT)[:-9], "cut.jsonl"), code=1)
    assert done.err.startswith("threadkeep: cut.jsonl, line 4")
    assert not Path("threadkeep.db").exists()


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ({"id": "old", "messages": MORE}, "message 1 differs"),
        ({"id": "old", "user": "joon", "messages": CHAT}, "user"),
        ({"id": "new", "messages": MORE}, "differs from the earlier conversation"),
        ({"id": "other", "messages": MORE, "tools": 5}, "tools"),
    ],
)
def test_a_fault_in_the_last_conversation_writes_none_of_them(run, write, last, cause):
    run("import", write(CHAT), "--session", "old", "--user", "mina")
    done = run("import", write(lines([{"id": "new", "messages": CHAT}, last])), code=1)
    assert "chat.json, line 2" in done.err
    assert cause in done.err
    assert stored() == {"old": CHAT}


def test_one_id_is_not_given_to_several_conversations(run, write):
    assert "--session" in run("import", write([CHAT, MORE]), "--session", "a", code=1).err


def test_a_20_mb_result_goes_in_and_comes_out(run, write):
    messages = [*CHAT[:2], {**CHAT[2], "content": "KE1201 " * 3_000_000}]
    run("import", write(messages))
    assert run("export").json["messages"] == messages


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_brings_back_messages_times_bytes_and_usage(run, write, format):
    def entries(path):
        with tk.open(path) as store:
            found = store.session("여행/1", user="민아", create=False).entries()
            return [(e.data, e.at.isoformat(), e.format, e.usage, e.incomplete) for e in found]

    with tk.open("threadkeep.db") as store:
        session = store.session("여행/1", user="민아")
        session.append(exchange(format), at="2026-03-21T09:30+09:00")
        session.append(user([image_block(format)]))
        session.append(response(format, reply(format, "네", thinking="hm"), FINISHED[format]))
        session.append(reply(format, "그리"), incomplete=True)
    for flags in ([], ["--json"]):
        run("import", write(run("export", *flags).out), "--store", "copy.db")
        assert entries("copy.db") == entries("threadkeep.db")


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_converts_messages_and_tools(run, write, format):
    run("import", write({"messages": exchange("anthropic"), "tools": TOOLS}))
    exported = run("export", "--format", format)
    with tk.open("threadkeep.db") as store:
        assert exported.json["messages"] == list(store.session("chat").messages(format))
    run("import", write(exported.out), "--store", "copy.db")
    request = run("context", "chat", "--store", "copy.db", "--json").json
    assert "Look it up." in json.dumps(request)


def test_an_export_says_what_it_leaves_out(run):
    with tk.open("threadkeep.db") as store:
        session = store.session("a")
        session.append(MORE)
        session.pin("No refunds.")
        session.state["step"] = 3
    assert "no place for pins, state" in run("export").err
    earlier = run("export", "a", "--at", 1)
    assert (earlier.json["messages"], earlier.err) == (MORE[:1], "")


def test_an_export_names_a_call_that_may_have_run(run):
    def refund() -> str:
        raise Crash

    with tk.open("threadkeep.db") as store, pytest.raises(Crash):
        scripted([calling("refund")], refund).run(store.session("a"), "Refund it.")
    assert run("export").json["unfinished_calls"] is True
    assert "the call" not in run("export", "a", "--at", 1).err


def test_an_export_covers_every_page_and_keeps_to_its_user(run, write):
    chats = [{"id": f"s{n}", "user": "mina" if n else "joon", "messages": MORE} for n in range(103)]
    run("import", write(lines(chats)))
    assert len(run("export", "--user", "mina").out.splitlines()) == 102
    assert run("export", "s1", "s0", "--user", "mina", code=1).out == ""
