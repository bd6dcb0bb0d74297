"""Fills the prose of page.md with the results that were kept, and draws the charts beside it."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from harness import ROOT
from harness.charts import draw
from harness.data import SETS
from harness.markdown import TARGET_HEADINGS, blocks, grid, peer_wins, target_row
from harness.results import Part, Results
from harness.targets import TARGETS

TEMPLATE = Path(__file__).with_name("page.md")
PLACE = re.compile(r"\{\{ ([\w.]+) \}\}")
APART = "local_chat"
"""Its results are committed, since it needs a model server."""


def load(folder: Path) -> dict[str, Results]:
    folders = dict.fromkeys(TARGETS, folder) | {APART: ROOT / "benchmarks"}
    return {script: Results.load(place / f"{script}.json") for script, place in folders.items()}


def _targets(found: Mapping[str, Results]) -> str:
    rows = []
    for script, targets in TARGETS.items():
        parts = found[script].parts.values()
        figures = {key: figure for part in parts for key, figure in part.figures.items()}
        rows += [target_row(target, figures.get(key)) for key, target in targets.items()]
    verdicts = Counter(row[-1].strip("*") for row in rows)
    summary = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    return f"Of {len(rows)} targets: {summary}.\n\n{grid(TARGET_HEADINGS, rows)}"


def _wins(parts: Mapping[str, Part]) -> str:
    rows = [
        [table.title, peer, whom, "; ".join(columns)]
        for part in parts.values()
        for table in part.tables
        for (peer, whom), columns in peer_wins(table).items()
    ]
    headings = ("Table", "Peer", "Is ahead of", "In")
    return grid(headings, rows, figures=False) if rows else "No peer that was run is ahead."


def _settings(found: Mapping[str, Results]) -> str:
    scripts: dict[str, list[str]] = {}
    for script, results in found.items():
        if results.setting and script != APART:
            scripts.setdefault(results.setting, []).append(f"`{script}.py`")
    usual = max(scripts, key=lambda setting: len(scripts[setting]), default="Nothing was run.")
    others = (f"{', '.join(names)}: {one}" for one, names in scripts.items() if one != usual)
    return "\n\n".join([usual, *others])


def _section(name: str, part: Part, page: Path) -> str:
    charts = []
    for number, table in enumerate(part.tables, 1):
        if any(measure.charted for measure in table.measures()):
            file = f"{page.stem}/{name.replace('.', '-')}-{number}.svg"
            draw(table, page.parent / file)
            charts.append(f"![Chart of the table below: {table.title}]({file})")
    return "\n\n".join([*charts, *blocks(part)])


def write(found: Mapping[str, Results], page: Path) -> None:
    """The charts go to a folder of the page's name, in place of those that it held."""
    for chart in page.with_suffix("").glob("*.svg"):
        chart.unlink()
    parts = {
        f"{script}.{name}": part
        for script, results in found.items()
        for name, part in results.parts.items()
    }
    sets = ([f"`{one.file}`", one.source, one.licence] for one in SETS)
    texts = {
        "settings": _settings(found),
        "targets": _targets(found),
        "wins": _wins(parts),
        "data": grid(("File", "From", "Licence"), sets, figures=False),
        **{name: _section(name, part, page) for name, part in parts.items()},
    }
    absent = "**Not run:** its script left no result."
    text = PLACE.sub(lambda place: texts.get(place[1], absent), TEMPLATE.read_text("utf-8"))
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(text, "utf-8")
