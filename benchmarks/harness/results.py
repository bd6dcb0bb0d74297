"""What a script found, in the form in which it is kept between runs."""

from pathlib import Path
from typing import Literal

import msgspec

OURS = "threadkeep"
"""A row whose name starts so is ours, and any other is a peer's."""


class NotRunError(Exception):
    """Something that a measurement needs is not here. The message says what, for the page."""


class Measure(msgspec.Struct, frozen=True):
    """A column. Rows compete in it if `better` is set."""

    name: str
    better: Literal["lower", "higher"] | None = "lower"
    charted: bool = False


class Cell(msgspec.Struct, frozen=True):
    """A `value` that is text says why there is no figure."""

    row: str
    measure: Measure
    size: str
    value: int | float | str


class Table(msgspec.Struct):
    """Rows, columns and sizes stand in the order in which they were first put."""

    title: str
    cells: list[Cell] = []

    def put(self, row: str, measure: Measure, value: float | str, size: int | str = "") -> None:
        label = size if isinstance(size, str) else f"{size:,}"
        self.cells.append(Cell(row, measure, label, value))

    def rows(self) -> list[str]:
        return list(dict.fromkeys(cell.row for cell in self.cells))

    def measures(self) -> list[Measure]:
        return list(dict.fromkeys(cell.measure for cell in self.cells))

    def sizes(self, measure: Measure) -> list[str]:
        return list(dict.fromkeys(cell.size for cell in self.cells if cell.measure == measure))

    def column(self, measure: Measure, size: str) -> dict[str, float | str]:
        return {c.row: c.value for c in self.cells if (c.measure, c.size) == (measure, size)}

    def figures(self, measure: Measure, size: int | str = "") -> dict[str, float]:
        column = self.column(measure, size if isinstance(size, str) else f"{size:,}")
        return {row: value for row, value in column.items() if not isinstance(value, str)}


class Part(msgspec.Struct):
    """One measurement. `figures` are by the key of their target."""

    tables: list[Table] = []
    notes: list[str] = []
    figures: dict[str, int | float] = {}
    not_run: str = ""
    failed: bool = False


class Results(msgspec.Struct):
    """`setting` says when and on what the script ran."""

    setting: str = ""
    parts: dict[str, Part] = {}

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_suffix(".draft")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")
        draft.replace(file)

    @staticmethod
    def load(file: Path) -> "Results":
        return msgspec.json.decode(file.read_bytes(), type=Results) if file.exists() else Results()


def shown(value: float) -> str:
    """Counts in full, and the rest to about three figures."""
    if isinstance(value, int) or value >= 100 or not value:
        return f"{value:,.0f}"
    return f"{value:.{1 if value >= 10 else 2 if value >= 0.1 else 3}f}"
