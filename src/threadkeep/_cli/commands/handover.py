"""`threadkeep handover …`: write, show, compare, verify and resume packets."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from threadkeep import Condition, InputError, Packet, Permissions, open
from threadkeep._cli.files import require_writable, write_file
from threadkeep._cli.loading import connect_existing, is_missing_file, load_object, open_existing
from threadkeep._cli.options import (
    DEFAULT_STORE,
    AsJson,
    Overwrite,
    StoreUrl,
    UnusedStore,
    name_option,
    or_any,
)
from threadkeep._cli.output import listing_of, print_json, print_result
from threadkeep._context.task.outcomes import parsed
from threadkeep._handover.resume.successor import UNMET
from threadkeep._handover.schema.markdown import differences
from threadkeep._handover.schema.packet import read_packet, to_value
from threadkeep._parsing.files import STDIN, name_of, read_file
from threadkeep._parsing.json_text import only_value
from threadkeep._plain import printable

commands = typer.Typer()
handover = typer.Typer(help="Write, show, compare, verify and resume packets of task state.")
commands.add_typer(handover, name="handover", no_args_is_help=True)

File = Annotated[str, typer.Argument(metavar="PACKET", help="A packet's file, or - for stdin.")]
Root = Annotated[str, typer.Option(metavar="FOLDER", help="The folder that artifacts are in.")]
PermissionsFile = Annotated[
    str | None, typer.Option(metavar="FILE", help="JSON permissions, to narrow those in force.")
]
Functions = Annotated[
    str | None, typer.Option(metavar="MODULE:NAME", help="A dict of your functions, by name.")
]


@handover.command()
def write(
    session: Annotated[str, typer.Argument(help="The session to hand over.")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="By default stdout.")
    ] = None,
    force: Overwrite = False,
    budget: Annotated[
        int, typer.Option(metavar="TOKENS", min=1, help="Most tokens that it shows a model.")
    ] = 2_000,
    goal: Annotated[str | None, typer.Option(help="In place of the session's own.")] = None,
    next_task: Annotated[str | None, typer.Option(help="Steers what is kept.")] = None,
    artifact: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A file to hash. Repeatable.")
    ] = None,
    condition: Annotated[
        list[str] | None,
        typer.Option(metavar="CHECK[=JSON]", help='Such as env={"name":"CI"}. Repeatable.'),
    ] = None,
    root: Root = ".",
    permissions: PermissionsFile = None,
    reducers: Functions = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A model to propose more items.")
    ] = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Write a session's packet as JSON."""
    file = None if output == STDIN else output
    with open_existing(backend := connect_existing(store)) as opened:
        if file is not None:
            require_writable(file, backend, force=force)
        packet = opened.session(session, create=False).handover(
            budget=budget,
            goal=goal,
            permissions=_permissions(permissions),
            next_task=next_task,
            artifacts=artifact or [],
            conditions=[_condition(text) for text in condition or []],
            root=root,
            reducers=_functions(reducers),
            model=model,
        )
        if file is None:
            print_json(to_value(packet))
            return
        write_file(file, packet.to_json() + "\n", backend, force=force)
    told = f"Wrote {output}: {packet.tokens:,} of {budget:,} tokens."
    print_result({"path": output, "tokens": packet.tokens, "budget": budget}, [told], as_json)


@handover.command()
def show(file: File, store: UnusedStore = None, as_json: AsJson = False) -> None:
    """Print a packet as Markdown."""
    packet = _load(file)
    if as_json:
        print_json(to_value(packet))
    else:
        print(printable(packet.to_markdown()), end="")


@handover.command()
def compare(old: File, new: File, store: UnusedStore = None, as_json: AsJson = False) -> None:
    """Show what one packet adds to another, and what it lacks."""
    found = differences(_load(old), _load(new))
    if as_json:
        print_json(found)
        return
    for name, change in found.items():
        print(name)
        for sign, lines in (("-", change["removed"]), ("+", change["added"])):
            for line in lines:
                print(printable(f"  {sign} {line}".replace("\n", f"\n  {sign}   ")))
    if not found:
        print("The packets say the same.")


@handover.command()
def verify(
    file: File,
    reducers: Functions = None,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Check a packet against its source. Exits with 1 if it differs, or the source is not there."""
    packet = _load(file)
    with open_existing(store) as opened:
        report = opened.verify(packet, reducers=_functions(reducers))
    verdict = "Verified" if report.ok else "Not verified"
    lines = [
        *(f"Wrong: {line}" for line in report.problems),
        *(f"Unchecked: {line}" for line in report.unchecked),
        f"{verdict}: {report.checked:,} parts checked, {len(report.problems):,} wrong.",
    ]
    print_result({"ok": report.ok, **asdict(report)}, lines, as_json)
    if not report.ok:
        raise typer.Exit(1)


@handover.command()
def resume(
    file: File,
    session: Annotated[str, typer.Argument(help="The new session's id.")],
    user: Annotated[str | None, name_option("--user", "For a packet that names no user.")] = None,
    app: Annotated[str | None, name_option("--app", "For a packet that names no app.")] = None,
    root: Root = ".",
    permissions: PermissionsFile = None,
    checkers: Functions = None,
    force: Annotated[
        bool, typer.Option("--force", help="Go on though a condition or artifact fails.")
    ] = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Start a session from a packet."""
    packet = _load(file)
    options: dict[str, Any] = {"user": or_any(user), "app": or_any(app), "root": root}
    options |= {"permissions": _permissions(permissions)}
    options |= {"checkers": _functions(checkers), "force": force}
    if is_missing_file(store):
        # Opening a store makes its file, which a refused packet must not leave behind.
        with open(":memory:") as trial:
            trial.resume(packet, session, **options)
    with open(store) as opened:
        successor = opened.resume(packet, session, **options)
        unmet = [note.text for note in successor.notes() if note.kind == UNMET]
        made = listing_of(successor)
    lines = [
        f"Started {session} from {packet.source.session}.",
        *(f"Unmet: {line}" for line in unmet),
        *(f"Open call: {call.name} ({call.status.replace('_', ' ')})" for call in packet.pending),
    ]
    print_result({**made, "unmet": unmet}, lines, as_json)


@handover.command()
def schema(store: UnusedStore = None, as_json: AsJson = False) -> None:
    """Print the packet's JSON Schema."""
    print_json(Packet.json_schema())


def _load(file: str) -> Packet:
    return read_packet(read_file(file), name_of(file))


def _permissions(file: str | None) -> Permissions | None:
    if file is None:
        return None
    node = only_value(read_file(file), name_of(file))
    try:
        return Permissions.from_dict(node.value)
    except InputError as error:
        raise InputError(f"{node.where()}: {error}") from None


def _functions(target: str | None) -> Any:
    return None if target is None else load_object(target)


def _condition(text: str) -> Condition:
    check, _, given = text.partition("=")
    arguments = parsed(given or "{}")
    if not check.strip() or not isinstance(arguments, dict):
        raise InputError(
            f"--condition is {text!r:.80}. Give a checker's name and a JSON object, "
            """as in 'exists={"path": "data.csv"}'."""
        )
    return Condition(check.strip(), arguments)
