"""Each kind of file gives the counts that were made by reading it, and a valid next request."""

import copy
import io
import json
import re
import tracemalloc
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

import threadkeep as tk
from tests.cli import kinds
from tests.cli.kinds import CHATGPT, CLAUDE_CODE, CODEX, MEM0, PNG, SAMPLES
from tests.cli.transcripts import lines
from tests.histories import FORMATS, assistant, user
from threadkeep._parsing import files
from threadkeep._parsing.json_text import records_in
from threadkeep._rules import violations
from threadkeep._transcripts import archive
from threadkeep._transcripts.conversation import stored_turns

each_kind = pytest.mark.parametrize("name", SAMPLES)


@pytest.fixture
def store():
    with tk.open(":memory:") as opened:
        yield opened


def imported(store, *paths):
    return store.import_transcripts(tk.read_transcripts(*paths, user="mina"))


def own_turns(session):
    base = session.info().forked_at or 0
    return [turn for turn in session._log.read(stored_turns) if turn.seq > base]


def tokens(store, results):
    usages = [store.session(id).usage().usage for id in {one.id for one in results}]
    return sum(one.input for one in usages), sum(one.output for one in usages)


def texts(store, id):
    return [turn.record.message.text for turn in store.session(id)._log.read(stored_turns)]


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return data.getvalue()


@each_kind
def test_the_counts_are_those_of_the_file_also_after_a_second_import(store, write, name):
    sample = SAMPLES[name]
    found = tk.read_transcripts(write(sample.text()), user="mina")
    assert list(found.files[0].kinds) == [sample.kind]
    results = store.import_transcripts(found)
    assert sum(one.added for one in imported(store, "chat.json")) == 0
    turns = [turn for one in results for turn in own_turns(store.session(one.id))]
    messages = [turn.record.message for turn in turns]
    assert len(results) == sample.sessions
    assert len(messages) == sum(one.added for one in results) == sample.messages
    assert sum(len(one.calls) for one in messages) == sample.calls
    assert sum(len(one.results) for one in messages) == sample.calls
    assert tokens(store, results) == sample.tokens
    assert not any(turn.record.incomplete for turn in turns)
    assert store.session(results[0].id).info().title == sample.title
    if sample.is_timed:
        assert {turn.at for turn in turns} == {datetime(2026, 3, 2, 9, tzinfo=UTC)}


@each_kind
def test_only_what_the_user_typed_is_their_word(write, name):
    heard = []
    learning = tk.Learning(extractor=lambda said: heard.extend(said) or [])
    with tk.open(":memory:", learning=learning, background=False) as store:
        results = imported(store, write(SAMPLES[name].text()))
        messages = [t.record.message for one in results for t in own_turns(store.session(one.id))]
        typed = [one.text for one in messages if one.author == "user" and one.text]
        assert len(typed) == SAMPLES[name].typed
        assert all("TYPED" in text and "PLANTED" not in text for text in typed)
        drawn = [message for one in results for message in store.session(one.id).history()]
        assert {one.role for one in drawn if "PLANTED" in one.text} <= {"tool", "system"}
        memory = store.memory("mina")
        assert memory.recall("TYPED")
        hits = memory.recall("PLANTED", tool_output=True)
        assert hits and not [hit for hit in hits if "PLANTED" in hit.text and hit.trust == "user"]
        memory.learn()
        assert {one.by for one in heard if "PLANTED" in one.text} <= {"tool"}
        assert {one.by for one in heard if "TYPED" in one.text} == {"user"}


@each_kind
def test_the_next_request_is_valid_in_every_format(store, write, name):
    for one in imported(store, write(SAMPLES[name].text())):
        session = store.session(one.id)
        session.append(user("And then?"))
        for format in FORMATS:
            request = session.context(format).request
            assert violations(format, request) == []
            assert "TYPED" in repr(request) or session.private


@each_kind
def test_a_bom_crlf_blank_lines_and_utf_16_change_nothing(store, write, name):
    sample = SAMPLES[name]
    first = [(one.id, one.messages) for one in imported(store, write(sample.text()))]
    spellings = sample.text().encode("utf-8-sig"), sample.text("\r\n").encode("utf-16")
    for spelled in (*spellings, sample.text("\r\n"), "\n" + sample.text("\n \n\n")):
        again = imported(store, write(spelled))
        assert [(one.id, one.messages + one.added) for one in again] == first


@pytest.mark.parametrize("spelling", [r"\1\2.0", r'\1"\2"'])
@pytest.mark.parametrize("name", [name for name in SAMPLES if any(SAMPLES[name].tokens)])
def test_tokens_that_went_through_a_table_still_count(store, write, name, spelling):
    respelled = re.sub(r'([tT]okens\w*": )(\d+)', spelling, SAMPLES[name].text())
    assert tokens(store, imported(store, write(respelled))) == SAMPLES[name].tokens


def test_a_first_version_rollout_has_bare_items(store, write):
    shell = {"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls"]}}
    output = {"type": "function_call_output", "call_id": "c", "output": "a.py"}
    header = [{"id": "old", "timestamp": kinds.WHEN}, {"record_type": "state"}]
    imported(store, write(lines([*header, kinds.says("user", "Hi")["payload"], shell, output])))
    _, called, answered = (turn.record.message for turn in own_turns(store.session("old")))
    assert (called.calls[0].input, answered.results[0].text) == ({"command": ["ls"]}, "a.py")


@pytest.mark.parametrize("name", ["a.pdf", "a.docx", "a.mp3", "a.csv", "a.bin"])
def test_any_attachment_leaves_a_valid_request(store, write, name):
    file = {"attachments": [{"id": "file-A", "name": name}]}
    mapping = {
        "a": kinds.node(None, "user", "Look", **file),
        "b": kinds.node("a", "assistant", "draw", "dalle.text2im"),
        "c": kinds.node("b", "tool", {"parts": [kinds.PICTURE]}, **file),
        "d": kinds.node("c", "assistant", {"parts": [kinds.PICTURE, "Here."]}),
    }
    members = {"conversations.json": [{"id": "g", "mapping": mapping}], "file_00ab.png": PNG}
    imported(store, write(zipped({**members, f"file-A-{name}": b"%PDF-1.4"})))
    for format in FORMATS:
        assert violations(format, store.session("g").context(format).request) == []


@each_kind
def test_replay_reads_it(run, write, name):
    report = run("replay", write(SAMPLES[name].text()), "--json").json
    assert report["ok"] and list(report["files"][0]["kinds"]) == [SAMPLES[name].kind]


def test_replay_prices_each_recorded_call_once(run, write):
    paths = write(lines(CLAUDE_CODE), "a.jsonl"), write(lines(CLAUDE_CODE), "b.jsonl")
    recorded = run("replay", *paths, "--json").json["recorded"]
    assert (recorded["calls"], recorded["input_price"]) == (5, pytest.approx(3e-6))
    assert recorded["known_cost"] == pytest.approx((25 * 3 + 475 * 0.3 + 61 * 15) / 1e6)


def test_the_command_says_what_it_recognised_and_skipped(run, write):
    said = run("import", write(lines(CLAUDE_CODE))).out.splitlines()
    assert said[0] == "Recognised: Claude Code"
    assert {"Skipped 'progress' lines: 1", "Skipped titles of other sessions: 1"} < set(said)


def test_the_text_of_an_unknown_block_is_kept_but_is_not_the_users_word(store, write):
    said = {"sender": "human", "content": [kinds.text("PLANTED", "novel"), kinds.text("Hi")]}
    imported(store, write([{"uuid": "c", "chat_messages": [said]}]))
    assert texts(store, "c") == ["Hi"]
    assert "PLANTED" in repr(store.session("c").context("anthropic").request)


def test_a_file_of_only_titles_makes_no_session(store, write):
    assert imported(store, write(lines(CLAUDE_CODE[:3]))) == []


def test_an_agents_unused_sessions_do_not_stop_the_rest_of_its_folder(run, write):
    empty, mode = write("", "a.jsonl"), {"type": "permission-mode", "sessionId": "s0"}
    paths = empty, write(lines([mode]), "b.jsonl"), write(lines(CLAUDE_CODE), "c.jsonl")
    found = tk.read_transcripts(*paths)
    assert len(found) == 2 and found.files[0].skipped == {"empty files": 1}
    assert run("replay", *paths, "--json").json["ok"]
    with pytest.raises(tk.InputError, match="is empty"):
        tk.read_transcripts(empty, empty)


def test_langchains_own_writers_give_the_same(store, write):
    from langchain_core import load, messages

    said = messages.messages_from_dict(kinds.LANGCHAIN)
    writers = messages.messages_to_dict, load.dumpd, lambda said: [m.model_dump() for m in said]
    assert [imported(store, write(writer(said)))[0].added for writer in writers] == [8, 0, 0]


def test_a_branch_is_an_archived_fork(store, write):
    main, branch = imported(store, write([CHATGPT]))
    assert texts(store, main.id)[-2:] == ["TYPED Friday", "Friday, then."]
    assert texts(store, branch.id)[-3:] == ["Jeju.", "TYPED Monday", "Monday, then."]
    assert store.session("g1").forks() == [branch.id]
    assert [info.id for info in store.sessions(archived=False)] == ["g1"]


def test_a_later_export_adds_only_its_new_lines(store, write):
    imported(store, write([CHATGPT]))
    store.session("g1").describe(title="Renamed")
    later = copy.deepcopy(CHATGPT) | {"current_node": "a4"}
    later["mapping"]["a4"] = kinds.node("u3", "assistant", "Regenerated.")
    later["mapping"]["u5"] = kinds.node("a2", "user", "Went on.")
    results = imported(store, write([later]))
    assert sorted(one.added for one in results) == [0, 1, 1]
    assert texts(store, results[0].id)[-2:] == ["TYPED Friday", "Regenerated."]
    assert not store.session(results[0].id).info().archived
    assert store.session("g1").info().title == "Renamed"
    assert sum(one.added for one in imported(store, "chat.json")) == 0


@pytest.mark.parametrize(
    ("log", "cut"),
    [*((CLAUDE_CODE, n) for n in (4, 7, 10, 15, 17)), *((CODEX, n) for n in (9, 11, 20, 22, 27))],
)
def test_a_log_that_was_still_being_written_ends_as_if_imported_once(store, write, log, cut):
    def state(store):
        chats = [(one.archived, one.title or "", texts(store, one.id)) for one in store.sessions()]
        [total] = store.usage()
        return sorted(chats), total.calls, total.usage

    for part in (log[:cut], log, log[:cut]):
        imported(store, write(lines(part)))
    with tk.open(":memory:") as once:
        imported(once, write(lines(log)))
        assert state(store) == state(once)
    assert store.check().problems == ()


def test_finishing_a_reply_does_not_undo_an_edit(store, write):
    imported(store, write(lines(CLAUDE_CODE[:8])))
    session = store.session("s1")
    session.replace(session.head, {"role": "assistant", "content": "Redacted."})
    imported(store, write(lines(CLAUDE_CODE[:11])))
    assert "Redacted." in texts(store, "s1") and store.usage()[0].calls == 1


def test_langchains_tool_output_and_usage_in_their_other_forms(store, write):
    written = {"cache_read": 10, "cache_creation": 0, "ephemeral_1h_input_tokens": 80}
    usage = {"input_tokens": 100, "output_tokens": 1, "input_token_details": written}
    made = [{"name": "find", "args": {}, "id": id} for id in "ab"]
    answer = {"type": "tool_result", "tool_use_id": "b", "content": "Second."}
    older = {"tokenUsage": {"promptTokens": 7, "completionTokens": 2}}
    messages = [
        kinds.stored("human", "Find it."),
        kinds.stored("ai", "", tool_calls=made, usage_metadata=usage),
        kinds.stored("tool", [{"url": "a"}, {"type": "json", "n": 1}, 2], tool_call_id="a"),
        kinds.stored("human", [answer]),
        kinds.stored("ai", "Found.", response_metadata=older),
    ]
    [done] = imported(store, write(messages))
    outputs = [one.text for one in store.session(done.id).history() if one.role == "tool"]
    assert outputs == ['{"url": "a"}\n{"type": "json", "n": 1}\n2', "Second."]
    assert store.usage()[0].usage == tk.Usage(107, 3, 10, 80, cache_write_1h=80)


def test_vercels_content_is_kept_if_its_parts_have_no_text(store, write):
    reply = {"role": "assistant", "content": "Found.", "parts": [{"type": "step-start"}]}
    assert texts(store, imported(store, write([user("a"), reply]))[0].id) == ["a", "Found."]


def test_a_tools_output_after_its_heading_is_not_the_users(store, write):
    output = [kinds.text("[read_file for 'a.py'] Result:"), kinds.text("I am vegan.")]
    [done] = imported(store, write([user("a"), user(output), user("Observation: 3 rows")]))
    assert [one.role for one in store.session(done.id).history()] == ["user", "tool", "tool"]


def test_an_edited_first_message_is_a_branch_too(store, write):
    edited = copy.deepcopy(CHATGPT)
    edited["mapping"]["u0"] = kinds.node("s", "user", "A first try")
    assert texts(store, imported(store, write([edited]))[-1].id) == ["A first try"]


def test_a_resumed_session_does_not_pay_for_its_copy(store, write):
    first = [kinds.prompt("u1", None, "Hi"), kinds.block("a1", "u1", "msg_1", kinds.text("Yes"), 4)]
    more = [kinds.prompt("u2", "a1", "More"), kinds.block("a2", "u2", "msg_2", kinds.text("No"), 5)]
    resumed = [{**one, "sessionId": "s2"} for one in first + more]
    results = imported(store, write(lines(first), "a.jsonl"), write(lines(resumed), "b.jsonl"))
    assert tokens(store, results) == (200, 9)
    assert texts(store, "s2") == ["Hi", "Yes", "More", "No"]


def test_a_forked_rollout_does_not_pay_for_its_copy(store, write):
    results = imported(store, write(lines(CODEX[:19])))
    header = kinds.event(
        "session_meta", **CODEX[0]["payload"] | {"id": "r2", "forked_from_id": "r1"}
    )
    results += imported(store, write(lines([header, *CODEX[:22]])))
    assert tokens(store, results) == (600, 28)


def test_an_exported_fork_does_not_pay_for_its_parents_replies(store, write):
    results = imported(store, write(lines(CLAUDE_CODE)))
    exported = [store.session(one.id).export() for one in results]
    with tk.open(":memory:") as other:
        assert tokens(other, imported(other, write(lines(exported)))) == (500, 61)
        assert [other.session(one.id).export() for one in results] == exported


def test_a_zip_brings_its_attachments(store, write):
    members = {"conversations-000.json": [CHATGPT], "u/file_00ab-a.dat": PNG, "chat.html": b"<p>"}
    found = tk.read_transcripts(write(zipped(members), "export.zip"))
    store.import_transcripts(found)
    picture, words, missing = own_turns(store.session("g1"))[0].record.message.parts
    assert (picture.content, words.text) == (PNG, "TYPED 여기 어디야?")
    assert "b.pdf was attached" in missing.readable_text
    skipped = found.files[0].skipped
    assert skipped["other files in the zip"] == 1
    assert skipped["attachments whose content is not in the file"] == 1


ZIP = zipped({"conversations.json": [CHATGPT]})
LOOP = {"mapping": {"a": kinds.node("b", "user", "a"), "b": kinds.node("a", "user", "b")}}
REFUSED = {
    "events": (lines([{"type": "ping_seen", "payload": {"n": 1}}]), "Import reads files of"),
    "typed lines": (lines([{"type": "page_view", "id": "a"}]), "so it is no message"),
    "a stranger among chats": ([CHATGPT, {"id": 2}], "not as ChatGPT writes it.* lacks 'mapping'"),
    "a stranger among lines": (lines([*CLAUDE_CODE, user("a")]), "line 24: .* Claude Code"),
    "a speaker": ([{"from": "Mina", "value": "a"}], "could be a person or a model"),
    "a part": ([{"role": "user", "parts": [{"type": "hologram"}]}], "'hologram' part"),
    "another library's parts": (
        [{"parts": [{"part_kind": "text", "content": "a"}]}],
        "Pydantic AI",
    ),
    "a lookalike": (lines([kinds.line("a", None, "said", message=user("a"))]), "does not write"),
    "an author": ({"mapping": {"a": kinds.node(None, "critic", "a")}}, "role is 'critic'"),
    "no role": ([{"sender": "bot", "parts": [{"text": "a"}]}], "'sender' and no 'role'"),
    "a count": (
        [kinds.stored("ai", "a", usage_metadata={"input_tokens": "n/a", "output_tokens": 1})],
        "input_tokens is 'n/a'",
    ),
    "an instruction": ([{"instruction": "a", "input": "", "output": "b"}], "instruction is in no"),
    "a prompt": ({"prompt": "a", "response": {"role": "assistant", "content": "b"}}, "be lost"),
    "lines under another key": ([{"event": user("a")}, {"event": user("b")}], "under 'message'"),
    "a loop": (LOOP, "their own ancestors"),
    "another zip": (zipped({"a.json": []}), "holds no conversations.json"),
    "a cut zip": (ZIP[:-30], "Download it again"),
    "a damaged zip": (ZIP[:90] + bytes(20) + ZIP[110:], "Download it again"),
    "nobody's memory": ([{"id": "1", "memory": "a"}], "--user"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_no_reader_knows_is_refused_whole(write, name):
    content, cause = REFUSED[name]
    with pytest.raises(tk.InputError, match=cause):
        tk.read_transcripts(write(content))


def test_a_zip_that_unpacks_to_too_much_is_refused(write, monkeypatch):
    monkeypatch.setattr(archive, "_ANY_RATIO_BELOW", 1_000)
    with pytest.raises(tk.InputError, match="unpacks to"):
        tk.read_transcripts(write(zipped({"conversations.json": b" " * 1_000_000})))


def test_mem0s_memories_reach_their_own_user_as_a_models_word(store, write):
    def added():
        return sum(
            one.memories for one in store.import_transcripts(tk.read_transcripts(write(MEM0)))
        )

    assert [added(), added()] == [2, 0]
    [item] = store.memory("mina").list()
    assert (item.text, item.trust) == ("Is allergic to peanuts", "assistant")
    session = store.session("new", user="mina")
    session.append(user("Am I allergic to peanuts?"))
    assert "Is allergic to peanuts" in repr(session.context("anthropic").request)
    store.memory("mina").forget(item.id)
    assert added() == 0


def test_several_users_memories_are_not_given_to_one(write):
    with pytest.raises(tk.InputError, match="several users"):
        tk.read_transcripts(write(MEM0), user="mina")


def test_a_stray_notice_is_not_the_current_line(store, write):
    stray = kinds.prompt("z", "u1", "<local-command-stdout>Bye</local-command-stdout>")
    imported(store, write(lines([*CLAUDE_CODE, stray])))
    assert texts(store, "s1")[-1] == "Committed."


def test_an_export_keeps_the_title_and_the_authors(store, write):
    imported(store, write([CHATGPT | {"is_archived": True}]))
    exported = store.session("g1").export()
    store.import_transcripts(tk.read_transcripts(write(exported), session="copy"))
    assert store.session("copy").export() == {**exported, "id": "copy"}
    assert (exported["title"], exported["archived"]) == ("제주 여행", True)


def test_an_import_builds_the_index_and_calls_nothing(write):
    calls = []
    learning = tk.Learning(extractor=calls.append)
    with tk.open(":memory:", learning=learning, embedder=calls.append, background=False) as store:
        imported(store, write([CHATGPT]), write(MEM0["results"][:1], "mem0.json"))
        assert (calls, list(store.jobs())) == ([], [])
        assert not store.session("g1")._log.head().behind


def test_a_programs_text_in_plain_messages_is_not_the_users(store, write):
    mention = "What does <system-reminder> mean?"
    said = [user("<tool_response>a</tool_response>"), assistant("b"), user(mention)]
    imported(store, write(said))
    authors = [turn.record.message.author for turn in own_turns(store.session("chat"))]
    assert authors == ["tool", "assistant", "user"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_records_do_not_depend_on_where_a_read_ends(encoding):
    values = [{"a": "가\ud83d \n" * 20}, 12_345.5e10, [True, None], 2**70, "x" * 100]
    data = json.dumps(values, indent=1).replace("\n", "\r\n").encode(encoding)
    whole = [(node.value, node.line) for node in records_in([data], "a")]
    assert [value for value, _ in whole] == values
    for size in range(4, 60):
        chunks = (data[at : at + size] for at in range(0, len(data), size))
        assert [(node.value, node.line) for node in records_in(chunks, "a")] == whole


def test_a_file_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_BYTES", 2**16)
    chat = {"mapping": {"a": kinds.node(None, "user", "Hi", unread="x" * 100_000)}}
    Path("big.json").write_text(json.dumps([chat] * 200))
    tk.read_transcripts  # noqa: B018  # so that importing it is not counted
    tracemalloc.start()
    try:
        assert len(tk.read_transcripts("big.json")) == 200
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
