"""Private copies of a thread's messages. Nodes change messages in place, so none is shared."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from operator import attrgetter
from sys import getsizeof
from typing import Any

from threadkeep.integrations._langgraph_rows.borrowed import Json, Role
from threadkeep.integrations._langgraph_rows.trees import ATOMS
from threadkeep.integrations.adapter import building
from threadkeep.integrations.langgraph._messages import taken_apart
from threadkeep.integrations.langgraph._values import Values

_MESSAGE_BYTES = 5000  # beside its texts, with the copies that runs were lent
_EMPTY: dict[type, Any] = {dict: {}, list: []}
_COMPARED = attrgetter("__dict__", "__pydantic_extra__")


class MessageCopy:
    """One version of one message: LangChain's, or a dict in a provider's format.

    It keeps the message's state, and builds nothing more until that is asked for.
    """

    __slots__ = ("_build", "_compared", "_message", "digest", "kind", "slot", "state")

    def __init__(self, kind: type, state: Json, build: Callable[[Json], Any]) -> None:
        self.kind, self.state = kind, state
        self.slot: MessageSlot | None = None  # the entries that hold it
        self.digest: bytes | None = None  # the row that holds it, for one that had no entry
        self._build = build
        self._message: Any = None
        self._compared: tuple[Json, Any] | None = None

    @property
    def message(self) -> Any:
        """The message, to be read and not changed."""
        if self._message is None:
            self._message = self._build(self.state)
        return self._message

    def compared(self) -> tuple[Json, Any]:
        """The fields and the extra fields that an equal message has."""
        if self._compared is None and self.kind is dict:
            self._compared = self.state, None
        elif self._compared is None:
            message = self._build(self.state)
            fields = {name: _shared(value) for name, value in vars(message).items()}
            self._compared = fields, _shared(message.__pydantic_extra__)
        return self._compared

    def matches(self, message: Any) -> bool:
        if type(message) is not self.kind:
            return False
        theirs = (message, None) if self.kind is dict else _COMPARED(message)
        try:
            return theirs == self.compared()
        except ValueError:  # it holds an array, which has no single truth value
            return False

    def copy(self) -> Any:
        state = self.state
        if self.kind is dict or not ATOMS.issuperset(map(type, state.values())):
            state = _copy(state)
        return self._build(state)


@dataclass(eq=False, slots=True)
class MessageSlot:
    """One place in the session's history: one entry, or the entries of one reply."""

    seqs: tuple[int, ...]  # the entries that hold its content
    origins: tuple[int, ...]  # the MESSAGE entries that those are, or replace
    items: list[MessageCopy]
    role: Role
    is_foreign: bool = False
    by_framework: bool = False

    def fits(self, items: Sequence[Any], at: int) -> bool:
        return self.items == items[at : at + len(self.items)]


class MessageCopies:
    """Finds the private copy that equals a message."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._builders = {kind: shape.build for kind, shape in values.message_shapes.items()}
        self._by_key: dict[object, list[MessageCopy]] = {}
        self._unweighed: list[MessageCopy] = []
        self.count = self._bytes = 0

    def weigh(self) -> int:
        """About how many bytes they hold. Each is weighed once, and only if that is asked."""
        while self._unweighed:
            self._bytes += _MESSAGE_BYTES + getsizeof(repr(self._unweighed.pop().state))
        return self._bytes

    def of(self, message: Any, place: str = "message") -> MessageCopy:
        key = _key(message if type(message) is dict else vars(message))
        versions = self._by_key.get(key, ())
        for item in versions:
            if item.matches(message):
                return item
        tree = self._values.flatten(message, place)
        # Some values never compare equal to their copy, such as NaN, arrays and errors.
        for item in versions[:1]:
            if repr(self._values.flatten(item.message)) == repr(tree):
                return item
        return self._add(key, self._make(*taken_apart(self._values.revive(tree), self._values)))

    def adopt(self, kind: type, state: Json) -> MessageCopy:
        """For a message that was just read from the store, and so is already private."""
        new = self._make(kind, state)
        key = id if (id := state.get("id")) and type(id) is str else _key(new.compared()[0])
        for item in self._by_key.get(key, ()):
            if item.matches(new.message):
                return item
        return self._add(key, new)

    def _make(self, kind: type, state: Json) -> MessageCopy:
        return MessageCopy(kind, state, self._builders.get(kind, _itself))

    def _add(self, key: object, item: MessageCopy) -> MessageCopy:
        self._by_key.setdefault(key, []).insert(0, item)
        self._unweighed.append(item)
        self.count += 1
        return item


def copies_of(members: list[Any]) -> list[Any]:
    """The list with a new message in place of each private copy."""
    with building(len(members)):
        return [one.copy() if type(one) is MessageCopy else one for one in members]


def _itself(state: Json) -> Json:
    return state


def _key(fields: Json) -> object:
    if (id := fields.get("id")) and type(id) is str:
        return id
    # Some models give every call the same id.
    texts = (fields.get("tool_call_id"), fields.get("content"))
    return tuple(text for text in texts if text and type(text) is str) or repr(fields)


def _shared(value: Any) -> Any:
    """Most fields are empty. With one object for them all, a long list compares much faster."""
    return _EMPTY[type(value)] if type(value) in _EMPTY and not value else value


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        if not value:
            return {}
        return {key: v if type(v) in ATOMS else _copy(v) for key, v in value.items()}
    if kind is list:
        return [v if type(v) in ATOMS else _copy(v) for v in value] if value else []
    return deepcopy(value)
