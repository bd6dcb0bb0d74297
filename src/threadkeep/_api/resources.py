"""What the sessions of one store share."""

from dataclasses import dataclass

from threadkeep._log.database import Database
from threadkeep._log.worker import Worker


@dataclass(frozen=True, slots=True)
class Resources:
    db: Database
    worker: Worker
    background: bool

    def jobs_were_queued(self) -> None:
        if self.background:
            self.worker.wake()
