"""Commands that move data in from a framework."""

from typing import Annotated, Any

import typer

from threadkeep._api.store import open
from threadkeep._cli.common import (
    DEFAULT_STORE,
    AsJson,
    StoreUrl,
    load_object,
    print_json,
)
from threadkeep._cli.terminal import one_line

commands = typer.Typer()


@commands.command("import-langgraph")
def import_langgraph(
    source: Annotated[
        str, typer.Argument(help="SqliteSaver's file, or PostgresSaver's postgresql://… URL.")
    ],
    thread: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this thread. May be repeated.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:TYPE", help="A type that the state holds. May be repeated."),
    ] = None,
    user: Annotated[
        str | None, typer.Option(help="The user of threads whose metadata names none.")
    ] = None,
    user_key: Annotated[str, typer.Option(help="The config key that names the user.")] = "user_id",
    messages_key: Annotated[
        str, typer.Option(help="The channel that holds the conversation.")
    ] = "messages",
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Copy LangGraph's threads in, with their history. The source is only read."""
    from threadkeep.integrations.langgraph._moving import move_threads

    kinds: list[Any] = [load_object(name) for name in allow or ()]
    results = []
    with open(store, background=False) as opened:
        for moved in move_threads(
            source,
            opened,
            only=thread or (),
            allow=kinds,
            user=user,
            user_key=user_key,
            messages_key=messages_key,
        ):
            results.append(moved)
            if not as_json:
                outcome = moved.error or f"{moved.checkpoints:,} checkpoints copied"
                print(one_line(f"{moved.thread}: {outcome}"))
    failed = sum(moved.error is not None for moved in results)
    if as_json:
        print_json({"items": results})
    else:
        print(f"Threads imported: {len(results) - failed:,}. Failed: {failed:,}.")
    if failed:
        raise typer.Exit(1)
