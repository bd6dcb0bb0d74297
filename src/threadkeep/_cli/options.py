"""Options that several commands take."""

from typing import Annotated, Any

import typer

from threadkeep._cli.extras import installed_embedder, installed_model

FORMAT_NAMES = "anthropic, converse, openai-chat or openai-responses"


def model_option(help: str) -> Any:
    """For a model that the command will call."""
    return typer.Option(metavar="NAME", help=help, callback=installed_model)


StoreModel = Annotated[str | None, model_option("The model for summaries and memories.")]
Embedder = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The embedder for recall.", callback=installed_embedder),
]
At = Annotated[int | None, typer.Option(metavar="ENTRY", min=0, help="As of this entry.")]
Budget = Annotated[
    int | None, typer.Option(metavar="TOKENS", min=1, help="Most tokens in a request.")
]
Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="Picks the window, prices and cache rules.")
]
