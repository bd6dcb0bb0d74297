"""Output for people. Nothing that is printed here is read as markup."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from threadkeep._plain import printable

if TYPE_CHECKING:
    from rich.console import Console

    from threadkeep._providers.parts import Usage


class PrintableLog(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def guard_logs() -> None:
    """A warning may quote a session's id or a provider's error."""
    if logging.lastResort:
        logging.lastResort.setFormatter(PrintableLog())


def console(*, quiet: bool = False) -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, quiet=quiet)


def one_line(text: str) -> str:
    """For an id or a name, which must not pass for another line or column."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(one_line(line))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def cached_share(usage: "Usage") -> str:
    # Some servers report the cached tokens beside the prompt's, not as a part of them.
    cached = usage.cache_read + usage.cache_write
    prompt = usage.input + cached if cached > usage.input else usage.input
    return f"{usage.cache_read / (prompt or 1):.0%}"


def warn(text: str) -> None:
    print(one_line(text), file=sys.stderr)


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each step. The bar is on stderr, and only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda: bar.advance(task)
