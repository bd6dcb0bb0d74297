"""Runs that go round the wrapped runner, which may do anything but ask for or act on approvals."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

from agents import RunContextWrapper

from threadkeep import InputError
from threadkeep.integrations.adapter.messages import Opaque, to_record
from threadkeep.integrations.openai_agents._items import FORMAT
from threadkeep.integrations.openai_agents._runner import is_wrapped


class UnwrappedRuns:
    """Refuses such a run of one session at the first sign of an approval."""

    def __init__(self) -> None:
        self._replied: WeakSet[RunContextWrapper[Any]] = WeakSet()

    def note_reply(self, run: RunContextWrapper[Any]) -> None:
        if not is_wrapped():
            self._replied.add(run)

    def check_tool(self, context: RunContextWrapper[Any]) -> None:
        """A tool that starts with no reply just before it comes from a resumed state."""
        # A tool's context is a copy of its run's, with the same usage.
        if not (is_wrapped() or any(run.usage is context.usage for run in self._replied)):
            raise _refusal()

    def check_items(self, run: RunContextWrapper[Any] | None, items: Sequence[Any]) -> None:
        """The runner saves a call apart from its result only when it stops for an approval.

        Refusing then withholds the state, which without hooks would resume unseen.
        """
        if run is None or is_wrapped():
            return
        self._replied.discard(run)
        opened: set[str | None] = {None}
        closed: set[str | None] = {None}
        for place, item in enumerate(items):
            message = to_record(item, FORMAT, place=f"items[{place}]").message
            others = [part for part in message.parts if isinstance(part, Opaque)]
            opened.update((call.id for call in message.calls), (part.opens for part in others))
            closed.update((one.id for one in message.results), (part.closes for part in others))
        if opened != closed:
            raise _refusal()


def _refusal() -> InputError:
    return InputError(
        "This run asks for or resumes an approval, but did not go through agents.Runner's default "
        "runner as threadkeep wrapped it, so the tool could run twice. Use Runner, and set any "
        "default runner of your own before you make the ThreadkeepSession."
    )
