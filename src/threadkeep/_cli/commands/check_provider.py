"""`threadkeep check-provider`."""

import sys
from typing import Annotated

import typer

from threadkeep import InputError, Model, ThreadkeepError, open
from threadkeep._cli.checks.provider import PROBES, NotOfferedError
from threadkeep._cli.options import AsJson, UnusedStore, json_object
from threadkeep._cli.output import one_line, print_json

commands = typer.Typer()

_HOPELESS = "reply"  # if this fails, the key or the name is wrong


@commands.command("check-provider")
def check_provider(
    name: Annotated[str, typer.Argument(metavar="MODEL", help="Such as anthropic:claude-opus-5.")],
    only: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help=f"Any of: {', '.join(PROBES)}.")
    ] = None,
    options: Annotated[
        str, typer.Option(metavar="JSON", help="Keywords of threadkeep.Model, such as thinking.")
    ] = "{}",
    yes: Annotated[bool, typer.Option("--yes", help="Agree to the cost unasked.")] = False,
    store: UnusedStore = None,
    as_json: AsJson = False,
) -> None:
    """Try threadkeep's requests on a real provider, with your key and at your cost.

    It sends only made-up conversations, and does not open your store.
    """
    given = json_object(options)
    if "name" in given:
        raise InputError("--options cannot hold the model's name.")
    model = Model(name, **given)
    if unknown := set(only or ()) - PROBES.keys():
        raise InputError(f"There is no check {min(unknown)!r:.40}. Use {', '.join(PROBES)}.")
    if not yes:
        warning = f"This makes about 25 small calls to {one_line(name)}, which you pay for."
        if not sys.stdin.isatty():
            raise InputError(f"{warning} Add --yes to agree.")
        typer.confirm(f"{warning} Go on?", abort=True, err=True)

    outcomes = []
    with open(":memory:") as scratch:
        for check in dict.fromkeys(only or PROBES):
            try:
                status, detail = "passed", PROBES[check](model, scratch.session(check))
            except NotOfferedError as error:
                status, detail = "skipped", str(error)
            except ThreadkeepError as error:
                status, detail = "failed", str(error)
            outcomes.append({"check": check, "status": status, "detail": detail})
            if not as_json:
                print(one_line(f"{status:<8} {check:<11} {detail}"), flush=True)
            if (check, status) == (_HOPELESS, "failed"):
                break
    if as_json:
        print_json({"items": outcomes})
    if any(outcome["status"] == "failed" for outcome in outcomes):
        raise typer.Exit(1)
