"""The commands that move conversations in and out: `import`, `export` and `import-langgraph`."""

import json
import sys
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any, cast

import typer

from threadkeep._api.sessions.session import Session
from threadkeep._api.store import Store, open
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
)
from threadkeep._cli.output import counted, one_line, print_json, progress, warn
from threadkeep._errors import InputError
from threadkeep._log.catalog import Whose, require_id
from threadkeep._log.delegations import is_private
from threadkeep._log.reader import session_name
from threadkeep._log.tool_runs import open_runs
from threadkeep._messages.convert import convert_tools
from threadkeep._plain import Json, printable
from threadkeep._providers.base import Format
from threadkeep._providers.registry import FormatName, format_named
from threadkeep._transcripts import importer
from threadkeep._transcripts.conversation import (
    DETAILS,
    UNFINISHED,
    last_inputs,
    stored_turns,
    write_exported,
)
from threadkeep._transcripts.parser import Conversation, read_conversations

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
    """Add transcripts to the store. What it already holds is not added again."""
    conversations = _read_all(files, None if format is None else format_named(format))
    if session is not None and len({conversation.id for conversation in conversations}) > 1:
        raise InputError(
            f"--session names one conversation, and there are {len(conversations):,}. "
            "Leave it out, or import them one by one."
        )
    for conversation in conversations:
        conversation.id = conversation.id if session is None else session
        conversation.user = conversation.user if user is None else user
        conversation.app = conversation.app if app is None else app
        conversation.private |= private
        if conversation.is_group and conversation.user is None:
            warn(
                f"{session_name(conversation.id)} has messages of several users, and so no owner: "
                "recall and erasure by user will miss it. Give it one with --user."
            )
    batches = importer.prepare(conversations)
    results = []
    with open(store) as opened, progress("Importing", len(batches)) as advance:
        for batch in batches:
            importer.check_against(opened, batch)
        for batch in batches:
            results.append(importer.write(opened, batch))
            advance()
    added = sum(result.added for result in results)
    if as_json:
        print_json({"added": added, "items": results})
        return
    if len(results) <= _SESSIONS_NAMED:
        for result in results:
            print(f"{one_line(result.id)}: {result.added:,} of {result.messages:,} added")
    held = sum(result.messages for result in results) - added
    already = f" The store already held {held:,}." * bool(held)
    print(
        f"Added {counted(added, 'message')} from {counted(len(results), 'conversation')}.{already}"
    )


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
    target = None if format is None else format_named(format)
    if at is not None and len(ids or ()) != 1:
        raise InputError("--at is an entry of one session. Name exactly one.")
    with open_existing(store) as opened:
        whose = Whose(or_any(user), or_any(app))
        names = ids or list(_every_id(opened, whose))
        sessions = [
            opened.session(name, user=whose.user, app=whose.app, create=False) for name in names
        ]
        exported = (_exported(session, target, at) for session in sessions)
        for line in [to_line({"items": list(exported)})] if as_json else map(to_line, exported):
            # A transcript is UTF-8 whatever the terminal's encoding.
            sys.stdout.buffer.write(line.encode() + b"\n")
        sys.stdout.buffer.flush()


def to_line(value: Json) -> str:
    """Unlike other output it keeps a message's NaN, so that an import restores the message."""
    return printable(json.dumps(value, ensure_ascii=False, default=datetime.isoformat))


def _read_all(files: list[str], format: Format | None) -> list[Conversation]:
    return [found for file in files for found in read_conversations(file, format)]


def _every_id(store: Store, whose: Whose) -> Iterator[str]:
    page = store.sessions(user=whose.user, app=whose.app)
    yield from (info.id for info in page)
    while page.cursor:
        page = store.sessions(user=whose.user, app=whose.app, cursor=page.cursor)
        yield from (info.id for info in page)


def _exported(session: Session, target: Format | None, at: int | None) -> Json:
    at = session.head if at is None else at
    name, inputs = session_name(session.id), last_inputs(session, at)
    tools = inputs.get("tools")
    if target:
        messages = session.messages(cast(FormatName, target.name), at=at)
        for loss in messages.lost:
            warn(f"{name}, {loss}")
        written = [write_exported(message) for message in messages]
        tools = tools and convert_tools(tools, target)
    else:
        turns = session._log.read(stored_turns, at)
        written = [write_exported(turn.record.value, turn) for turn in turns]
    others = {
        "pins": session.pins(at=at),
        "notes": session.notes(at=at),
        "state": session.state.snapshot(at=at),
        "the system= prompt": inputs.get("system"),
    }
    if left := [what for what, held in others.items() if held]:
        warn(f"{name}: a transcript has no place for {', '.join(left)}")
    details = [detail for _, detail in written]
    optional = {
        "user": session.user,
        "app": session.app,
        # A subagent's session too, since an import gives it no parent.
        "private": session._log.read(is_private),
        UNFINISHED: bool(session._log.read(open_runs, at)),
        "tools": tools,
    }
    return {
        "id": session.id,
        **{key: value for key, value in optional.items() if value},
        "messages": [message for message, _ in written],
        **({DETAILS: details} if any(details) else {}),
    }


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
