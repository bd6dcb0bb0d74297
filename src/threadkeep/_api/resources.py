"""What the sessions of one store share."""

from functools import partial

from threadkeep._context.builder import Builder
from threadkeep._log.database import Database
from threadkeep._log.log import Log
from threadkeep._log.worker import Handler, Worker
from threadkeep._models.model import Model
from threadkeep._summaries import background as summaries


class Resources:
    def __init__(self, db: Database, model: Model | None, background: bool) -> None:
        self.db = db
        self.model = model
        self._background = background
        handlers: dict[str, Handler] = {}
        if model:
            handlers[summaries.JOB] = partial(summaries.run_job, model)
        self.worker = Worker(db, handlers)

    def builder(self, log: Log) -> Builder:
        if self.model is None:
            return Builder()
        return Builder(summaries.BackgroundSummaries(log, self.jobs_were_queued))

    def jobs_were_queued(self) -> None:
        if self._background and self.worker.handlers:
            self.worker.wake()
