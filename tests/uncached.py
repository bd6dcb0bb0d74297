"""Opens a session as a new process would, to compare it with one that the store has cached."""

from copy import copy

from threadkeep._api.session_cache import SessionCache


def uncached(store, id):
    resources = copy(store._resources)
    resources.sessions = SessionCache()
    return type(store)(resources).session(id)
