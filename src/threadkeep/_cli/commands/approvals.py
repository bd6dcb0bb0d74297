"""`threadkeep approvals`."""

from typing import Annotated, Any

import typer

from threadkeep import InputError, Pending
from threadkeep._cli.loading import open_existing
from threadkeep._cli.options import (
    DEFAULT_STORE,
    AsJson,
    OnlyApp,
    OnlyUser,
    StoreUrl,
    json_object,
    or_any,
)
from threadkeep._cli.output import counted, one_line, print_result, to_json, warn

commands = typer.Typer()

_TIME = "%Y-%m-%d %H:%M %Z"


def _call_id(help: str) -> Any:
    return typer.Option(metavar="CALL", help=help)


@commands.command()
def approvals(
    id: Annotated[
        str | None, typer.Argument(metavar="SESSION", help="A decision needs it.")
    ] = None,
    user: OnlyUser = None,
    app: OnlyApp = None,
    resumable: Annotated[
        bool, typer.Option("--resumable", help="List the sessions that wait only for a resume.")
    ] = False,
    approve: Annotated[str | None, _call_id("Let this call run.")] = None,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="With --approve: replace its arguments.")
    ] = None,
    deny: Annotated[str | None, _call_id("Refuse this call.")] = None,
    reason: Annotated[str | None, typer.Option(help="With --deny: for the model.")] = None,
    settle: Annotated[str | None, _call_id("Decide a call whose outcome is unknown.")] = None,
    result: Annotated[str | None, typer.Option(help="With --settle: for the model.")] = None,
    error: Annotated[bool, typer.Option("--error", help="With --settle: it failed.")] = False,
    rerun: Annotated[bool, typer.Option("--rerun", help="With --settle: run it again.")] = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """List the tool calls that wait for a person, or decide on one."""
    decisions = {"approved": approve, "denied": deny, "settled": settle}
    given = {verb: call for verb, call in decisions.items() if call is not None}
    if len(given) > 1:
        raise InputError("Give only one of --approve, --deny and --settle.")
    if resumable and (given or id is not None):
        raise InputError("--resumable lists a whole store, a --user or an --app. Give no more.")
    if given and id is None:
        raise InputError("A decision needs the session: threadkeep approvals SESSION --approve …")
    for detail, flag, owner, needed in (
        (arguments, "--arguments", approve, "--approve"),
        (reason, "--reason", deny, "--deny"),
        (result, "--result", settle, "--settle"),
        (error or None, "--error", settle, "--settle"),
        (rerun or None, "--rerun", settle, "--settle"),
        (settle, "--settle", rerun or result, "--result or --rerun"),
    ):
        if detail is not None and owner is None:
            raise InputError(f"{flag} needs {needed}.")

    with open_existing(store) as opened:
        if resumable:
            found = opened.resumable(user=or_any(user), app=or_any(app))
            lines = [f"{info.updated:{_TIME}}  {info.id}" for info in found]
            print_result(found, lines or ["No session waits for a resume."], as_json)
            return
        if id is None:
            _list(opened.pending(user=or_any(user), app=or_any(app)), as_json)
            if not as_json and (idle := len(opened.resumable(user=or_any(user), app=or_any(app)))):
                warn(f"Not resumed yet: {counted(idle, 'session')}. See --resumable.")
            return
        session = opened.session(id, user=or_any(user), app=or_any(app), create=False)
        if approve is not None:
            session.approve(
                approve, arguments=None if arguments is None else json_object(arguments)
            )
        elif deny is not None:
            session.deny(deny, reason=reason)
        elif settle is not None:
            session.settle(settle, result=result, error=error, rerun=rerun)
        else:
            _list(session.pending(), as_json)
            return
    [(verb, call)] = given.items()
    told = f"Recorded: {call} {verb}. The agent acts on it when the session is resumed."
    print_result({"session": id, "id": call, "decision": verb}, [told], as_json)


def describe(pending: Pending) -> str:
    """Put a waiting call on one line, with all its arguments: they are what a person approves."""
    status, call = pending.status.replace("_", " "), to_json(pending.arguments, indent=None)
    when = f"{pending.since:{_TIME}}"
    return one_line(f"{pending.session}  {pending.id}  {status}  {when}  {pending.name} {call}")


def _list(waiting: list[Pending], as_json: bool) -> None:
    print_result(waiting, list(map(describe, waiting)) or ["Nothing waits."], as_json)
