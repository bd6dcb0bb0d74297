"""The command `usage`: a session's model calls, or sums over the whole store's."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer
from rich.cells import cell_len

from threadkeep import InputError, ModelCall, Spending, Usage, UsageRow
from threadkeep._cli.loading import open_existing
from threadkeep._cli.options import DEFAULT_STORE, AsJson, OnlyApp, OnlyUser, StoreUrl, or_any
from threadkeep._cli.output import cached_share, one_line, print_result
from threadkeep._models.completion import total_usage

commands = typer.Typer()

_FIGURES = ("Input", "Cache read", "Written", "Output", "Cached", "Cost")


@commands.command()
def usage(
    id: Annotated[
        str | None, typer.Argument(metavar="SESSION", help="List this session's calls instead.")
    ] = None,
    user: OnlyUser = None,
    app: OnlyApp = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="From this date or time, in UTC unless it says."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Up to, and not including, this one.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help="Of day, month, user, app, model, session, purpose, seq, miss and deleted.",
        ),
    ] = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Sum the store's model calls, by month unless --by says otherwise. Deleted sessions count.

    With a session, list its calls: tokens, cache hits, cost, and why the cache was missed.
    """
    if id is not None and (since or until or by):
        raise InputError(
            "--since, --until and --by are for the whole store. Leave the session out."
        )
    groups = [name.strip() for given in by or ["month"] for name in given.split(",")]
    with open_existing(store) as opened:
        if id is not None:
            spent = opened.session(id, user=or_any(user), app=or_any(app), create=False).usage()
            print_result(spent, _table(spent), as_json)
        else:
            rows = opened.usage(
                user=or_any(user), app=or_any(app), since=since, until=until, by=groups
            )
            print_result({"items": rows}, _report(rows, groups), as_json)


def _report(rows: Sequence[UsageRow], groups: Sequence[str]) -> Iterator[str]:
    if not rows:
        yield "No model calls."
        return

    def figures(of: Sequence[UsageRow]) -> tuple[str, ...]:
        calls, unknown = sum(row.calls for row in of), sum(row.unknown_calls for row in of)
        *counts, cost = _figures(
            total_usage(row.usage for row in of), sum(r.known_cost for r in of)
        )
        money = (cost + "+" * bool(unknown), f"${sum(row.savings for row in of):.4f}")
        lost = [f"${sum(row.miss_cost or 0 for row in of):.4f}"] * has_misses
        return f"{calls:,}", *counts, *(money if unknown < calls else "--"), *lost, f"{unknown:,}"

    def names(row: UsageRow) -> Iterator[str]:
        return (one_line(str(getattr(row, name) or "-")) for name in groups)

    has_misses = "miss" in groups
    titles = ("Calls", *_FIGURES, "Saved", *["Lost"] * has_misses, "Unpriced")
    table = [
        (*map(str.capitalize, groups), *titles),
        *((*names(row), *figures([row])) for row in rows),
        ("Total", *[""] * (len(groups) - 1), *figures(rows)),
    ]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    for line in table:
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = enumerate(zip(line, pads, strict=True))
        yield "  ".join(cell + pad if i < len(groups) else pad + cell for i, (cell, pad) in cells)
    if any(row.unknown_calls for row in rows):
        yield "A cost with + leaves out the unpriced calls, whose usage or price is not known."


def _table(spent: Spending) -> Iterator[str]:
    if not spent.calls:
        yield "No usage is stored. Append the provider's whole response: a bare message has none."
        return
    rows = [
        ("Entry", "Time (UTC)", *_FIGURES, "Model"),
        *map(_row, spent.calls),
        ("Total", "", *_figures(spent.usage, spent.cost), ""),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    reasons = [(), *(call.miss_reasons for call in spent.calls), ()]
    for (*cells, model), why in zip(rows, reasons, strict=True):
        yield "  ".join([*map(str.rjust, cells, widths), model]).rstrip()
        yield from (f"{'^':>{widths[0]}}  {reason}" for reason in why)
    if unknown := spent.unknown_calls:
        others = f" The others cost ${spent.known_cost:.4f}." if unknown < len(spent.calls) else ""
        yield f"The cost of {unknown:,} of {len(spent.calls):,} calls is unknown.{others}"


def _row(call: ModelCall) -> tuple[str, ...]:
    purpose = "" if call.purpose == "reply" else f" ({call.purpose})"
    return (
        str(call.seq or "-"),
        f"{call.at:%Y-%m-%d %H:%M:%S}",
        *_figures(call.usage, call.cost),
        one_line(f"{call.model or '-'}{purpose}"),
    )


def _figures(used: Usage, cost: float | None) -> tuple[str, ...]:
    counts = (used.input, used.cache_read, used.cache_write, used.output)
    return *(f"{n:,}" for n in counts), cached_share(used), "-" if cost is None else f"${cost:.4f}"
