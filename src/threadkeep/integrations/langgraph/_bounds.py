"""The user, the app and the privacy that a config names for its thread."""

from dataclasses import dataclass
from typing import Final, NamedTuple

from langchain_core.runnables import RunnableConfig

from threadkeep import InputError, Session, SessionInfo
from threadkeep.integrations._langgraph_rows.borrowed import Named, require_text
from threadkeep.integrations.langgraph._internals import configurable


class Bounds(NamedTuple):
    """What `Store.session` takes. A user or an app that is None is "has none", and `...` is any."""

    user: Named = ...
    app: Named = ...
    private: bool | None = None

    def completed_by(self, session: Session | SessionInfo) -> "Bounds":
        """These bounds, with the session's own in place of those that were left out."""
        return Bounds(
            session.user if self.user is ... else self.user,
            session.app if self.app is ... else self.app,
            session.private if self.private is None else self.private,
        )

    def admit(self, session: Session | SessionInfo) -> bool:
        return self.completed_by(session) == (session.user, session.app, session.private)


ANY: Final = Bounds()


@dataclass(frozen=True, slots=True)
class ConfigKeys:
    """The keys of `configurable` that hold a thread's bounds. One that is None is not read."""

    user: str | None = "user_id"
    app: str | None = "app_id"
    private: str | None = "private"

    def __post_init__(self) -> None:
        for name in ("user", "app", "private"):
            if (key := getattr(self, name)) is not None:
                require_text(key, f"{name}_key")

    def read(self, config: RunnableConfig | None) -> Bounds:
        given = configurable(config)

        def name(key: str | None) -> Named:
            if key is None or key not in given:
                return ...
            return None if given[key] is None else str(given[key])

        private = given.get(self.private) if self.private else None
        if not isinstance(private, bool | None):
            raise InputError(
                f"The config's {self.private!r} is {private!r:.40}. Give True or False, or pass "
                "another private_key if that key is the application's own."
            )
        return Bounds(name(self.user), name(self.app), private)
