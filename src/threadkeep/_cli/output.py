"""Prints results, as text for people or as JSON. Nothing printed here is read as markup."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING

from threadkeep import Session, SessionInfo
from threadkeep._plain import printable
from threadkeep._server.http.encoding import dumps

if TYPE_CHECKING:
    from rich.console import Console

    from threadkeep._providers.parts import Usage


def console(*, quiet: bool = False) -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, quiet=quiet)


def one_line(text: str) -> str:
    """Escape an id or a name, so that it cannot pass for another line or column."""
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
def share_done(description: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share of the work that is done, from 0 to 1."""
    with progress(description, 100) as advance:
        shown = 0

        def show(share: float) -> None:
            nonlocal shown
            while shown < int(share * 100):
                shown += 1
                advance()

        yield show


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


def to_json(value: object, *, indent: int | None = 2, ascii: bool = False) -> str:
    """Encode a value as the server's routes do."""
    return printable(dumps(value, indent=indent, ascii=ascii))


def print_json(value: object, *, indent: int | None = 2) -> None:
    """Print JSON that is valid UTF-8, whatever the encoding of standard output."""
    ascii = (sys.stdout.encoding or "").lower() not in ("utf-8", "utf8")
    print(to_json(value, indent=indent, ascii=ascii), flush=True)


def print_result(value: object, lines: Iterable[str], as_json: bool) -> None:
    """Print the lines, or the value as JSON. A list goes under "items", as on the routes."""
    if as_json:
        print_json({"items": value} if isinstance(value, list) else value)
    else:
        print_lines(lines)


def listing_of(session: Session) -> dict[str, object]:
    """Give the facts that `threadkeep sessions --json` lists for a session."""
    info = session.info()
    return {field.name: getattr(info, field.name) for field in fields(SessionInfo)}
