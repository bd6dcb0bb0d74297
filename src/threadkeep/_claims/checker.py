"""Checks a batch of claims: each by code, then those that pass in one call to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from threadkeep._claims import meaning
from threadkeep._claims.evidence import Passage, Unfounded, tidy
from threadkeep._claims.facts import Sources
from threadkeep._log.calls import spending
from threadkeep._log.summaries import Claim, Source
from threadkeep._log.writer import Log
from threadkeep._models.completion import BadOutputError
from threadkeep._models.model import Model
from threadkeep._models.runtime import Runtime
from threadkeep._models.structured import ask
from threadkeep._providers.parts import Usage


@dataclass(frozen=True, slots=True)
class Proposal:
    """A claim as a model wrote it. With no `text`, its quote speaks for itself."""

    text: str
    source: Source
    entries: Sequence[int]
    quote: str
    section: str = ""
    replaces: Sequence[str] = ()  # the earlier claims that it is said to settle or overturn


@dataclass(frozen=True, slots=True)
class Accepted:
    """A claim that passed, with the reason for each earlier claim that it does not replace."""

    claim: Claim
    objections: Mapping[str, str] = field(default_factory=dict)


class ClaimChecker:
    """Checks claims about one session, and records the model's usage there."""

    def __init__(self, runtime: Runtime, model: Model, log: Log) -> None:
        self._runtime = runtime
        self._model = model
        self._log = log

    async def check(
        self,
        proposals: Sequence[Proposal],
        passages: Sequence[Passage],
        max_output: int | None = None,
    ) -> list[Accepted | Unfounded]:
        """An outcome for each proposal. Raises ModelError, and accepts none, if the call fails."""
        sources = Sources(passages)
        found: list[Claim | Unfounded] = []
        asked: list[tuple[int, meaning.Question]] = []
        for place, one in enumerate(proposals):
            text = " ".join(tidy(one.text).split())
            try:
                grounds = sources.grounds(text, one.source, one.entries, one.quote)
            except Unfounded as fault:
                found.append(fault)
                continue
            is_copy = one.source == "user" and text in grounds.quote
            text = "" if is_copy or text == grounds.quote else text
            found.append(Claim(one.section, text, one.source, grounds.entries, grounds.quote))
            # The user's own sentence, shown whole, needs no judge.
            said = text or grounds.quote
            asked += [
                (place, meaning.Question(said, one.source, one.section, grounds, earlier))
                for earlier in (one.replaces if is_copy else ("", *one.replaces))
            ]
        verdicts = await self._judge([question for _, question in asked], max_output)
        objections: list[dict[str, str]] = [{} for _ in found]
        for (place, question), objection in zip(asked, verdicts, strict=True):
            if objection and question.replaces:
                objections[place][question.replaces] = objection
            elif objection:
                found[place] = Unfounded(objection)
        return [
            Accepted(one, against) if isinstance(one, Claim) else one
            for one, against in zip(found, objections, strict=True)
        ]

    async def _judge(
        self, questions: Sequence[meaning.Question], max_output: int | None
    ) -> list[str | None]:
        if not questions:
            return []
        try:
            answer = await ask(
                self._runtime,
                self._model,
                system=meaning.INSTRUCTIONS,
                user=meaning.prompt(questions),
                output=meaning.Verdicts,
                max_output=max_output,
            )
        except BadOutputError as error:
            await self._spent(error.usage)
            raise
        await self._spent(answer.usage)
        return meaning.objections(answer.value, len(questions))

    async def _spent(self, usage: Usage) -> None:
        log, model = self._log, self._model.profile
        await self._runtime.storage(lambda: spending.record_call(log, "check", model, usage))
