"""The commands that read and write transcripts: demo, replay, import and export."""

from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum
from threadkeep._api.sessions.session import Session
from threadkeep._api.store import Store
from threadkeep._api.store import open
from threadkeep._cli.common import AsJson
from threadkeep._cli.common import DEFAULT_STORE
from threadkeep._cli.common import StoreUrl
from threadkeep._cli.common import UnusedStore
from threadkeep._cli.common import open_existing
from threadkeep._cli.common import print_json
from threadkeep._cli.options import At
from threadkeep._cli.options import Budget
from threadkeep._cli.options import FORMAT_NAMES
from threadkeep._cli.options import Model
from threadkeep._cli.options import OnlyApp
from threadkeep._cli.options import OnlyUser
from threadkeep._cli.options import Private
from threadkeep._cli.options import name_option
from threadkeep._cli.options import or_any
from threadkeep._cli.output import console
from threadkeep._cli.output import counted
from threadkeep._cli.output import one_line
from threadkeep._cli.output import progress
from threadkeep._cli.output import warn
from threadkeep._errors import InputError
from threadkeep._log.catalog import Whose
from threadkeep._log.delegations import is_private
from threadkeep._log.reader import session_name
from threadkeep._log.tool_runs import open_runs
from threadkeep._messages.convert import convert_tools
from threadkeep._plain import Json
from threadkeep._plain import printable
from threadkeep._providers.base import Format
from threadkeep._providers.registry import FORMATS
from threadkeep._providers.registry import FormatName
from threadkeep._providers.registry import format_named
from threadkeep._transcripts import importer
from threadkeep._transcripts.conversation import DETAILS
from threadkeep._transcripts.conversation import UNFINISHED
from threadkeep._transcripts.conversation import last_inputs
from threadkeep._transcripts.conversation import stored_turns
from threadkeep._transcripts.conversation import write_exported
from threadkeep._transcripts.parser import Conversation
from threadkeep._transcripts.parser import read_conversations
from typing import Annotated
from typing import cast
import json
import sys
import typer

commands = typer.Typer()

Files = Annotated[
    list[str], typer.Argument(metavar="FILE", help="JSON or JSONL, or - for standard input.")
]
_SESSIONS_NAMED = 10


class Counter(StrEnum):
    estimate = "estimate"
    chars = "chars"


@commands.command()
def demo(store: UnusedStore = None, as_json: AsJson = False) -> None:
    """Take a tour on a sample conversation. No API key is needed."""
    from threadkeep._cli.tour.scenes import run_demo

    facts = run_demo(console(quiet=as_json))
    if as_json:
        print_json(facts)


@commands.command()
def replay(
    files: Files,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help=f"{FORMAT_NAMES}, or all. May be repeated. By default the transcript's own.",
        ),
    ] = None,
    budget: Budget = None,
    model: Model = None,
    counter: Annotated[
        Counter, typer.Option(help="The built-in estimate, or characters/4.")
    ] = Counter.estimate,
    join: Annotated[
        bool, typer.Option("--join", help="Make one session, under the first system prompt.")
    ] = False,
    store: UnusedStore = None,
    as_json: AsJson = False,
) -> None:
    """Rebuild, check and price the request before every reply of a transcript.

    Exits with 1 if any request is invalid or does not fit.
    """
    from threadkeep._cli.replay.report import print_report
    from threadkeep._cli.replay.runner import Replay

    targets = [target for name in formats or () for target in _formats_named(name)]
    conversations = _read_all(files, None)
    targets = list(dict.fromkeys(targets)) or [conversations[0].format]
    job = Replay(conversations, join=join, budget=budget, model=model, counter=counter.value)
    with progress("Replaying", job.requests * len(targets)) as advance:
        report = job.run(targets, advance)
    if as_json:
        print_json(report)
    else:
        print_report(console(), report)
    if not report.ok:
        raise typer.Exit(1)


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


def _formats_named(name: str) -> list[Format]:
    return sorted(FORMATS, key=lambda f: f.name) if name == "all" else [format_named(name)]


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
