"""Results as Markdown, for the terminal and the page alike."""

from collections.abc import Iterable, Iterator, Sequence

from harness.results import OURS, Measure, Part, Table, shown
from harness.targets import Target

TARGET_HEADINGS = ("Measure", "Target", "Measured", "")


def grid(headings: Sequence[str], rows: Iterable[Sequence[str]], figures: bool = True) -> str:
    rule = ["---", *["--:" if figures else "---"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows))


def _as_read(figure: float) -> float:
    return float(shown(figure).replace(",", ""))


def beats(measure: Measure, one: float, other: float) -> bool:
    """Figures that read the same are a tie."""
    if measure.better is None or _as_read(one) == _as_read(other):
        return False
    return (one < other) == (measure.better == "lower")


def peer_wins(table: Table) -> dict[tuple[str, str], list[str]]:
    """The columns in which a peer is ahead, by the peer and the rows of ours that it beats."""
    ours = [row for row in table.rows() if row.startswith(OURS)]
    wins: dict[tuple[str, str], list[str]] = {}
    for peer in (row for row in table.rows() if row not in ours):
        for measure in table.measures():
            sizes: dict[str, list[str]] = {}
            for size in table.sizes(measure):
                figures = table.figures(measure, size)
                rivals = [row for row in ours if row in figures and peer in figures]
                if beaten := [row for row in rivals if beats(measure, figures[peer], figures[row])]:
                    sizes.setdefault(OURS if beaten == ours else "; ".join(beaten), []).append(size)
            for whom, at in sizes.items():
                where = "" if at == table.sizes(measure) else f" ({' / '.join(at)})"
                wins.setdefault((peer, whom), []).append(measure.name + where)
    return wins


def _figure(table: Table, row: str, measure: Measure, size: str) -> str:
    value = table.column(measure, size).get(row)
    if value is None or isinstance(value, str):
        return "–" if value is None else "not run"
    others = table.figures(measure, size).values()
    is_best = any(beats(measure, value, other) for other in others) and not any(
        beats(measure, other, value) for other in others
    )
    return f"**{shown(value)}**" if is_best else shown(value)


def _table(table: Table) -> Iterator[str]:
    sizes = {measure: table.sizes(measure) for measure in table.measures()}
    headings = [f"{m.name}<br>{' / '.join(at)}" if any(at) else m.name for m, at in sizes.items()]
    rows = (
        [row, *(" / ".join(_figure(table, row, m, size) for size in at) for m, at in sizes.items())]
        for row in table.rows()
    )
    yield grid([table.title, *headings], rows)
    reasons = dict.fromkeys(cell.value for cell in table.cells if isinstance(cell.value, str))
    if reasons:
        yield f"Not run: {' '.join(reasons)}"


def blocks(part: Part) -> Iterator[str]:
    for table in part.tables:
        yield from _table(table)
    yield from part.notes
    if part.not_run:
        yield f"**{'Failed' if part.failed else 'Not run'}:** {part.not_run}"


def target_row(target: Target, figure: float | None) -> list[str]:
    goal = f"{target.sign} {round(target.limit, 3):,g}{target.unit}"
    if figure is None:
        return [target.what, goal, "", "**not run**"]
    met, text = target.is_met(figure), shown(figure)
    if target.is_met(_as_read(figure)) != met:
        text = f"{figure:,.4f}"  # rounding would contradict the verdict
    return [target.what, goal, text + target.unit, "met" if met else "**missed**"]
