"""The list of commands. Each is imported when it is run, so that `--help` loads none."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

SECTIONS = {
    "Try it": [
        ("demo", "replay", "Take a tour. No API key is needed."),
        ("replay", "replay", "Check and price a transcript's requests."),
        ("chat", "chat", "Chat with a model in a session that resumes."),
        ("check-provider", "check_provider", "Try the requests on a real provider."),
    ],
    "Sessions": [
        ("sessions", "sessions", "List sessions."),
        ("show", "sessions", "Print a session."),
        ("context", "sessions", "Explain a session's next request."),
        ("usage", "usage", "Sum the store's spend, or list a session's model calls."),
        ("search", "conversations", "Find sessions by their text."),
        ("describe", "conversations", "Set a session's title or metadata, or archive it."),
        ("rewind", "conversations", "Withdraw a message and all after it."),
        ("fork", "sessions", "Start a session from another's history."),
        ("import", "transcripts", "Add transcripts."),
        ("export", "transcripts", "Print sessions as transcripts."),
        ("import-langgraph", "transcripts", "Copy LangGraph's threads in."),
        ("approvals", "approvals", "List or decide the calls that wait for a person."),
        ("memory", "memory", "See, correct and remove what is remembered."),
        ("handover", "handover", "Write, verify and resume packets of task state."),
    ],
    "Serve": [
        ("serve", "servers", "Serve the store over HTTP, and host an agent."),
        ("gateway", "gateway", "Keep sessions for any client, behind its base URL."),
        ("token", "tokens", "Issue and revoke the server's tokens."),
        ("ui", "servers", "Open the inspector."),
        ("mcp", "servers", "Serve an MCP client over stdio."),
        ("worker", "jobs", "Run background jobs."),
        ("jobs", "jobs", "List background jobs."),
    ],
    "Look after a store": [
        ("prune", "admin", "Expire idle sessions and remove old history."),
        ("retention", "admin", "Show or set the default rules for prune."),
        ("delete", "admin", "Delete a session."),
        ("erase", "admin", "Remove all of a user's data."),
        ("export-user", "admin", "Write all of a user's data."),
        ("export-tables", "admin", "Keep plain tables for SQL: SQLite, PostgreSQL or Parquet."),
        ("copy", "admin", "Copy the store, to any backend."),
        ("backup", "admin", "Back up a SQLite store."),
        ("check", "admin", "Look for damage."),
        ("stats", "admin", "Show sizes and the job queue."),
        ("migrate", "admin", "Create the file, schema or table."),
    ],
}
"""Each command's name, its module and its line in the list."""

_MODULES = {name: module for rows in SECTIONS.values() for name, module, _ in rows}


class _Commands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        # Without rich's markup, which is slow to load and would read an argument as styles.
        holder = typer.Typer(add_completion=False, rich_markup_mode=None)
        holder.add_typer(import_module(f"{__package__}.commands.{_MODULES[name]}").commands)
        return typer.main.get_group(holder).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


class CommandList(TyperGroup):
    """The top-level group, which lists the commands by section without importing them."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = _Commands()  # type: ignore[assignment]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _MODULES))
        for title, rows in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), line) for name, _, line in rows])
