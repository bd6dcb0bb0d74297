"""The commands that move conversations in and out: `import`, `export` and `import-langgraph`."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from threadkeep import InputError, Session, Store, open, read_transcripts
from threadkeep._cli.files import recognised
from threadkeep._cli.loading import load_object, open_existing
from threadkeep._cli.options import (
    DEFAULT_STORE,
    FORMAT_NAMES,
    AsJson,
    At,
    Files,
    OnlyApp,
    OnlyUser,
    Private,
    StoreUrl,
    name_option,
    or_any,
    to_format,
)
from threadkeep._cli.output import (
    counted,
    one_line,
    print_json,
    print_lines,
    progress,
    share_done,
    warn,
)
from threadkeep._log.catalog import require_id
from threadkeep._plain import Json, printable
from threadkeep._providers.registry import FormatName
from threadkeep._transcripts.readers import mem0

commands = typer.Typer()

_SESSIONS_NAMED = 10


@commands.command("import")
def import_(
    files: Files,
    user: Annotated[
        str | None, name_option("--user", "The owner, in place of any in the file.")
    ] = None,
    app: Annotated[
        str | None, name_option("--app", "The app, in place of any in the file.")
    ] = None,
    private: Private = False,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="The id, in place of the file's.")
    ] = None,
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{FORMAT_NAMES}. By default detected.")
    ] = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Add transcripts, or a vendor's export, to the store. What it holds is not added again."""
    with share_done("Reading") as show:
        transcripts = read_transcripts(
            *files,
            format=to_format(format),
            session=session,
            user=user,
            app=app,
            private=private,
            progress=show,
        )
    for transcript in transcripts:
        if transcript.is_group and transcript.user is None:
            warn(
                f"Session {transcript.id[:80]!r} has messages of several users, and so no owner: "
                "recall and erasure by user will miss it. Give it one with --user."
            )
    # The last step is the index.
    with open(store) as opened, progress("Importing", len(transcripts) + 1) as advance:
        results = opened.import_transcripts(transcripts, progress=advance)
    added = sum(result.added for result in results)
    if as_json:
        print_json({"added": added, "items": results, "files": transcripts.files})
        return
    print_lines(recognised(transcripts.files))
    chats = [result for result in results if result.messages]
    if any(transcript.kind == mem0.NAME for transcript in transcripts):
        print(f"New memories: {sum(result.memories for result in results):,}.")
        if not chats:
            return
    if len(chats) <= _SESSIONS_NAMED:
        for result in chats:
            print(f"{one_line(result.id)}: {result.added:,} of {result.messages:,} added")
    held = sum(result.messages for result in results) - added
    already = f" The store already held {held:,}." * bool(held)
    conversations = [one for one in transcripts if one.kind != mem0.NAME]
    print(
        f"Added {counted(added, 'message')} from {counted(len(conversations), 'conversation')}."
        f"{already}"
    )
    if any(result.added and result.user is None for result in results):
        print("Sessions with no user are left out of recall. An import takes one with --user.")


@commands.command()
def export(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="SESSION", help="By default every session.")
    ] = None,
    user: OnlyUser = None,
    app: OnlyApp = None,
    format: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"{FORMAT_NAMES}. By default as stored.")
    ] = None,
    at: At = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object, not lines.")] = False,
) -> None:
    """Print sessions' messages, one conversation a line, as import reads them.

    For everything that is stored about a user, use export-user.
    """
    target = to_format(format)
    if at is not None and len(ids or ()) != 1:
        raise InputError("--at is an entry of one session. Name exactly one.")
    with open_existing(store) as opened:
        whose: dict[str, Any] = {"user": or_any(user), "app": or_any(app)}
        names = ids or list(_every_id(opened, whose))
        sessions = [opened.session(name, **whose, create=False) for name in names]
        exported = (_exported(session, target, at) for session in sessions)
        for line in [{"items": list(exported)}] if as_json else exported:
            # Unlike other output it keeps NaN, so that an import restores the message.
            text = printable(json.dumps(line, ensure_ascii=False))
            # A transcript is UTF-8 whatever the terminal's encoding.
            sys.stdout.buffer.write(text.encode() + b"\n")
        sys.stdout.buffer.flush()


def _every_id(store: Store, whose: dict[str, Any]) -> Iterator[str]:
    page = store.sessions(**whose, subagents=True)
    yield from (info.id for info in page)
    while page.cursor:
        page = store.sessions(**whose, subagents=True, cursor=page.cursor)
        yield from (info.id for info in page)


def _exported(session: Session, format: FormatName | None, at: int | None) -> Json:
    exported = session.export(format, at=at)
    for loss in exported.lost:
        warn(loss)
    return exported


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
    from threadkeep.integrations.langgraph._checkpointer.migration import move_threads, open_source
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
