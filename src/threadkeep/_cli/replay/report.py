"""Prints what a replay found: the verdicts, a table of costs, and a chart of tokens by request."""

import math
from collections.abc import Collection, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from threadkeep._cli.output import counted, one_line
from threadkeep._cli.replay.costs import CACHE_READ, CACHE_WRITE, Figures
from threadkeep._cli.replay.runner import FormatResult, ReplayReport

_PROBLEMS_SHOWN = 5
_COUNTERS = {"estimate": "estimated tokens", "chars": "tokens (characters/4)"}


def print_report(out: Console, report: ReplayReport) -> None:
    joined = " joined" * (report.sessions < report.conversations)
    out.print(
        f"{counted(report.conversations, 'conversation')}{joined}, "
        f"{counted(report.messages, 'message')}, "
        f"budget {report.budget:,} {_COUNTERS[report.counter]}"
    )
    for outcome in report.formats:
        _print_verdict(out, outcome, report.requests)
    out.print()
    out.print(_comparison(report))
    out.print(
        f"\nCost: input tokens a call, cached ones at {CACHE_READ} and the rest at {CACHE_WRITE}.\n"
        "Values kept: identifiers that the next tool call used, still in the request.",
        style="dim",
    )
    _print_dollars(out, report)
    if report.everything_cached.peak_tokens <= report.budget:
        out.print("The whole history fits the budget. A lower --budget shows how it is reduced.")
    first = report.formats[0]
    if first.tokens_by_request:
        out.print(f"\nTokens by request ({first.format})")
        sizes, moves = first.tokens_by_request, first.prefix_changed_at
        out.print(chart(sizes, moves, report.budget, out.width, plain=out.options.ascii_only))


def share(kept: float | None) -> str:
    # Rounded down, so that 100% means all.
    return "-" if kept is None else f"{math.floor(kept * 1000 + 1e-9) / 10:g}%"


def _print_verdict(out: Console, outcome: FormatResult, requests: int) -> None:
    out.print(
        f"{outcome.format}: {outcome.valid:,} of {counted(requests, 'request')} valid, "
        f"{outcome.fit:,} fit",
        style="red" if outcome.problems else "green",
    )
    for problem in outcome.problems[:_PROBLEMS_SHOWN]:
        out.print(f"  {one_line(problem)}")
    if (more := len(outcome.problems) - _PROBLEMS_SHOWN) > 0:
        out.print(f"  and {more:,} more, which --json lists")


def _print_dollars(out: Console, report: ReplayReport) -> None:
    recorded = report.recorded
    if recorded.input_price is None:
        out.print("For dollars, name a model that has a price with --model.", style="dim")
    else:
        model = one_line(recorded.model or "")
        out.print(f"Dollars: all these requests' input, at the price of {model}.", style="dim")
    if recorded.unknown_calls < recorded.calls:
        priced = counted(recorded.calls - recorded.unknown_calls, "call")
        others = f", and {recorded.unknown_calls:,} more have no price" * bool(
            recorded.unknown_calls
        )
        out.print(f"By the files' own usage, {priced} cost ${recorded.known_cost:,.4f}{others}.")


def _comparison(report: ReplayReport) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Policy")
    price = report.recorded.input_price

    def cells(figures: Figures) -> list[str]:
        numbers = (figures.cost, figures.mean_tokens, figures.peak_tokens, figures.prefix_changes)
        dollars = [] if price is None else [f"{figures.cost * report.requests * price:,.4f}"]
        return [*(f"{number:,.0f}" for number in numbers), share(figures.values_kept), *dollars]

    headings = ["Cost", "Mean\ntokens", "Peak\ntokens", "Prefix\nchanges", "Values\nkept"]
    headings += ["Dollars"] * (price is not None)
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True)
    for outcome in report.formats:
        # The mean of only those requests that could be built would flatter us.
        whole = len(outcome.tokens_by_request) == report.requests
        row = cells(outcome.figures) if whole else ["-"] * len(headings)
        table.add_row(f"threadkeep, {outcome.format}", *row, style="bold")
    table.add_row("trim each turn", *cells(report.trim_each_turn))
    table.add_row("send everything, cached", *cells(report.everything_cached))
    table.add_row("send everything, uncached", *cells(report.everything_uncached))
    return table


_HEIGHT = 8
_BLOCKS, _PLAIN = " ▁▂▃▄▅▆▇█░│└─^", "    #####:|+-^"


def chart(
    sizes: Sequence[int], moves: Collection[int], budget: int, width: int, *, plain: bool = False
) -> Text:
    """A bar for each request. `moves` are the positions of prefix changes.

    Requests that must share a column are drawn as their mean, shaded up to their peak.
    `plain` keeps to ASCII.
    """
    *levels, shade, side, corner, line, mark = list(_PLAIN if plain else _BLOCKS)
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
    axis = "".join((line if moved.isdisjoint(span) else mark) * stretch for span in spans)
    drawn.append(f"{0:>{margin}} {corner}{axis}\n", "dim")
    legend = f"requests 1 to {len(sizes):,}" + f"; {mark} the prefix changed" * bool(moved)
    if len(sizes) > columns:
        legend += f"; {levels[-1]} mean, {shade} peak"
    drawn.append(" " * (margin + 2) + legend, "dim")
    return drawn
