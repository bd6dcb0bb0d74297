"""The commands that replay a conversation with no model: `demo` and `replay`."""

from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from threadkeep import InputError
from threadkeep._cli.files import recognised
from threadkeep._cli.options import FORMAT_NAMES, AsJson, Budget, Files, Model, UnusedStore
from threadkeep._cli.output import console, print_json, print_lines, progress
from threadkeep._providers.base import Format
from threadkeep._providers.registry import FORMATS, format_named

commands = typer.Typer()


class CounterChoice(StrEnum):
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
        CounterChoice,
        typer.Option(help="The built-in estimate, or characters/4, which is too low for Korean."),
    ] = CounterChoice.estimate,
    join: Annotated[
        bool, typer.Option("--join", help="Make one session, under the first system prompt.")
    ] = False,
    store: UnusedStore = None,
    as_json: AsJson = False,
) -> None:
    """Rebuild, check and price the request before every reply of a transcript.

    Exits with 1 if any request is invalid or does not fit. Converse needs a definition of each
    tool that was called, so in a transcript without tools, each new one changes its prefix.
    """
    from threadkeep._cli.replay.report import print_report
    from threadkeep._cli.replay.runner import Replay
    from threadkeep._transcripts.parser import conversations_in
    from threadkeep._transcripts.source import Source
    from threadkeep._transcripts.transcript import TranscriptFile

    targets = [target for name in formats or () for target in _formats_named(name)]
    sources = [Source(file) for file in files]
    conversations = []
    for source, conversation in conversations_in(sources):
        source.skip("branches that were left behind", len(conversation.branches))
        conversations += [conversation] if conversation.turns else []
    if not conversations:
        raise InputError("The files hold no messages, so there is no request to rebuild.")
    read = list(map(TranscriptFile.of, sources))
    targets = list(dict.fromkeys(targets)) or [conversations[0].format]
    job = Replay(conversations, join=join, budget=budget, model=model, counter=counter.value)
    with progress("Replaying", job.requests * len(targets)) as advance:
        report = job.run(targets, advance)
    if as_json:
        print_json({**asdict(report), "files": read})
    else:
        print_lines(recognised(read))
        print_report(console(), report)
    if not report.ok:
        raise typer.Exit(1)


def _formats_named(name: str) -> list[Format]:
    return sorted(FORMATS, key=lambda f: f.name) if name == "all" else [format_named(name)]
