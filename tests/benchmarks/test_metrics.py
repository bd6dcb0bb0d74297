import json

import pytest
from harness import metrics
from harness.data import TAU_BENCH, airline_runs
from harness.results import NotRunError
from harness.timing import median_ms
from harness.turns import json_bytes, real_turns, to_json


def said(text, role="user"):
    return {"role": role, "content": text}


def calling(**arguments):
    function = {"name": "look", "arguments": json.dumps(arguments)}
    call = {"id": "c1", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def test_the_cached_prefix_ends_at_the_first_message_that_differs():
    a, b, c = (said(letter * 24) for letter in "abc")  # ten tokens each
    bill = metrics.Bill()
    costs = []
    for request in ([a], [a, b], [a, c, b], [a]):
        before = bill.cost
        bill.add(request, [])
        costs.append(bill.cost - before)
    assert costs == pytest.approx([12.5, 1 + 12.5, 1 + 25, 1])
    assert (bill.requests, bill.tokens, bill.moves) == (4, 70, 2)


def test_a_value_is_kept_only_if_the_request_holds_it():
    bill = metrics.Bill()
    bill.add([said("booking ZFA04Y"), calling(id="HAT136")], ["ZFA04Y", "HAT136", "GONE42"])
    assert (bill.kept, bill.values) == (2, 3)


def test_values_are_identifiers_that_were_seen_before():
    call = calling(a="ZFA04Y", b=[{"c": "HAT136"}], new="NEW123", short="A1", word="economy")
    assert metrics.values_used(call, "ZFA04Y HAT136 A1 economy") == ["ZFA04Y", "HAT136"]


@pytest.mark.parametrize(
    ("shown", "counts"),
    [
        ("flight: HAT136", True),
        ('"flight": "HAT136"', True),
        ("flight: HAT001, HAT136", True),
        ("HAT136", False),
        ("seat: HAT136", False),
        ('{"flight":"HAT136"}', True),
        ("seat|flight\n1A|HAT001\n2B|HAT136", True),
        ("flight|seat\nHAT001|HAT136", False),
        ("flight: HAT1367", False),
    ],
)
def test_a_handed_over_value_needs_its_field_name(shown, counts):
    assert metrics.is_under(shown, "HAT136", {"flight"}) is counts


def test_renaming_changes_identifiers_and_nothing_else():
    call = calling(user="mia_li_3669", at="2024-05-15T15:00:00", note="it’s 12345")
    [function] = metrics.calls_of(metrics.renamed(call, 1))
    expected = {"user": "mia_li_4770", "at": "2024-05-15T15:00:00", "note": "it’s 12345"}
    assert json.loads(function["arguments"]) == expected
    assert metrics.renamed(call, 0) == call


def test_hits_stop_at_the_first_that_is_over_the_budget():
    within = metrics.first_within("abcd", {"a": 5, "b": 5, "c": 9, "d": 1}, 11)
    assert within == ["a", "b"]
    assert metrics.share_found({"b", "d", "x", "y"}, within) == 25


def test_contenders_are_run_in_rotation():
    order = []
    works = {name: lambda name=name: order.append(name) for name in "ab"}
    median_ms(2, works, {"a": 2, "b": 1}, prepare=lambda name: order.append(name.upper()))
    assert "".join(order) == "AaaBbAaaBb"


def write_runs(folder, text):
    (folder / "tau-bench").mkdir()
    (folder / TAU_BENCH.file).write_text(text, "utf-8")


def test_turns_have_their_sizes_and_can_start_anywhere(tmp_path):
    text = " ".join(map(str, range(2_000)))
    messages = [said(text, role) for role in ("user", "tool", "assistant")]
    write_runs(tmp_path, json.dumps({"messages": messages}))
    turns = [turn for turn, _ in zip(real_turns(tmp_path), range(9), strict=False)]
    assert [len(message["content"] or "") for message in turns[8]] == [200, 0, 2000, 600]
    assert next(real_turns(tmp_path, start=8)) == turns[8]
    assert json_bytes(tmp_path, 1) == len("".join(map(to_json, turns[0])))


def test_a_missing_or_broken_set_says_where_to_get_it(tmp_path):
    for folder in (None, tmp_path):
        with pytest.raises(NotRunError, match=r"airline\.jsonl.*sierra-research"):
            airline_runs(folder)
    write_runs(tmp_path, '{"messages": [')
    with pytest.raises(NotRunError, match=r"not valid JSON.*sierra-research"):
        airline_runs(tmp_path)
