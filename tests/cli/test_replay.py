"""replay and demo."""

import os
import subprocess
from pathlib import Path

import pytest
from rich.cells import cell_len

from tests.cli.transcripts import CHAT, COMMAND, MORE, SAMPLE, exchange, spawn
from tests.histories import FORMATS, assistant, user
from threadkeep._cli.replay import runner
from threadkeep._cli.replay.report import chart, share


@pytest.mark.parametrize("format", FORMATS)
def test_any_format_is_replayed_in_every_other(run, write, format):
    file = write(exchange(format))
    assert run("replay", file, "--json").json["formats"][0]["format"] == format
    report = run("replay", file, "--format", "all", "--json").json
    found = [(one["format"], one["valid"], one["fit"]) for one in report["formats"]]
    assert found == [(name, 2, 2) for name in FORMATS]
    assert [path.name for path in Path().iterdir()] == [file]


def test_costs_match_a_sum_done_on_paper(run, write):
    # Each message is 4 + 40 / 4 = 14 tokens, so the requests are 14 and 42.
    file = write([user("a" * 40), assistant("b" * 40), user("c" * 40), assistant("d" * 40)])
    report = run("replay", file, "--counter", "chars", "--json").json
    assert report["formats"][0]["tokens_by_request"] == [14, 42]
    cached = (14 * 1.25 + 14 * 0.1 + 28 * 1.25) / 2
    assert report["everything_cached"]["cost"] == pytest.approx(cached)
    assert report["everything_uncached"]["cost"] == 28


def test_join_makes_one_session_under_the_first_system_prompt(run, write):
    file = write([{"system": "Be brief.", "messages": chat} for chat in (CHAT, MORE)])
    reports = [run("replay", file, *flag, "--json").json for flag in ([], ["--join"])]
    assert [(r["sessions"], r["messages"], r["requests"]) for r in reports] == [
        (2, 8, 3),
        (1, 7, 3),
    ]


def test_a_request_that_does_not_fit_fails_the_replay_and_is_named(run, write):
    out = run("replay", write(CHAT), "--budget", 5, code=1).out
    assert "0 of 2 requests valid, 0 fit" in out
    assert "chat, before message 2" in out


def test_an_invalid_request_fails_the_replay(run, write, monkeypatch):
    monkeypatch.setattr(runner, "violations", lambda *_, **__: ["a rule is broken"])
    (outcome,) = run("replay", write(MORE), "--json", code=1).json["formats"]
    assert (outcome["valid"], outcome["fit"]) == (0, 1)


def test_a_transcript_with_no_reply_is_refused(run, write):
    assert "no assistant message" in run("replay", write(MORE[:1]), code=1).err


def test_the_piped_report_is_plain_and_fits_80_columns(run):
    done = run("replay", SAMPLE, "--budget", 6_000)
    for expected in ("83 of 83 requests valid", "trim each turn", "^ the prefix changed"):
        assert expected in done.out
    assert max(map(cell_len, done.out.splitlines())) <= 80
    assert "\x1b" not in done.out
    assert done.err == ""


def test_the_chart_keeps_to_ascii_where_it_must(write):
    done = spawn("replay", write(CHAT), PYTHONIOENCODING="ascii")
    assert (done.returncode, b"###" in done.stdout) == (0, True)


def test_a_terminal_gets_a_progress_bar(write):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    command, env = [*COMMAND, "replay", write(MORE)], os.environ | {"TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=env, check=True)
    os.write(theirs, b".")  # so that the read cannot wait
    shown = os.read(ours, 65_536)
    os.close(ours)
    os.close(theirs)
    assert b"Replaying" in shown


@pytest.mark.parametrize("count", [1, 2, 71, 5_000])
@pytest.mark.parametrize("budget", [1_000, 200_000])
def test_the_chart_fits_its_width_and_uses_its_height(count, budget):
    rows = chart([900] * count, [0], budget, 80).plain.splitlines()
    assert max(map(cell_len, rows)) <= 80
    assert "█" in rows[1]


def test_only_all_is_100_percent():
    assert [share(1), share(0.99999), share(None)] == ["100%", "99.9%", "-"]


def test_the_demo_fits_80_columns_and_leaves_nothing_behind(run):
    out = run("demo").out
    for expected in ("83 of 83 requests valid", "Byte-identical", "system prompt changed"):
        assert expected in out
    assert max(map(cell_len, out.splitlines())) <= 80
    assert list(Path().iterdir()) == []


def test_the_demo_prints_only_json_when_asked(run):
    facts = run("demo", "--json").json
    assert facts["restart"]["identical"]
    assert facts["through_the_gateway"] == {"requests": 83, "sessions": 1, "forked": True}
    costs = facts["compare_costs"]
    assert costs["formats"][0]["figures"]["cost"] < costs["trim_each_turn"]["cost"]
