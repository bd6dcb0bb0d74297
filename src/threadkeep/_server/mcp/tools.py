"""The MCP tools. Their user and app are fixed here, where no argument can reach them."""

import os
import secrets
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

from msgspec.structs import asdict, replace

from threadkeep import InputError, NotFoundError, Packet, Session, Store
from threadkeep._agent.tools import builtin
from threadkeep._handover.schema.notes import shown_text
from threadkeep._log.pins import Posted
from threadkeep._plain import require_count
from threadkeep._server import visibility

NoteKind = Literal["goal", builtin.NoteKind]

READING = ("search_memory", "search_history", "list_sessions", "read_notes", "handover")
REMEMBERING = ("remember", "forget_memory")
WRITING = (*REMEMBERING, "take_note", "resume")
_MOST_SESSIONS = 100


class Tools:
    """Each method in READING and WRITING is a tool, and its docstring is written for the model."""

    def __init__(
        self,
        store: Store,
        user: str,
        scopes: Iterable[str] = (),
        *,
        app: str | None = None,
        tool_output: bool = False,
    ) -> None:
        self._store = store
        self._user = user
        self._app = app
        memory = store.memory(user, app=app)
        self._make_tools = partial(
            memory.tools, scopes=tuple(scopes), tool_output=tool_output, outside=True
        )
        self._make_tools()  # so that a bad scope is refused at the start

    def search_memory(self, query: str, limit: int = 8) -> str:
        """Search what is remembered about the user, and all their earlier conversations.

        Args:
            query: The words to look for, in the language that they were likely said in.
            limit: The most results to give.
        """
        return self._tool("search_memory")(query, limit)

    def remember(self, text: str, topic: str = "") -> str:
        """Keep a fact about the user for later conversations.

        Args:
            text: One statement that stands alone, in the user's language.
            topic: The one question that it answers, such as "home city". It replaces your earlier
                answer.
        """
        return self._tool("remember")(text, topic=topic)

    def forget_memory(self, id: str, quote: str = "", session: str | None = None) -> str:
        """Stop using one memory. Do so only when the user asks, or it is no longer true.

        Args:
            id: The memory's id, as search_memory gives it.
            quote: The user's exact words that ask to forget it and name its subject. With them it
                is erased for good; without them it is set aside, and can be restored.
            session: The session that holds those words. They count only if one does.
        """
        return self._tool("forget_memory", session)(id, quote)

    def list_sessions(self, limit: int = 20) -> str:
        """List the user's sessions, the last written first. A session is a conversation or a task.

        Args:
            limit: The most sessions to give.
        """
        most = min(require_count(limit, "limit", least=1), _MOST_SESSIONS)
        fetch = partial(self._store.sessions, user=self._user, app=self._app)
        lines = [
            f"{one.id} ({one.head} entries, last written {one.updated:%Y-%m-%d %H:%M} UTC)"
            for one in visibility.page_of(fetch, lambda info: self._find(info.id), most)
        ]
        return "\n".join(lines) or "There are no sessions."

    def search_history(self, session: str, query: str, limit: int = 8) -> str:
        """Search the messages of one session.

        Args:
            session: The session's id, as list_sessions gives it.
            query: The words or codes to look for.
            limit: The most results to give.
        """
        return self._tool("search_history", session)(query, limit)

    def take_note(
        self,
        kind: NoteKind,
        text: str,
        session: str | None = None,
        reason: str | None = None,
        sources: list[str] | None = None,
        irreversible: bool = False,
    ) -> str:
        """Keep a note for whoever continues this task.

        Args:
            kind: "step" is work that is done. "verbatim" is text whose exact wording matters.
            text: One statement that can be understood alone.
            session: The task's session. Leave it out for a task's first note, which starts one.
            reason: Why it was decided, or the evidence against a hypothesis.
            sources: Paths such as src/app.py:10-20, or URLs.
            irreversible: True for a decision that cannot be taken back.
        """
        found = self._start() if session is None else self._session(session)
        try:
            # In the assistant's name whatever it says, so that it can never become a pin.
            found.note(
                kind,
                text,
                by="assistant",
                reason=reason if reason and reason.strip() else None,
                sources=sources or (),
                irreversible=irreversible,
            )
        except InputError:
            if session is None:
                self._store.delete(found.id)
            raise
        return f"Noted in session {found.id}"

    def read_notes(self, session: str) -> str:
        """Read a session's notes and pinned rules.

        Args:
            session: The session's id.
        """
        found = self._session(session)
        posted = [Posted(one, True) for one in found.pins()]
        posted += [Posted(one, False) for one in found.notes()]
        posted.sort(key=lambda one: one.note.seq)
        return "\n".join(map(shown_text, posted)) or "There are no notes."

    def handover(self, session: str, budget: int = 2_000, next_task: str | None = None) -> str:
        """Write the state of a session's task as a JSON packet, to be resumed elsewhere.

        Args:
            session: The session's id.
            budget: The most tokens that the packet may show its reader.
            next_task: What comes next, which steers what is kept.
        """
        packet = self._session(session).handover(budget=budget, next_task=next_task)
        # A session's state is never shown to a model.
        return replace(packet, state={}, packed_state={}).to_json(indent=None)

    def resume(
        self,
        session: str | None = None,
        packet: str | None = None,
        budget: int = 2_000,
        force: bool = False,
    ) -> str:
        """Continue a task in a new session, and read where it stands. Give session or packet.

        Args:
            session: The id of the session that has the task so far.
            packet: The JSON text that handover gave, for a task from another store.
            budget: With session, the most tokens to carry over.
            force: Go on although the packet's files or conditions cannot be confirmed.
        """
        if session is not None and packet is None:
            received = self._session(session).handover(budget=budget)
        elif packet is not None and session is None:
            received = _as_the_models_word(Packet.from_json(packet))
        else:
            raise InputError("Give either session or packet.")
        if received.private:
            raise InputError("The packet is a private session's. Use `threadkeep handover resume`.")
        successor = self._store.resume(
            received,
            _new_id(),
            user=self._user,
            app=self._app,
            # A packet must not be a way to look at this machine's files or environment.
            root=os.devnull,
            checkers=dict.fromkeys(("exists", "env"), lambda **_: "it is not checked over MCP"),
            force=force,
        )
        return f"Resumed in session {successor.id}\n{self.read_notes(successor.id)}"

    def _tool(self, name: str, session: str | None = None) -> Callable[..., str]:
        id = None if session is None else self._session(session).id
        return next(tool for tool in self._make_tools(id) if tool.__name__ == name)

    def _session(self, id: str) -> Session:
        """Open a session. One that the tools may not reach counts as missing."""
        if (session := self._find(id)) is None:
            raise NotFoundError(f"There is no session {id!r:.80}. list_sessions gives them.")
        return session

    def _find(self, id: str) -> Session | None:
        def reaches(one: Session) -> bool:
            return (one.user, one.app) == (self._user, self._app) and visibility.is_ordinary(one)

        return visibility.find(self._store, id, reaches)

    def _start(self) -> Session:
        return self._store.session(_new_id(), user=self._user, app=self._app)


def _new_id() -> str:
    """Name a new session. A caller who could choose the id could probe for others' sessions."""
    return secrets.token_hex(16)


def _as_the_models_word(packet: Packet) -> Packet:
    """Strip a packet that the model may have written: it sets no pin or state, quotes no user."""

    def lowered(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(lowered, value))
        return value if getattr(value, "by", "tool") == "tool" else replace(value, by="assistant")

    fields = {name: lowered(value) for name, value in asdict(packet).items()}
    return replace(packet, **fields | {"state": {}, "packed_state": {}})
