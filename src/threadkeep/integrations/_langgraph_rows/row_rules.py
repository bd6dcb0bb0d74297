"""What export and pruning call for LangGraph's rows, through `adapter._row_rules`."""

from threadkeep.integrations._langgraph_rows.borrowed import Json
from threadkeep.integrations._langgraph_rows.checkpoints import CheckpointRows
from threadkeep.integrations._langgraph_rows.items import split_app, tree_of
from threadkeep.integrations._langgraph_rows.pruning import drop_older, needed_entries
from threadkeep.integrations.adapter import SessionRows, UserRow

__all__ = ["drop_older", "export_session", "export_user", "needed_entries"]


def export_session(stored: SessionRows) -> Json:
    return {"checkpoints": CheckpointRows(stored).legible()}


def export_user(items: list[UserRow], cached: list[UserRow]) -> Json:
    return {"graph_store": [*map(_legible, items)], "graph_cache": [*map(_legible, cached)]}


def _legible(row: UserRow) -> Json:
    app, namespace = split_app(row.namespace)
    found = {"namespace": list(namespace), "key": row.key, "value": tree_of(row)}
    found |= {} if app is None else {"app": app}
    return found | {"created": row.created, "updated": row.updated}
