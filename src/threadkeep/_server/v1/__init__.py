"""`/v1`: the Python API's methods as routes, under the same names and arguments."""

from threadkeep._server.v1 import (
    approvals,
    context,
    handover,
    imports,
    memory,
    messages,
    sessions,
    users,
)

# Routes are tried in order, so the busiest come first.
ROUTERS = tuple(
    module.router
    for module in (messages, context, sessions, approvals, handover, memory, users, imports)
)
