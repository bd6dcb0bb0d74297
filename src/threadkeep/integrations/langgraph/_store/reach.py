"""Whose items and cached results a run may reach."""

from contextlib import suppress

from langchain_core.runnables import RunnableConfig

from threadkeep import InputError, Store
from threadkeep.integrations.adapter import current_caller
from threadkeep.integrations.langgraph._bounds import Bounds, ConfigKeys
from threadkeep.integrations.langgraph._checkpointer.catalog import find_session
from threadkeep.integrations.langgraph._checkpointer.saver import ThreadkeepSaver
from threadkeep.integrations.langgraph._internals import configurable


def reach_of(
    store: Store, keys: ConfigKeys, config: RunnableConfig, saver: object
) -> Bounds | None:
    """Return the config's bounds, completed by its thread's, which a resumed run leaves out.

    The user stays `...` if neither has one. None means that the thread has been deleted.
    """
    asked, id, session = keys.read(config), configurable(config).get("thread_id"), None
    if isinstance(saver, ThreadkeepSaver):
        if (session := saver._threads.live_session(str(id))) is None:
            return None
    elif id is not None:  # the middleware may have started a session
        with suppress(InputError):
            session = find_session(store, str(id))
    if session is None and (caller := current_caller()):
        session = caller.find_session()
    if session is None:
        return asked
    user, app, private = asked.completed_by(session)
    return Bounds(asked.user if user is None else user, app, private or session.private)
