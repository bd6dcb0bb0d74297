"""`/v1`: the Python API's methods as routes, under the same names and arguments."""

from threadkeep._server.v1 import approvals, context, handover, memory, messages, sessions, users

ROUTERS = tuple(
    module.router for module in (sessions, messages, context, approvals, handover, memory, users)
)
