"""Fills the prose of page.md with the results that were kept, and draws the charts beside it."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from harness import ROOT
from harness.charts import draw
from harness.data import SETS
from harness.markdown import TARGET_HEADINGS, blocks, grid, peer_wins, target_row
from harness.results import NotRunError, Part, Results
from harness.targets import TARGETS

TEMPLATE = Path(__file__).with_name("page.md")
PLACE = re.compile(r"\{\{ ([\w.]+) \}\}")
_SETTING = re.compile(r"(?m)^(?:(`.+?`): )?((?:\*\*A quick run|Measured on ).+)$")
APART = "local_chat"
"""Its results are committed, since it needs a model server."""


def load(folder: Path) -> dict[str, Results]:
    folders = dict.fromkeys(TARGETS, folder) | {APART: ROOT / "benchmarks"}
    return {script: Results.load(place / f"{script}.json") for script, place in folders.items()}


def _rows(text: str) -> list[list[str]]:
    """The rows of the text's table, without its headings."""
    return [line[2:-2].split(" | ") for line in text.split("\n") if line.startswith("| ")][2:]


def _by_heading(text: str) -> dict[str, str]:
    return {section.split("\n")[0]: section for section in re.split(r"(?m)^(?=#{2,} )", text)}


def _targets(found: Mapping[str, Results], earlier: str) -> str:
    rows, before = [], {row[0]: row for row in _rows(earlier)}
    for script, targets in TARGETS.items():
        parts = found[script].parts.values()
        figures = {key: figure for part in parts for key, figure in part.figures.items()}
        for key, target in targets.items():
            row = target_row(target, figures.get(key))
            # An earlier verdict stands only against the same target.
            stands = not parts and before.get(target.what, [])[:2] == row[:2]
            rows.append(before[target.what] if stands else row)
    verdicts = Counter(row[-1].strip("*") for row in rows)
    summary = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    return f"Of {len(rows)} targets: {summary}.\n\n{grid(TARGET_HEADINGS, rows)}"


def _wins(parts: Mapping[str, Part], earlier: list[list[str]]) -> str:
    rows = [
        [table.title, peer, whom, "; ".join(columns)]
        for part in parts.values()
        for table in part.tables
        for (peer, whom), columns in peer_wins(table).items()
    ]
    rows += earlier
    headings = ("Table", "Peer", "Is ahead of", "In")
    return grid(headings, rows, figures=False) if rows else "No peer that was run is ahead."


def _settings(found: Mapping[str, Results], earlier: str) -> str:
    scripts: dict[str, list[str]] = {}
    for script, results in found.items():
        if results.setting and script != APART:
            scripts.setdefault(results.setting, []).append(f"`{script}.py`")
    usual = max(scripts, key=lambda setting: len(scripts[setting]), default="Nothing was run.")
    kept, rerun = [], {name for names in scripts.values() for name in names}
    for named, setting in _SETTING.findall(earlier):
        if not named:
            usual = setting
        elif left := [name for name in named.split(", ") if name not in rerun]:
            kept.append(f"{', '.join(left)}: {setting}")
    others = (f"{', '.join(names)}: {one}" for one, names in scripts.items() if one != usual)
    return "\n\n".join([usual, *kept, *others])


def _section(name: str, part: Part, page: Path) -> str:
    charts = []
    for number, table in enumerate(part.tables, 1):
        if any(measure.charted for measure in table.measures()):
            file = f"{page.stem}/{name.replace('.', '-')}-{number}.svg"
            draw(table, page.parent / file)
            charts.append(f"![Chart of the table below: {table.title}]({file})")
    return "\n\n".join([*charts, *blocks(part)])


def _standing(found: Mapping[str, Results], earlier: Mapping[str, str]) -> dict[str, str]:
    """The earlier page's sections whose scripts have no results, by heading."""
    standing = {}
    for heading, section in _by_heading(TEMPLATE.read_text("utf-8")).items():
        scripts = {place.split(".")[0] for place in PLACE.findall(section) if "." in place}
        lacking = {script for script in scripts if not found[script].parts}
        if lacking and heading in earlier:
            if lacking != scripts:
                raise NotRunError(f"To update {heading!r}, also run {', '.join(sorted(lacking))}.")
            standing[heading] = earlier[heading]
    return standing


def write(found: Mapping[str, Results], page: Path, earlier: str = "") -> None:
    """The charts go to a folder of the page's name, in place of those that it held.

    What a script with no results has on the `earlier` page stays, with its prose and charts.
    """
    before = _by_heading(earlier)
    standing = _standing(found, before)
    kept = "".join(standing.values())
    for chart in page.with_suffix("").glob("*.svg"):
        if f"/{chart.name})" not in kept:
            chart.unlink()
    wins = [row for row in _rows(before.get("## Where a peer wins", "")) if f"| {row[0]} |" in kept]
    parts = {
        f"{script}.{name}": part
        for script, results in found.items()
        for name, part in results.parts.items()
    }
    sets = ([f"`{one.file}`", one.source, one.licence] for one in SETS)
    texts = {
        "settings": _settings(found, before.get("# Benchmarks", "")),
        "targets": _targets(found, before.get("## Targets", "")),
        "wins": _wins(parts, wins),
        "data": grid(("File", "From", "Licence"), sets, figures=False),
        **{name: _section(name, part, page) for name, part in parts.items()},
    }
    absent = "**Not run:** its script left no result."
    text = PLACE.sub(lambda place: texts.get(place[1], absent), TEMPLATE.read_text("utf-8"))
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text("".join((_by_heading(text) | standing).values()), "utf-8")
