"""JSON results are sent in fewer tokens, with nothing lost and no file's text touched."""

import json
import random

import pytest

import threadkeep as tk
from tests.context.test_damage import log_inputs
from threadkeep._context.render.compact_json import compact

ORDERS = [{"order_id": f"W{n}", "status": "shipped", "total": n + 0.5} for n in range(4)]
TABLE = (
    '{"$columns":["order_id","status","total"],"$rows":[\n["W0","shipped",0.5],\n'
    '["W1","shipped",1.5],\n["W2","shipped",2.5],\n["W3","shipped",3.5]]}'
)
NUMBERS = ["1", "1.0", "-0", "1e400", "1E+2", "0.10", "9" * 5000, "0.1234567890123456789012", "NaN"]
STRINGS = ["", " a  b ", "1", "null", 'q"\\', "\\u0041", "a\nb\t", "],\n[", "한글", "😀", "\ud800"]
STRINGS += ["\u200b\u2028\xa0\x7f\x00", "$rows", "\U000e0041", "a long name for a column"]


def answer(session, text, name="list_orders", /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": "c1", "type": "function", "function": function}
    session.append({"role": "user", "content": "Look."})
    session.append({"role": "assistant", "content": None, "tool_calls": [call]})
    session.append({"role": "tool", "tool_call_id": "c1", "content": text})


def sent(session, **options):
    return session.context("openai-chat", **options).request["messages"][-1]["content"]


def exactly(text):
    """The value with numbers as spelled and keys in order, and with tables as arrays again."""

    def members(pairs):
        if pairs and pairs[0][0] == "$columns":
            return [tuple(zip(pairs[0][1], row, strict=True)) for row in pairs[1][1]]
        return tuple(pairs)

    spelled = dict.fromkeys(("parse_int", "parse_float", "parse_constant"), str.encode)
    return json.loads(text, object_pairs_hook=members, **spelled)


def random_json(rng, depth=0):
    def quoted(text):
        return json.dumps(text, ensure_ascii=text == "\ud800" or rng.random() < 0.5)

    def record(keys):
        return "{" + ", ".join(f"{quoted(k)}: {random_json(rng, depth + 1)}" for k in keys) + "}"

    kind = rng.randrange(3) if depth == 0 else rng.randrange(12) if depth < 3 else 11
    keys = rng.sample(STRINGS, rng.randrange(5))
    if kind == 0:
        return record(keys + keys[: rng.random() < 0.1])
    if kind == 1:
        return "[" + ", ".join(random_json(rng, depth + 1) for _ in range(rng.randrange(4))) + "]"
    if kind == 2:
        shapes = [keys] * 20 + [keys[1:], keys[::-1]]
        return "[" + ", ".join(record(rng.choice(shapes)) for _ in range(rng.randrange(7))) + "]"
    return rng.choice([*NUMBERS, "null", "true", "false", *map(quoted, STRINGS)])


def test_the_original_can_be_read_back_from_what_is_sent():
    rng, forms = random.Random(16), []
    for _ in range(1500):
        text = random_json(rng)
        if short := compact(text):
            assert exactly(short) == exactly(text)
            assert short.replace("\n", "").isprintable()
            forms.append("$columns" in short)
    assert forms.count(True) > 100
    assert forms.count(False) > 100


@pytest.mark.parametrize(
    "format", ["anthropic", "converse", "gemini", "openai-chat", "openai-responses"]
)
def test_a_table_is_sent_and_counted_and_the_log_keeps_the_original(session, format):
    answer(session, text := json.dumps(ORDERS, indent=2), user_id="mia_1", email="m@example.com")
    whole = session.context(format, policy=tk.Policy(compact_json=False))
    context = session.context(format)
    assert json.dumps(text) in json.dumps(whole.request)
    assert json.dumps(TABLE) in json.dumps(context.request)
    assert context.tokens < whole.tokens
    assert context.explain().reasons == ["entry 5: compact_json was turned on"]
    assert session.read("tk:3.0") == text


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("bash", {"command": "cat orders"}),
        ("readFile", {"name": "orders"}),
        ("str_replace_based_edit_tool", {}),
        ("get_object", {"bucket": "b", "key": "prices"}),
        ("get_gist", {"id": "abc"}),
        ("get_cell", {"index": 3}),
        ("get", {"filepath": "orders"}),
        ("get", {"name": "orders.json"}),
        ("get", {"names": [{"one": "data/orders"}]}),
        ("get", {"name": ".eslintrc"}),
        ("가져오기", {"이름": "주문.json"}),
        ("read_result", {"handle": "tk:3.0"}),
    ],
)
def test_what_a_call_may_have_read_from_a_file_is_left(session, name, arguments):
    # On one line, only the call can tell that it is a file.
    text = json.dumps(ORDERS, indent=2 if name.startswith("get_") else None)
    answer(session, text, name, **arguments)
    assert sent(session) == text


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ORDERS, indent=2) + "\n",
        json.dumps(ORDERS, indent="\t"),
        "[\n" + ",\n".join(map(json.dumps, ORDERS)) + "\n]",
        json.dumps({"name": "app", "dependencies": ORDERS}, indent=2),
        json.dumps({"$columns": ["a"], "$rows": [[1]], "more": ORDERS}),
        json.dumps(ORDERS) + json.dumps(ORDERS),
        "[ " * 5000 + "]" * 5000,
    ],
    ids=range(7),
)
def test_a_text_that_looks_like_a_file_or_would_be_misread_is_left(session, text):
    answer(session, text)
    assert sent(session) == text


def test_escaped_letters_are_written_out():
    assert compact(json.dumps({"city": "서울특별시\u200b"})) == '{"city":"서울특별시\\u200b"}'


def test_a_history_that_was_sent_verbatim_changes_only_at_a_logged_entry(session):
    log_inputs(session, settings={}, builder=1)
    answer(session, text := json.dumps(ORDERS))
    before = session.context()
    assert json.dumps(text) in json.dumps(before.request)
    assert sent(session) == TABLE
    assert session.context(at=before.head).request == before.request


def test_a_result_is_oversized_only_if_it_is_so_as_sent(session):
    answer(session, text := json.dumps(ORDERS * 10, indent=2))
    assert sent(session, policy=tk.Policy(count_tokens=len, offload_over=1500)) == compact(text)
