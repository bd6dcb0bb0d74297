import ast
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import run_all
from harness import ROOT, page, script
from harness.markdown import blocks, peer_wins, target_row
from harness.results import Measure, NotRunError, Part, Results, Table
from harness.targets import BY_KEY, TARGETS, Target

TIME, FOUND = Measure("Time", charted=True), Measure("Found", "higher")


def table_of(measure, rows):
    table = Table("Race")
    for row, values in rows.items():
        for size, value in zip((100, 1_000), values, strict=True):
            table.put(row, measure, value, size)
    return table


def test_the_best_figure_is_bold_and_a_gap_has_its_reason():
    table = table_of(TIME, {"threadkeep": (2.0, 20.0), "Peer": (1.0, "It is too slow.")})
    grid, reason = blocks(Part([table]))
    assert grid.splitlines()[0] == "| Race | Time<br>100 / 1,000 |"
    assert grid.splitlines()[2:] == [
        "| threadkeep | 2.00 / 20.0 |",
        "| Peer | **1.00** / not run |",
    ]
    assert reason == "Not run: It is too slow."


@pytest.mark.parametrize(
    ("measure", "peer", "wins"),
    [
        (TIME, (1.0, 1.0), {("Peer", "threadkeep"): ["Time"]}),
        (TIME, (3.0, 9.0), {("Peer", "threadkeep, b"): ["Time (100)"]}),
        (TIME, (3.9999, 4.0), {}),
        (FOUND, (1.0, 9.0), {("Peer", "threadkeep"): ["Found (1,000)"]}),
        (Measure("Size", better=None), (1.0, 9.0), {}),
    ],
)
def test_a_peer_wins_where_it_is_ahead_of_any_row_of_ours(measure, peer, wins):
    rows = {"threadkeep, a": (2.0, 2.0), "threadkeep, b": (4.0, 4.0), "Peer": peer}
    assert peer_wins(table_of(measure, rows)) == wins


@pytest.mark.parametrize(
    ("sign", "figure", "cells"),
    [
        ("≤", 1.5, ["1.50×", "met"]),
        ("<", 1.5, ["1.50×", "**missed**"]),
        ("≥", 1.4, ["1.40×", "**missed**"]),
        ("≤", 1.5012, ["1.5012×", "**missed**"]),
        ("≤", None, ["", "**not run**"]),
    ],
)
def test_a_verdict_follows_from_the_figure(sign, figure, cells):
    assert target_row(Target("Disk", sign, 1.5, "×"), figure) == ["Disk", f"{sign} 1.5×", *cells]


def test_the_page_has_every_target_and_what_was_kept(tmp_path):
    table = table_of(TIME, {"threadkeep": (2.0, 20.0), "Peer": (1.0, "It is too slow.")})
    parts = {"append": Part([table], figures={"append": 1.2, "disk_indexed": 2.0})}
    Results("On a test.", parts).save(tmp_path / "storage.json")
    file = tmp_path / "out" / "figures.md"
    (stale := tmp_path / "out" / "figures" / "old.svg").parent.mkdir(parents=True)
    stale.touch()
    page.write(page.load(tmp_path), file)
    text = file.read_text("utf-8")
    assert all(f"| {target.what} |" in text for target in BY_KEY.values())
    assert f"| {BY_KEY['append'].what} | ≤ 1.5× | 1.20× | met |" in text
    assert f"| {BY_KEY['disk_indexed'].what} | ≤ 1.5× | 2.00× | **missed** |" in text
    assert f"| {BY_KEY['disk'].what} | ≤ 1× |  | **not run** |" in text
    assert "| Race | Peer | threadkeep | Time (100) |" in text
    assert "On a test." in text
    assert "{{" not in text
    [chart] = stale.parent.iterdir()
    assert f"](figures/{chart.name})" in text
    assert {"Peer", "20.0", "not run"} <= set(ElementTree.parse(chart).getroot().itertext())


def test_each_part_of_each_script_is_run_once_and_has_a_place_on_the_page():
    parts = set()
    for name in TARGETS:
        source = ast.parse((ROOT / "benchmarks" / f"{name}.py").read_text("utf-8"))
        call = source.body[-1].body[-1].value
        parts |= {f"{name}.{part.id}" for part in call.args[1].elts}
    places = page.PLACE.findall(page.TEMPLATE.read_text("utf-8"))
    assert {place for place in places if "." in place} == parts
    run = [
        part
        for name, *only in map(str.split, (*run_all.UNTIMED, *run_all.TIMED, page.APART))
        for part in [f"{name}.{one}" for one in only]
        or [part for part in parts if part.startswith(f"{name}.")]
    ]
    assert sorted(run) == sorted(parts)


def test_a_part_that_fails_costs_no_other_its_results(tmp_path, monkeypatch):
    def crashing(run):
        run.figure("disk", 0.5)
        raise OSError("postgresql://user:secret@host")

    def lacking(run):
        raise NotRunError("It needs a set.")

    def sound(run):
        run.figure("append", 1.0)

    def exit_code(*parts):
        with pytest.raises(SystemExit) as end:
            script.main("", parts)
        return end.value.code

    file = tmp_path / "results.json"
    monkeypatch.setattr(sys, "argv", ["script", "--results", str(file)])
    assert exit_code(sound) == 0
    assert exit_code(crashing, lacking) == 1
    assert Results.load(file).parts == {
        "crashing": Part(figures={"disk": 0.5}, not_run="it raised `OSError`.", failed=True),
        "lacking": Part(not_run="It needs a set."),
        "sound": Part(figures={"append": 1.0}),
    }
    assert exit_code(lambda run: run.figure("append", 9.0)) == 1


def test_a_run_without_data_says_so_and_keeps_other_results_and_the_manual(tmp_path):
    Results("Earlier.", {"calls": Part(notes=["An earlier note."])}).save(tmp_path / "growth.json")
    manual = (ROOT / "docs" / "benchmarks.md").read_bytes()
    done = subprocess.run(
        [
            sys.executable,
            ROOT / "benchmarks/run_all.py",
            "--results",
            tmp_path,
            "--only",
            "carry_on",
        ],
        env=os.environ | {"THREADKEEP_DATA": "", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 1
    assert "github.com/snap-research/LoCoMo" in done.stdout, done.stderr
    text = (tmp_path / "benchmarks.md").read_text("utf-8")
    assert "**Not run:** This needs `tau-bench/airline.jsonl`." in text
    assert "An earlier note." in text
    assert (ROOT / "docs" / "benchmarks.md").read_bytes() == manual


def test_an_update_gives_the_page_that_all_the_results_would(tmp_path):
    def keep(folder, script, part, target, figure):
        table = table_of(TIME, {"threadkeep": (2.0, figure), "Peer": (1.0, 1.0)})
        table.title = script
        found = Results("Measured on a test.", {part: Part([table], figures={target: figure})})
        found.save(tmp_path / folder / f"{script}.json")
        return page.load(tmp_path / folder)

    file = tmp_path / "page.md"
    keep("all", "storage", "disk", "disk", 12.0)
    page.write(keep("all", "carry_on", "cost", "unbuilt", 3), file)
    page.write(keep("new", "carry_on", "cost", "unbuilt", 0), file, file.read_text("utf-8"))
    updated, charts = file.read_text("utf-8"), sorted(file.with_suffix("").iterdir())
    page.write(keep("all", "carry_on", "cost", "unbuilt", 0), file)
    assert updated == file.read_text("utf-8")
    assert charts == sorted(file.with_suffix("").iterdir())

    with pytest.raises(NotRunError, match="also run recall_in_request"):
        page.write(keep("new", "recall_quality", "klue", "klue", 80.0), file, updated)
    assert updated == file.read_text("utf-8")
