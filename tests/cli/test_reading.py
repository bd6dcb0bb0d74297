"""Transcripts as people have them give what clean ones give, or an error with the line."""

import json
import unicodedata
from datetime import UTC, datetime

import pytest

import threadkeep as tk
from tests.cli.transcripts import CHAT, MORE, exchange, lines
from tests.histories import FINISHED, FORMATS, assistant, reply, response, user
from threadkeep._transcripts import parser
from threadkeep._transcripts.parser import read_conversations

PRETTY = json.dumps(CHAT, ensure_ascii=False, indent=2)
SPELLINGS = {
    "array": CHAT,
    "lines": lines(CHAT),
    "bom": lines(CHAT).encode("utf-8-sig"),
    "bom at each seam": b"".join(lines([one]).encode("utf-8-sig") for one in CHAT),
    "crlf": lines(CHAT, "\r\n"),
    "cr": lines(CHAT, "\r"),
    "blank lines": "\n" + lines(CHAT, "\n \n\t\n"),
    "no last newline": lines(CHAT).rstrip(),
    "utf-16": lines(CHAT, "\r\n").encode("utf-16"),
    "utf-16 with no bom": PRETTY.encode("utf-16-be"),
    "escaped": json.dumps(CHAT),
    "pretty": PRETTY,
    "pretty lines": "\n".join(json.dumps(one, indent=4) for one in CHAT),
    "capitals": [{**one, "role": one["role"].upper()} for one in CHAT],
    "padded roles": [{**one, "role": f" {one['role'].title()} "} for one in CHAT],
    "messages": {"messages": CHAT},
    "history": {"version": 2, "history": CHAT},
    "nested": {"status": "ok", "data": {"conversations": [{"messages": CHAT}]}},
    "envelopes": lines({"level": "info", "message": one} for one in CHAT),
    "beside empty notices": {"success": True, "messages": [], "result": CHAT},
    "beside a status": {"response": "ok", "messages": CHAT, "output": {"code": 200}},
    "timed": [{**one, "timestamp": 1_774_000_000} for one in CHAT],
}


def items_of(conversation):
    return [item for turn in conversation.turns for item in turn.record.items]


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_messages(write, name):
    (found,) = read_conversations(write(SPELLINGS[name]))
    assert (found.id, items_of(found)) == ("chat", CHAT)


@pytest.mark.parametrize("format", FORMATS)
def test_the_format_is_detected(write, format):
    (found,) = read_conversations(write(exchange(format)))
    assert (found.format.name, items_of(found)) == (format, exchange(format))


@pytest.mark.parametrize("format", FORMATS)
def test_a_logged_request_and_response_make_one_conversation(write, format):
    asked, said = exchange(format)[:1], reply(format, "네")
    body = {"model": "m", "input" if format == "openai-responses" else "messages": asked}
    logged = {"request": body, "response": response(format, said, FINISHED[format])}
    (found,) = read_conversations(write(logged))
    assert items_of(found) == asked + said


ASKED, SAID = user("a"), assistant("b")
SHOUTED = {**SAID, "role": "ASSISTANT"}
CALLS = [
    {"messages": [ASKED], "response": SAID},
    {"messages": [ASKED], "response": [SAID]},
    {"messages": [ASKED], "completion": "b"},
    {"messages": [ASKED], "choices": [{"message": SHOUTED}]},
    {"input": "a", "output": "b"},
    {"model": "m", "input": [ASKED], "output": [SHOUTED]},
    {"input": {"messages": [ASKED]}, "output": [SAID]},
    {"history": [ASKED], "output": {"message": {**SHOUTED, "content": [{"text": "b"}]}}},
]


@pytest.mark.parametrize("call", CALLS)
def test_a_logged_call_of_any_shape_keeps_both_halves(write, call):
    (found,) = read_conversations(write(call))
    said = [(turn.record.message.role, turn.record.message.text) for turn in found.turns]
    assert said == [("user", "a"), ("assistant", "b")]


def test_a_logged_response_of_only_a_tool_call_is_kept(write):
    call = {"type": "function_call", "call_id": "c", "name": "find", "arguments": "{}"}
    logged = {"request": {"model": "m", "input": [ASKED]}, "response": {"output": [call]}}
    (found,) = read_conversations(write(logged))
    assert items_of(found) == [ASKED, call]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"input": "what?", "history": CHAT}, "under both 'input' and 'history'"),
        ({"messages": MORE, "older": CHAT}, "under both 'messages' and 'older'"),
        ({"input": {"messages": MORE}, "output": {"messages": CHAT}}, "under both"),
        ({"messages": [ASKED], "response": SAID, "completion": SAID}, "under both"),
        (lines([ASKED, {"input": [ASKED], "output": [SAID]}]), "line 2: .* after single messages"),
    ],
)
def test_messages_that_would_be_passed_over_are_refused(write, given, cause):
    with pytest.raises(tk.InputError, match=cause):
        read_conversations(write(given))


@pytest.mark.parametrize("key", ["threadId", "chat_id", "session"])
def test_other_spellings_of_a_lines_session_and_user(write, key):
    said = [{**ASKED, "user": {"id": "mina"}}, {**SAID, "user": "bot"}]
    found = read_conversations(write(lines({**one, key: id} for id in "ab" for one in said)))
    assert [(c.id, c.user, len(c.turns)) for c in found] == [("a", "mina", 2), ("b", "mina", 2)]


@pytest.mark.parametrize("key", ["createdAt", "created", "date"])
def test_a_conversations_own_time_dates_its_messages(write, key):
    (found,) = read_conversations(write({key: "2026-03-21T09:30:00Z", "messages": MORE}))
    assert {turn.at for turn in found.turns} == {datetime(2026, 3, 21, 9, 30, tzinfo=UTC)}


def test_a_system_prompt_beside_the_messages_comes_first(write):
    (found,) = read_conversations(write({"system": "Be brief.", "messages": MORE}))
    assert items_of(found) == [{"role": "system", "content": "Be brief."}, *MORE]
    assert found.format.name == "anthropic"


def test_interleaved_lines_are_sorted_into_their_sessions_and_users(write):
    rows = [
        {**message, "session_id": id, "user_id": owner}
        for message in MORE
        for id, owner in (("a", "mina"), (7, "joon"))
    ]
    found = read_conversations(write(lines(rows)))
    assert [(c.id, c.user, len(c.turns)) for c in found] == [("a", "mina", 2), ("7", "joon", 2)]


def test_a_chat_of_several_users_has_no_owner_and_says_so(run, write):
    done = run("import", write([{**user("hi"), "user_id": name} for name in "ab"]), "--json")
    assert done.json["items"][0]["user"] is None and "several users" in done.err


def test_conversations_take_their_wrappers_user_but_not_its_id(write):
    wrapped = {"id": "dump", "user": "mina", "chats": [{"messages": CHAT}, {"messages": MORE}]}
    found = read_conversations(write(wrapped))
    assert [(c.id, c.user) for c in found] == [("chat", "mina"), ("chat-2", "mina")]


def test_a_file_name_from_macos_gives_an_id_that_can_be_typed(write):
    (found,) = read_conversations(write(CHAT, unicodedata.normalize("NFD", "제주.json")))
    assert found.id == "제주"


@pytest.mark.parametrize(
    "spelled",
    [
        "2026-03-21T12:30:00Z",
        "2026-03-21 12:30",
        "2026-03-21T21:30:00+0900",
        "2026-03-21 21:30:00 KST",
        "2026/3/21 12:30:00 UTC",
        "2026. 3. 21. 오후 12:30",
        "2026년 3월 21일 오후 9:30 (KST)",
        "21.03.2026 12:30",
        "3/21/2026 12:30 PM",
        "March 21, 2026 at 12:30 pm",
        "Sat, 21 Mar 2026 07:30:00 -0500",
        "Sat Mar 21 2026 21:30:00 GMT+0900 (한국 표준시)",
        "2026-03-21T21:30+09:00[Asia/Seoul]",
        "2026-03-21 21:30:00 +0900 KST",
        "2026년 3월 21일 토요일 오후 12시 30분",
        "March 21st, 2026 12:30",
        "Sat Mar 21 12:30:00 2026",
        "20260321123000",
        "20260321_123000",
        202603211230,
        20260321123000000,
        1_774_096_200,
        1_774_096_200_000,
        "1774096200.0",
    ],
)
def test_every_spelling_of_a_time_gives_the_same_moment(write, spelled):
    (found,) = read_conversations(write([{**user("hi"), "created_at": spelled}, assistant("네")]))
    assert [turn.at for turn in found.turns] == [datetime(2026, 3, 21, 12, 30, tzinfo=UTC)] * 2


HELLO = lines([user("hi")])
REFUSED = {
    "empty": (" \n", "is empty"),
    "cut in a string": (lines(CHAT)[:-6], r"line 4, .*cut off"),
    "cut in an array": (PRETTY[:-2], "starts on line 1. Was it cut off"),
    "cut in a letter": ((HELLO + '"가').encode()[:-1], "line 2: .*cut off"),
    "cp949": ((HELLO + lines(MORE)).encode("cp949"), "line 2: .*Save the file as UTF-8"),
    "trailing comma": (HELLO + '{"role": "user",}', r"line 2, column \d+: this is not JSON"),
    "unknown role": (PRETTY.replace('"tool"', '"robot"'), r"line 20: \[2\].role is 'robot'"),
    "no role": (HELLO + '{"content": "hi"}', "line 2: message.role is missing"),
    "either date": ([{**user("hi"), "date": "01/02/2026"}], "line 1: .*could be the month"),
    "no such day": ([{**user("hi"), "at": "20260231123000"}], "not a time"),
    "unknown zone": ([{**user("hi"), "at": "21 Mar 2026 09:30 IST"}], "not a time"),
    "two lists": ({"chosen": CHAT, "rejected": MORE}, "both 'chosen' and 'rejected'"),
    "mixed": (HELLO + lines([{"messages": MORE}]), "line 2: .*after single messages"),
    "no messages": ({"a": 1}, "neither a 'role' nor 'messages'"),
    "deep": ("[" * 100_000, "nested over 128"),
    "long number": ("9" * 5_000, "thousands of digits"),
    "cut off, with cr": (lines(CHAT[:2], "\r") + '{"role": ', "line 3, column 10: .* cut off"),
    "cut off, with crlf": (lines(CHAT[:2], "\r\n") + '{"role": ', "line 3, column 10: .* cut off"),
    "repeated key": ('{"messages": 1,\n"messages": [{"role": 5}]}', "line 2: .* given twice"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_file_the_line_and_the_cause(write, name):
    content, expected = REFUSED[name]
    with pytest.raises(tk.InputError, match=rf"^chat\.json.*{expected}"):
        read_conversations(write(content))


@pytest.mark.parametrize("path", ["missing.json", ".", "x" * 5_000], ids=["none", "folder", "long"])
def test_what_is_not_a_file_is_refused(path):
    with pytest.raises(tk.InputError, match="cannot be read"):
        read_conversations(path)


def test_a_file_over_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(parser, "MAX_TRANSCRIPT_BYTES", 10)
    with pytest.raises(tk.InputError, match="Split it"):
        read_conversations(write(CHAT))
