"""A terminal chart of tokens by request."""

from collections.abc import Collection, Sequence

from rich.text import Text

_HEIGHT = 8
_BLOCKS, _PLAIN = " ▁▂▃▄▅▆▇█░│└─^", "    #####:|+-^"


def chart(
    sizes: Sequence[int], moves: Collection[int], budget: int, width: int, *, plain: bool = False
) -> Text:
    """A bar for each request. `moves` are the positions of prefix changes.

    Requests that must share a column are drawn as their mean, shaded up to their peak.
    `plain` keeps to ASCII.
    """
    *levels, shade, side, corner, floor, mark = list(_PLAIN if plain else _BLOCKS)
    # Requests far under the budget would be drawn as a flat line.
    top = max(budget, *sizes) if 2 * max(sizes) >= budget else max(2, *sizes)
    margin = len(f"{top:,}") + 1
    room = max(width - margin - 2, 10)
    columns = min(len(sizes), room)
    stretch = min(room // columns, 3)
    spans = [
        range(i * len(sizes) // columns, (i + 1) * len(sizes) // columns) for i in range(columns)
    ]
    groups = [sizes[span.start : span.stop] for span in spans]

    drawn = Text()
    for row in reversed(range(_HEIGHT)):
        label = {_HEIGHT - 1: f"{top:,}", _HEIGHT // 2 - 1: f"{top // 2:,}"}.get(row, "")
        drawn.append(f"{label:>{margin}} {side}", "dim")
        cells = ""
        for group in groups:
            eighths = round((sum(group) / len(group) / top * _HEIGHT - row) * 8)
            cell = levels[min(max(eighths, 1 if row == 0 else 0), 8)]
            peaks_here = max(group) / top * _HEIGHT - row >= 0.5
            cells += (shade if cell == " " and peaks_here else cell) * stretch
        drawn.append(cells.rstrip() + "\n", "cyan")
    moved = set(moves)
    axis = "".join((floor if moved.isdisjoint(span) else mark) * stretch for span in spans)
    drawn.append(f"{0:>{margin}} {corner}{axis}\n", "dim")
    legend = f"requests 1 to {len(sizes):,}" + f"; {mark} the prefix changed" * bool(moved)
    if len(sizes) > columns:
        legend += f"; {levels[-1]} mean, {shade} peak"
    drawn.append(" " * (margin + 2) + legend, "dim")
    return drawn
