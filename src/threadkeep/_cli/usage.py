"""`threadkeep usage`."""

from collections.abc import Iterator
from threadkeep._api.sessions.spending import ModelCall
from threadkeep._api.sessions.spending import Spending
from threadkeep._cli.common import AsJson
from threadkeep._cli.common import DEFAULT_STORE
from threadkeep._cli.common import StoreUrl
from threadkeep._cli.common import open_existing
from threadkeep._cli.common import print_result
from threadkeep._cli.options import SessionId
from threadkeep._cli.output import cached_share
from threadkeep._cli.output import one_line
from threadkeep._providers.parts import Usage
import typer

commands = typer.Typer()

_FIGURES = ("Input", "Cache read", "Written", "Output", "Cached", "Cost")


@commands.command()
def usage(id: SessionId, store: StoreUrl = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """List a session's model calls: tokens, cache hits, cost, and why the cache was missed."""
    with open_existing(store) as opened:
        spent = opened.session(id, create=False).usage()
    print_result(spent, _table(spent), as_json)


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
