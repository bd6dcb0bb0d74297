"""The port between a model and whatever answers for it: an SDK client, or a script."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Generator
from typing import Literal

from threadkeep._plain import Json

Operation = Literal["generate", "count", "compact"]


class Connection(ABC):
    """Takes the keyword arguments of an SDK's call, and gives plain JSON. Raises ModelError."""

    @abstractmethod
    def send(self, operation: Operation, arguments: Json) -> Json: ...

    @abstractmethod
    async def send_async(self, operation: Operation, arguments: Json) -> Json: ...

    @abstractmethod
    def events(self, arguments: Json) -> Generator[Json, None, None]:
        """The provider's stream events. Closing the generator closes the response."""

    @abstractmethod
    def events_async(self, arguments: Json) -> AsyncGenerator[Json, None]: ...
