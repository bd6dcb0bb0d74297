"""A graph's store items and cached results as `UserRows`. This is part of the stored format."""

from collections.abc import Sequence
from typing import Any, Final
from urllib.parse import quote, unquote

from threadkeep.integrations._langgraph_rows.borrowed import damaged
from threadkeep.integrations._langgraph_rows.trees import is_tree
from threadkeep.integrations.adapter import UserRow

ItemPath = tuple[str, ...]

_APP: Final = ".app:"  # + an app's name: a first label that LangGraph would refuse for its period


def in_app(app: str | None, namespace: Sequence[str]) -> ItemPath:
    """The namespace as it is stored, which keeps each app's items apart."""
    lead = () if app is None else (_APP + quote(app, errors="surrogatepass"),)
    return (*lead, *namespace)


def split_app(stored: ItemPath) -> tuple[str | None, ItemPath]:
    """The app and the namespace that `in_app` was given."""
    if not (stored and stored[0].startswith(_APP)):
        return None, stored
    return unquote(stored[0].removeprefix(_APP), errors="surrogatepass"), stored[1:]


def tree_of(row: UserRow) -> Any:
    """The row's value, once it is known to be a well-formed tree."""
    if not is_tree(row.value, linked=False):
        raise damaged("An item of a graph's store or cache is malformed")
    return row.value
