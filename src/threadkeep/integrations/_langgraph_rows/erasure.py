"""How erasure, export and pruning reach checkpoints, store items and cached results."""

from threadkeep._log.writer import Log
from threadkeep._plain import Json
from threadkeep.integrations._langgraph_rows.checkpoints import Rows
from threadkeep.integrations._langgraph_rows.items import HOLDER, remove_expired
from threadkeep.integrations._langgraph_rows.items import exported as export_user
from threadkeep.integrations._langgraph_rows.pruning import drop_older, needed_entries

__all__ = ["drop_older", "export_session", "export_user", "needed_entries", "remove_expired"]

exported_holders = (HOLDER,)


def export_session(log: Log) -> Json:
    return {"checkpoints": Rows(log).legible()}
