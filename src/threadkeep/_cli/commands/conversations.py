"""The commands behind a chat's sidebar and its edit button: `search`, `describe` and `rewind`."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import typer

from threadkeep import SessionMatch
from threadkeep._cli.loading import open_existing
from threadkeep._cli.options import (
    DEFAULT_STORE,
    AsJson,
    OnlyApp,
    OnlyUser,
    SessionId,
    StoreUrl,
    json_object,
    or_any,
)
from threadkeep._cli.output import listing_of, one_line, print_result, warn

commands = typer.Typer()

Archived = Annotated[
    bool | None, typer.Option("--archived/--no-archived", help="Only archived ones, or none.")
]
Subagents = Annotated[bool, typer.Option("--subagents", help="Subagents' sessions too.")]
Limit = Annotated[int, typer.Option(metavar="N", min=1, help="Sessions in a page.")]
Cursor = Annotated[str | None, typer.Option(help="Go on from the page before.")]


@commands.command()
def search(
    words: Annotated[
        list[str], typer.Argument(metavar="WORD", help="All must occur, in any case.")
    ],
    user: OnlyUser = None,
    app: OnlyApp = None,
    archived: Archived = None,
    subagents: Subagents = False,
    limit: Limit = 20,
    cursor: Cursor = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Find sessions by their messages and titles, the last written first. Private ones count."""
    with open_existing(store) as opened:
        page = opened.search(
            " ".join(words),
            user=or_any(user),
            app=or_any(app),
            archived=archived,
            subagents=subagents,
            limit=limit,
            cursor=cursor,
        )
    print_result({"items": page, "cursor": page.cursor}, _matches(page), as_json)
    if page.cursor and not as_json:
        warn(f"There may be more. Add --cursor {page.cursor}")


def _matches(page: Sequence[SessionMatch]) -> Iterator[str]:
    if not page:
        yield "No session has all of those words."
    for match in page:
        info = match.session
        facts = [info.id, info.user and f"user {info.user}", info.title]
        yield one_line(", ".join(filter(None, facts)))
        if match.seq is not None:
            yield f"  #{match.seq} {match.role}: {one_line(match.text)}"


@commands.command()
def describe(
    id: SessionId,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="Empty removes it.")] = None,
    metadata: Annotated[
        str | None, typer.Option(metavar="JSON", help="An object, in place of the last.")
    ] = None,
    archived: Annotated[
        bool | None, typer.Option("--archived/--no-archived", help="Archive it, or bring it back.")
    ] = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Set a session's title or metadata, or archive it. What you leave out stays."""
    with open_existing(store) as opened:
        session = opened.session(id, create=False)
        session.describe(
            title=... if title is None else title or None,
            metadata=... if metadata is None else json_object(metadata),
            archived=archived,
        )
        facts = listing_of(session)
    lines = [one_line(f"{name}: {facts[name]}") for name in ("title", "metadata", "archived")]
    print_result(facts, lines, as_json)


@commands.command()
def rewind(
    id: SessionId,
    seq: Annotated[int, typer.Argument(metavar="ENTRY", help="A message's number, from `show`.")],
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Withdraw a message and all after it, with what was learned from them. The log keeps them."""
    with open_existing(store) as opened:
        head = opened.session(id, create=False).rewind(seq)
    print_result({"head": head}, [f"Withdrew entry {seq} and every later message."], as_json)
