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
from threadkeep._cli.options import name_option
from threadkeep._cli.output import counted, one_line, warn
from threadkeep._log.catalog import require_id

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
        str | None,
        typer.Option(
            help="The user of threads that name none. With --thread, it picks among several."
        ),
    ] = None,
    app: Annotated[str | None, name_option("--app", "The app of threads that name none.")] = None,
    user_key: Annotated[str, typer.Option(help="The config key that names the user.")] = "user_id",
    messages_key: Annotated[
        str, typer.Option(help="The channel that holds the conversation.")
    ] = "messages",
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Copy LangGraph's threads in, with their history. The source is only read."""
    from threadkeep.integrations.langgraph._checkpointer.migration import move_threads
    from threadkeep.integrations.langgraph._checkpointer.migration_sources import open_source
    from threadkeep.integrations.langgraph._values import Values

    kinds: list[Any] = [load_object(name) for name in allow or ()]
    values, results = Values(kinds), []
    if user is not None:
        require_id(user, "--user")
    # The store comes last, so that a mistake leaves no new file.
    with open_source(source, values.allowed) as old, open(store, background=False) as opened:
        for moved in move_threads(
            old,
            opened,
            values,
            only=thread or (),
            user=user,
            app=app,
            user_key=user_key,
            messages_key=messages_key,
        ):
            results.append(moved)
            if not as_json:
                copied = moved.checkpoints and f"{counted(moved.checkpoints, 'checkpoint')} copied"
                print(one_line(f"{moved.thread}: {moved.error or copied or 'already there'}"))
    imported = [moved for moved in results if moved.checkpoints]
    failed = sum(moved.error is not None for moved in results)
    if as_json:
        print_json({"items": results})
    else:
        there = len(results) - len(imported) - failed
        print(f"Threads imported: {len(imported):,}. Already there: {there:,}. Failed: {failed:,}.")
    if ownerless := [moved.thread for moved in imported if moved.user is None]:
        warn(
            f"Warning: {counted(len(ownerless), 'thread')} came in with no user, such as "
            f"{ownerless[0]}, so erasing a user and recall will not reach them. If they have "
            "users, remove them with `threadkeep delete` and import again with --user or with a "
            f"--user-key other than {user_key}."
        )
    if failed:
        raise typer.Exit(1)
