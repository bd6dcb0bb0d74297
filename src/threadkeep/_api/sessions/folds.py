"""A session's summaries and provider compactions, on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from threadkeep._api.resources import Resources
from threadkeep._context.builder import RequestBuilder
from threadkeep._context.explain import Context, facts_of, request_to_compact
from threadkeep._context.inputs import last_inputs
from threadkeep._context.policy import Policy
from threadkeep._context.reduce.summary import LARGEST_SUMMARY_TOKENS, SummarySpec
from threadkeep._context.window import starts_turn
from threadkeep._context.wording import summary_text
from threadkeep._errors import ConflictError, InputError, ModelError, NotFoundError
from threadkeep._log import edits, summaries
from threadkeep._log.calls import spending
from threadkeep._log.entries import Draft, Kind
from threadkeep._log.reader import Reader
from threadkeep._log.summaries import Claim, FoldEntry, Summary
from threadkeep._log.writer import Log
from threadkeep._messages.record import Record
from threadkeep._models.model import Model, to_model
from threadkeep._models.runtime import Runtime, SyncRuntime, run_sync
from threadkeep._plain import require_count
from threadkeep._providers.parts import Compaction
from threadkeep._storage import clock
from threadkeep._storage.codec import pack_plain
from threadkeep._summaries.summarizer import Material, Summarizer, read_material


@dataclass(frozen=True, slots=True)
class Fold:
    """A summary that stands in for the entries from `start` up to, but not including, `end`."""

    seq: int
    at: datetime
    start: int
    end: int
    text: str
    claims: Sequence[Claim]
    rejected: Sequence[str]
    """The claims that failed their checks, each with the reason."""
    model: str


class Folds:
    _log: Log
    _resources: Resources
    _builder: RequestBuilder

    def fold(
        self,
        *,
        keep_turns: int = 2,
        sections: Sequence[str] | None = None,
        model: str | Model | None = None,
    ) -> Fold | None:
        """Summarise all but the last `keep_turns` turns now. None if there is nothing new to fold.

        If the model fails or its summary does not pass the checks, this raises ModelError and
        nothing changes. Messages appended meanwhile are kept.
        """
        return run_sync(
            self._fold(SyncRuntime(), keep_turns=keep_turns, sections=sections, model=model)
        )

    def folds(self) -> list[Fold]:
        """The folds that were not undone, oldest first. The last is in force."""

        def read(reader: Reader) -> list[Fold]:
            return [_describe(reader, *fold) for fold in summaries.standing_folds(reader).items()]

        return self._log.read(read)

    def undo_fold(self, *, seq: int | None = None) -> int:
        """Undo the last fold, or the one at `seq` and all after it. Returns the undo's entry.

        It is one atomic entry, and later turns stay. Raises NotFoundError if there is no such fold.
        """

        def undo(reader: Reader) -> tuple[list[Draft], int]:
            standing = summaries.standing_folds(reader)
            undone = max(standing, default=None) if seq is None else require_count(seq, "seq")
            if undone is None or undone not in standing:
                raise NotFoundError(f"{reader.name} has no such fold. folds() lists them.")
            earlier = [summary for number, summary in standing.items() if number < undone]
            return [FoldEntry(earlier[-1] if earlier else None, undone).draft()], reader.upto + 1

        return self._log.decide(undo)

    def compact(self, model: str | Model) -> int:
        """Have the provider compact the conversation now, under the last request's inputs.

        The compaction is appended, and requests in that format start from it. Returns its entry.
        Raises ModelError, or ConflictError if the session moved on meanwhile.
        """
        return run_sync(self._compact(SyncRuntime(), model))

    async def _fold(
        self,
        runtime: Runtime,
        *,
        keep_turns: int = 2,
        sections: Sequence[str] | None = None,
        model: str | Model | None = None,
    ) -> Fold | None:
        require_count(keep_turns, "keep_turns", least=1)
        summarizer = self._resources.model if model is None else to_model(model)
        if summarizer is None:
            raise InputError("A summary needs a model. Pass model= here, or to threadkeep.open.")

        def read(reader: Reader) -> tuple[int, SummarySpec, Material]:
            inputs = last_inputs(reader)
            policy = inputs.policy() if inputs else Policy()
            policy = policy if sections is None else replace(policy, summary_sections=sections)
            tokens = policy.summary_tokens or LARGEST_SUMMARY_TOKENS
            end = _turns_back(reader, keep_turns)
            seq, last = summaries.last_fold(reader)
            spec = SummarySpec(end, tokens, tuple(policy.summary_sections))
            return seq, spec, read_material(reader, last.summary, end)

        built_on, spec, material = await runtime.storage(lambda: self._log.read(read))
        if not material.passages:
            return None
        summary = await Summarizer(runtime, summarizer, self._log, spec).write(material)

        def adopt(reader: Reader) -> tuple[list[Draft], int]:
            if summaries.last_fold(reader)[0] != built_on:
                raise ConflictError(
                    f"{reader.name} was folded by another writer meanwhile. Try again."
                )
            return [FoldEntry(summary).draft()], reader.upto + 1

        seq = await runtime.storage(lambda: self._log.decide(adopt))
        return await runtime.storage(lambda: self._log.read(lambda r: _describe(r, seq, summary)))

    async def _compact(self, runtime: Runtime, model: str | Model) -> int:
        model = to_model(model)
        context = await runtime.storage(lambda: self._builder.build(self._log, None))
        if (format := facts_of(context).target.format.name) != model.format:
            raise InputError(
                f"The last request was in {format}, and {model.name} takes {model.format}. "
                "Build a request in that format first."
            )
        return await append_compaction(runtime, self._log, model, context)


async def append_compaction(runtime: Runtime, log: Log, model: Model, context: Context) -> int:
    """Have the provider compact, and log the result unless the session has moved on meanwhile."""
    completion = await runtime.compact(model, request_to_compact(context))
    record = completion.record
    try:
        if not any(isinstance(part, Compaction) for part in record.message.parts):
            raise ModelError(f"{model.name} returned no compaction. Nothing changed. Try again.")
        draft = Draft(Kind.MESSAGE, pack_plain(record.body()))
        return await runtime.storage(lambda: log.append([draft], expect=context.head))
    except (ModelError, ConflictError):
        await runtime.storage(
            lambda: spending.record_call(log, "compaction", model.profile, completion.usage)
        )
        raise


def _turns_back(reader: Reader, turns: int) -> int:
    withdrawn = set()
    for entry in reader.backwards():
        if entry.kind is Kind.WITHDRAW:
            withdrawn.add(edits.target(entry))
        elif entry.kind is Kind.MESSAGE and entry.seq not in withdrawn:
            turns -= starts_turn(Record.from_body(reader.body(entry)))
            if not turns:
                return entry.seq
    return 1


def _describe(reader: Reader, seq: int, summary: Summary) -> Fold:
    claims, at = summaries.current_claims(reader, summary), clock.to_datetime(reader.entry(seq).at)
    text = summary_text(claims)
    return Fold(seq, at, summary.start, summary.end, text, claims, summary.rejected, summary.model)
