"""The commands that look after a store: from `prune` and `erase` to `check` and `migrate`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from threadkeep import InputError, Problem
from threadkeep._admin import integrity
from threadkeep._cli.files import write_file
from threadkeep._cli.loading import connect_existing, open_existing
from threadkeep._cli.options import (
    DEFAULT_STORE,
    AsJson,
    OnlyUser,
    Overwrite,
    StoreUrl,
    name_option,
    or_any,
    read_duration,
)
from threadkeep._cli.output import print_json, print_result, to_json
from threadkeep._storage.urls import connect

commands = typer.Typer()

DryRun = Annotated[bool, typer.Option("--dry-run", help="Report, and delete nothing.")]
User = Annotated[str, name_option("--user", "The user, in every app.")]
Idle = Annotated[
    str | None,
    typer.Option(metavar="AGE", help="Delete sessions not written for this long, such as 30d."),
]
OlderThan = Annotated[str | None, typer.Option(metavar="AGE", help="Remove older entries.")]
Keep = Annotated[
    int | None, typer.Option(metavar="ENTRIES", min=1, help="Remove all but the newest entries.")
]
Force = Annotated[bool, typer.Option("--force", help="Also what the next request would read.")]

_MOST_NAMED = 20


@commands.command()
def prune(
    idle: Idle = None,
    older_than: OlderThan = None,
    keep: Keep = None,
    force: Force = False,
    user: OnlyUser = None,
    dry_run: DryRun = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Expire idle sessions and remove old history. With no rule, the store's default applies."""
    unused, age = _duration(idle, "--idle"), _duration(older_than, "--older-than")
    with open_existing(store) as opened:
        report = opened.prune(
            idle=unused, older_than=age, keep=keep, force=force, user=or_any(user), dry_run=dry_run
        )
    lines = [
        _named("Sessions expired", report.expired),
        _named("Sessions shortened", report.shortened),
        f"Entries removed from those: {report.entries:,}",
        _staying(report.memories),
        _named("Held back by a request, lease or tool call", report.held) if report.held else "",
        *(f"Skipped. {_described(problem)}" for problem in report.skipped),
    ]
    _show(report, lines, as_json, dry_run)
    if report.skipped:
        raise typer.Exit(1)


@commands.command()
def retention(
    idle: Idle = None,
    older_than: OlderThan = None,
    keep: Keep = None,
    force: Force = False,
    clear: Annotated[bool, typer.Option("--clear", help="Remove the default.")] = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Show the store's default rules for prune, or replace them."""
    unused, age = _duration(idle, "--idle"), _duration(older_than, "--older-than")
    given = force or (unused, age, keep) != (None, None, None)
    if clear and given:
        raise InputError("Give --clear or rules, and not both.")
    with open_existing(store, set_up=clear or given) as opened:
        if clear or given:
            opened.set_retention(idle=unused, older_than=age, keep=keep, force=force)
        rules = opened.retention()
    lines = [
        f"{_label(name)}: {rule}"
        for name, rule in asdict(rules).items()
        if rule not in (None, False)
    ]
    _show(rules, lines or ["The store has no default: everything is kept."], as_json)


@commands.command()
def delete(
    id: Annotated[str, typer.Argument(metavar="SESSION")],
    forks: Annotated[bool, typer.Option("--forks", help="Delete its forks too.")] = False,
    dry_run: DryRun = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Delete a session. Its forks stay whole, unless they are included."""
    with open_existing(store) as opened:
        report = opened.delete(id, forks=forks, dry_run=dry_run)
    left = _named("Forks that still hold its history", report.forks) if report.forks else ""
    lines = [_named("Sessions deleted", report.deleted), left, _staying(report.memories)]
    _show(report, lines, as_json, dry_run)


@commands.command()
def erase(
    user: User, dry_run: DryRun = False, store: StoreUrl = DEFAULT_STORE, as_json: AsJson = False
) -> None:
    """Remove all of a user's data: sessions, forks, memories, indexes and jobs."""
    with open_existing(store) as opened:
        report = opened.erase(user=user, dry_run=dry_run)
    lines = [_named("Sessions erased", report.sessions), f"Jobs erased: {report.jobs}"]
    _show(report, lines, as_json, dry_run)


@commands.command("export-user")
def export_user(
    user: User,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A new file to write.")
    ] = None,
    force: Overwrite = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Write all of a user's data as JSON."""
    with open_existing(backend := connect_existing(store)) as opened:
        data = opened.export(user=user)
        if output is None:
            print_json(data)
            return
        write_file(output, to_json(data) + "\n", backend, force=force)
    count = len(data["sessions"])
    _show({"path": output, "sessions": count}, [f"Sessions written to {output}: {count}"], as_json)


@commands.command("export-tables")
def export_tables(
    to: Annotated[
        str,
        typer.Argument(
            metavar="DEST",
            help="A .sqlite file, postgresql://…?schema=NAME, or a folder for Parquet.",
        ),
    ],
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Write sessions, messages, tool calls, model calls and memories as plain tables.

    A later run writes only what changed, and removes what was deleted or erased. Exits with 1 if
    it had to leave out something damaged.
    """
    with open_existing(store) as opened:
        report = opened.export_tables(to)
    lines = [
        f"{table}: {added:,} added, {report.removed[table]:,} removed"
        for table, added in report.added.items()
    ]
    _show(report, [*lines, *map(_described, report.skipped)], as_json)
    if report.skipped:
        raise typer.Exit(1)


@commands.command()
def copy(
    to: Annotated[str, typer.Argument(metavar="URL", help="An empty store, on any backend.")],
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Copy the whole store, and verify the copy. If it is interrupted, run it again."""
    with open_existing(store) as opened:
        report = opened.copy(to)
    _show(report, ["Copied and verified.", *_figures(asdict(report))], as_json)


@commands.command()
def backup(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A new file.")],
    force: Overwrite = False,
    store: StoreUrl = DEFAULT_STORE,
    as_json: AsJson = False,
) -> None:
    """Back up a SQLite store, even while it is in use."""
    with open_existing(store) as opened:
        written = opened.backup(path, force=force)
    _show({"path": written}, [f"Backed up to {written}"], as_json)


@commands.command()
def check(store: StoreUrl = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """Verify checksums and references. Exits with 1 if anything is damaged."""
    try:
        with open_existing(store) as opened:
            report = opened.check()
    except integrity.UNREADABLE as error:
        report = integrity.unreadable(error)
    lines = [*map(_described, report.problems), f"Sessions checked: {report.sessions:,}"]
    lines.append("No damage found." if report.ok else "Restore a backup, or delete what is named.")
    _show({"ok": report.ok, **asdict(report)}, lines, as_json)
    if not report.ok:
        raise typer.Exit(1)


@commands.command()
def stats(store: StoreUrl = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """Show the store's sizes and the state of its job queue."""
    with open_existing(store) as opened:
        figures = opened.stats()
    _show(figures, _figures(asdict(figures)), as_json)


@commands.command()
def migrate(store: StoreUrl = DEFAULT_STORE, as_json: AsJson = False) -> None:
    """Create what a store lacks: its file, PostgreSQL schema, or DynamoDB table and bucket."""
    connect(store, create=True).close()
    _show({"ready": True}, ["The store is ready."], as_json)


def _duration(text: str | None, flag: str) -> timedelta | None:
    return None if text is None else read_duration(text, flag)


def _show(report: object, lines: Iterable[str], as_json: bool, dry_run: bool = False) -> None:
    caveat = "A dry run: nothing was changed. The real one would report:" * dry_run
    print_result(report, filter(None, [caveat, *lines]), as_json)


def _named(what: str, ids: Sequence[str]) -> str:
    names = ", ".join(f"{id:.80}" for id in ids[:_MOST_NAMED]) + ", …" * (len(ids) > _MOST_NAMED)
    return f"{what}: {len(ids):,}" + (f" ({names})" if ids else "")


def _staying(memories: int) -> str:
    return f"Memories learned from what went, which stay without their quotes: {memories:,}"


def _label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _figures(figures: dict[str, int]) -> list[str]:
    return [f"{_label(name)}: {figure:,}" for name, figure in figures.items()]


def _described(problem: Problem) -> str:
    place = [f"Session {problem.session:.80}"] if problem.session else []
    place += [f"entry {problem.seq}"] if problem.seq else []
    return f"{', '.join(place)}: {problem.text}" if place else problem.text
