"""A session beside a thread, for a subagent's messages or others that are not the thread's own."""

from contextlib import suppress

from threadkeep._api.sessions.session import Session
from threadkeep._errors import NotFoundError
from threadkeep.integrations.adapter import link_subagent


def adopt(parent: Session, child: Session) -> None:
    """Link the two, as a subagent's session is, and give the child the parent's pins."""
    link_subagent(parent, child)
    wanted = [pin.text for pin in parent.pins()]
    held = {pin.text: pin.seq for pin in child.pins()}
    for text in held.keys() - set(wanted):
        with suppress(NotFoundError):
            child.withdraw(held[text])
    for text in wanted:
        if text not in held:
            child.pin(text)
