"""Options that several commands take."""

from typing import Annotated

import typer

FORMAT_NAMES = "anthropic, converse, openai-chat or openai-responses"

SessionId = Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")]
StoreModel = Annotated[
    str | None, typer.Option(metavar="NAME", help="The model for summaries and memories.")
]
Embedder = Annotated[str | None, typer.Option(metavar="NAME", help="The embedder for recall.")]
Overwrite = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]
At = Annotated[int | None, typer.Option(metavar="ENTRY", min=0, help="As of this entry.")]
Budget = Annotated[
    int | None, typer.Option(metavar="TOKENS", min=1, help="Most tokens in a request.")
]
Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="Picks the window, prices and cache rules.")
]
