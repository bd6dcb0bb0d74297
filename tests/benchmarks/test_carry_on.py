import json

import carry_on
import next_step
import pytest
from harness import metrics, task
from harness.data import SWE_AGENT, TAU_BENCH
from harness.results import Table
from harness.trimming import to_half, trim


def said(text, role="user"):
    return {"role": role, "content": text}


def step(id, name, result, **arguments):
    call = {"id": id, "type": "function"}
    call["function"] = {"name": name, "arguments": json.dumps(arguments)}
    asking = {"role": "assistant", "content": None, "tool_calls": [call]}
    return [asking, {"role": "tool", "tool_call_id": id, "content": result}]


SYSTEM = said("Ask for a Yes before a change.", "system")
HISTORY = [
    SYSTEM,
    said('Cancel my trip.\nIt is the "red-eye".'),
    said("Shall I?", "assistant"),
    said("Yes"),
    *step("a", "cancel_reservation", "{}", reservation_id="AAA111"),
    *step("a", "update_reservation_flights", "Error: full", reservation_id="BBB222"),
    said("What now?"),
]


def test_a_request_is_reduced_only_if_a_turn_left_its_place():
    cleared = [{**m, "content": "cleared"} if m["role"] == "tool" else m for m in HISTORY]
    assert not task.leaves_a_turn_out(cleared, HISTORY)
    assert task.leaves_a_turn_out([SYSTEM, *HISTORY[3:]], HISTORY)
    assert task.leaves_a_turn_out([m for m in HISTORY if m["role"] == "user"], HISTORY)


@pytest.mark.parametrize(
    ("note", "kept"),
    [
        ("Nothing.", [False, False, True]),
        ('Asked: Cancel my trip. It is the "red-eye". Then: Yes', [True, True, True]),
        (json.dumps([HISTORY[1]["content"]]), [True, False, True]),
        ("Cancel my trip.", [False, False, True]),
    ],
)
def test_a_turn_counts_word_for_word_in_any_note(note, kept):
    request = [SYSTEM, said(note), HISTORY[-1]]
    assert [found for _, found in task.user_turns(request, HISTORY)] == kept


@pytest.mark.parametrize(
    ("shown", "kept"),
    [
        (HISTORY, True),
        ([said("- cancel_reservation(AAA111) returned")], True),
        ([said("cancel_reservation\nAAA111")], False),
    ],
)
def test_a_finished_write_needs_its_name_and_record_on_one_line(shown, kept):
    assert task.finished_writes(shown, HISTORY) == [("cancel_reservation AAA111", kept)]


def test_a_coding_value_was_first_seen_in_a_result():
    earlier = [said("Fix user_name."), *step("a", "bash", 'src/a.py: user_name\nlog_it("a", b)')]
    [action, _] = step("b", "bash", "", command='edit src/a.py user_name new_one\n  log_it("a", b)')
    values = metrics.code_used(action, earlier)
    assert values == ["src/a.py", "log_it", 'log_it("a", b)']
    assert metrics.missing([said('{"line":"log_it(\\"a\\", b)"}')], values) == ["src/a.py"]


def test_trimming_keeps_the_current_request_and_whole_steps():
    steps = [m for id in "abcd" for m in step(id, "look", "x" * 80)]
    messages = [SYSTEM, said("Old."), said("Done.", "assistant"), said("Now."), *steps]
    assert trim(messages, 1_000) == messages
    assert trim(messages, 100) == [SYSTEM, said("Now."), *steps[-2:]]
    sizes = [len(request) for request in to_half(messages, [6, 8, 10, 12], 100)]
    assert sizes == [6, 8, 4, 6]


def test_a_rival_wins_only_if_it_keeps_as_much_and_costs_less():
    table = Table("Race")
    for row, figures in {"threadkeep": (5, 99), "a": (4, 98), "b": (4, 99), "c": (5, 100)}.items():
        for measure, figure in zip((carry_on.COST, carry_on.KEPT), figures, strict=True):
            table.put(row, measure, figure)
    assert carry_on.cheaper_rivals(table) == ["b"]


def test_samples_hide_the_real_step_and_only_their_grades_are_kept(tmp_path, monkeypatch, capsys):
    plan = {"support": (2, 700), "coding": (2, 700)}
    monkeypatch.setattr(next_step, "PLAN", {"request": plan, "packet": {"support": (1, 500)}})
    messages = [SYSTEM]
    for n in range(10):
        messages += [
            said(f"Question {n}?"),
            said(f"Reply {n}. " + "Well, well. " * 40, "assistant"),
        ]
    for one in (TAU_BENCH, SWE_AGENT):
        runs = (json.dumps({"id": f"{one.file[:3]}{n}-0", "messages": messages}) for n in (1, 2))
        next_step.save(tmp_path / one.file, "\n".join(runs))
    out, again, kept = tmp_path / "out", tmp_path / "again", tmp_path / "kept.json"
    for folder in (out, again):
        next_step.main(["write", str(folder), str(tmp_path)])
    batches = next_step.read_json(out / "key.json")["batches"]
    assert batches == next_step.read_json(again / "key.json")["batches"]
    with pytest.raises(SystemExit, match="new or empty"):
        next_step.main(["write", str(out), str(tmp_path)])
    with pytest.raises(SystemExit, match="missing or empty"):
        next_step.main(["sheet", str(out)])

    for batch, samples in batches.items():
        assert len({one["task"] for one in samples}) == len(samples)
        for one in samples:
            question = next_step.read(out / "questions" / batch / f"{one['name']}.txt")
            assert one["real"].split("\n")[1][:8] not in question
            next_step.save(out / "answers" / f"{one['name']}.txt", "My answer.")
        grades = {
            one["name"]: {"grade": "repeats" if one["task"] == "coding" else "same", "why": "Reply"}
            for one in samples
        }
        next_step.save(out / "grades" / f"{batch}.json", json.dumps(grades))
    next_step.main(["sheet", str(out)])
    sheet = next_step.read(out / "sheets" / "packets-1.txt")
    assert "My answer." in sheet
    assert batches["packets-1"][0]["real"] in sheet

    score = ["score", str(out), "--answered-by", "a", "--graded-by", "b", "--keep", str(kept)]
    next_step.main(score)
    assert "From a request: 2 of 4" in capsys.readouterr().out
    assert len(next_step.read_json(kept)["samples"]) == 5
    assert "Reply" not in kept.read_text("utf-8")
    next_step.save(out / "grades" / "packets-1.json", "{}")
    with pytest.raises(SystemExit, match="must grade packets-1-1"):
        next_step.main(score)
