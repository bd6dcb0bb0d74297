"""Learns from a session, from where it last stopped: extract, check, consolidate, forget.

Each memory is stored by a commit of its own and the cursor moves last. After an interruption the
same messages are read again, and what they already gave is recognised by its source.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from threadkeep._claims import meaning
from threadkeep._claims.evidence import Unfounded, tidy
from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._errors import ContextOverflowError, InputError, NotFoundError
from threadkeep._jobs import queue
from threadkeep._log import catalog, delegations
from threadkeep._log.calls import spending
from threadkeep._log.writer import Effects, Log
from threadkeep._memory.extraction import checks, consolidation, excerpts, forget_requests, prompts
from threadkeep._memory.extraction.consolidation import Plan
from threadkeep._memory.extraction.excerpts import Excerpt
from threadkeep._memory.extraction.settings import Candidate, Learning, Utterance
from threadkeep._memory.extraction.vetting import Vetted, Vetter
from threadkeep._memory.store import changes, forgetting, retraction
from threadkeep._memory.store.changes import Done
from threadkeep._memory.store.records import MemoryRecord
from threadkeep._memory.store.repository import CURSOR, Edit, Repository, Scope, Services
from threadkeep._memory.store.views import Forgotten, Learned, MemoryChange, describe
from threadkeep._memory.words import restates
from threadkeep._models.completion import BadOutputError, total_usage
from threadkeep._models.model import Model
from threadkeep._models.profile import window_of
from threadkeep._models.runtime import Runtime, SyncRuntime, run_sync
from threadkeep._models.structured import ask
from threadkeep._namespaces.namespaces import Namespace
from threadkeep._providers.parts import Usage
from threadkeep._search.index.documents import suppressed
from threadkeep._storage import clock, keys

T = TypeVar("T")

JOB = "learn"

_UNKNOWN_WINDOW = 32_000
_LARGEST_PART = 8_000  # models overlook more as a prompt grows
_PROMPT_TOKENS = 1_400
_MOST_CANDIDATES = 50
_MOST_REQUESTS = 5
_MOST_TOPICS = 60
_TOKENS_A_MEMORY = 130  # as the model is shown one, with room for its answer
_ROUNDS = 4


def effects(learning: Learning, log: Log) -> Effects | None:
    """Queues the session's job, or puts it off, in the commit that adds messages."""
    if learning.idle is None or not learning.kinds or log.meta.user is None or log.meta.private:
        return None
    delay = clock.read_duration(learning.idle, "idle")
    return lambda _: queue.JobSlot(log.db, JOB, log.key).enqueue(delay, debounce=True)


def run_job(
    services: Services, learning: Learning, model: Model | None, claim: queue.ClaimedJob
) -> None:
    for log, _ in catalog.load(services.db, [claim.slot.home]):
        scope = Scope.of(services, log.meta)
        try:
            run_sync(Learner(SyncRuntime(), scope, learning, model).learn(log))
        except NotFoundError:
            return  # the session was deleted, or its user erased, meanwhile


class Learner:
    """Learns memories from sessions into one scope, and keeps count of what it did."""

    def __init__(
        self, runtime: Runtime, scope: Scope, learning: Learning, model: Model | None
    ) -> None:
        if model is None and learning.extractor is None:
            raise InputError(
                "Learning needs a model or an extractor. Pass model= here, or to threadkeep.open."
            )
        self._runtime = runtime
        self._scope = scope
        self._learning = learning
        self._model = None if learning.extractor else model
        self._output: int | None = None
        self._few = 0  # how many memories the model can be shown at once
        self._done: Done = []
        self._refused: list[str] = []
        self._forgotten: list[Forgotten] = []
        self._usage: list[Usage] = []

    @property
    def result(self) -> Learned:
        gone = tuple(item for one in self._forgotten for item in one.memories)
        hidden = tuple(dict.fromkeys(place for one in self._forgotten for place in one.messages))
        done = ((how, one) for how, one in self._done if one.id not in {item.id for item in gone})
        made = tuple(MemoryChange(how, describe(self._scope, one)) for how, one in done)
        usage = total_usage(self._usage)
        return Learned(made, tuple(self._refused), len(self._usage), usage, gone, hidden)

    async def learn(self, log: Log) -> None:
        """If the model fails, this raises ModelError, and what is left is read next time."""
        if await self._storage(lambda: log.read(delegations.is_private)):
            self._refuse(log.meta.id, "a private or a subagent's session is never learned from")
            return None
        await self._storage(self._scope.services.filter.fingerprint)  # takes up a new filter
        until = await self._storage(lambda: log.head().seq)
        namespace = await self._storage(self._scope.open)
        await self._storage(partial(forgetting.remove_expired, self._scope.services, namespace))
        done = await self._storage(partial(excerpts.cursor, Repository(namespace), log))
        await self._storage(partial(retraction.retract_replaced, self._scope.services, log, done))
        read = partial(excerpts.read_next, self._scope.services, namespace, log, until)
        room = await self._storage(self._room)
        self._few = max(room // _TOKENS_A_MEMORY, 0)
        mark = await self._storage(lambda: log.reader().mark)
        rest = await self._storage(read)
        while rest:
            part, left = excerpts.split(rest, room)
            said = part.said
            if self._model:
                lead_in = partial(
                    excerpts.with_question, self._scope.services, namespace, log, said
                )
                said = await self._storage(lead_in)
            try:
                candidates, requests = await self._extract(log, said)
                vetted = await self._storage(partial(self._vet, log, said, candidates))
                new = await self._confirmed(log, vetted)
            except (ContextOverflowError, BadOutputError) as error:
                too_much = not isinstance(error, BadOutputError) or error.cause == "cut off"
                if not too_much or len(part.said) < 2:
                    raise
                room = excerpts.size(part.said) // 2
                continue
            if not await self._storage(lambda: log.reader().holds(mark)):
                # A failover or a prune took messages away while the model read them.
                return await self.learn(log)
            await self._consolidate(log, namespace, new)
            for request in requests:
                await self._forget(log, said, request)
            await self._storage(
                partial(self._scope.change, partial(_advance, log, part), namespace)
            )
            rest = left or await self._storage(read)
        return None

    def _room(self) -> int:
        if self._model is None:
            return _LARGEST_PART
        window = window_of(self._model.profile) or _UNKNOWN_WINDOW
        self._output = min(self._model.max_output, window // 3)
        guidance = text_tokens(self._learning.keep + self._learning.never)
        return min(window - self._output - _PROMPT_TOKENS - guidance, _LARGEST_PART)

    async def _extract(
        self, log: Log, said: Sequence[Utterance]
    ) -> tuple[list[Candidate], list[prompts.AskedToForget]]:
        if extractor := self._learning.extractor:
            return await self._storage(lambda: _candidates(extractor(said)) if said else []), []
        if not (kinds := excerpts.possible_kinds(said, list(self._learning.kinds))):
            return [], []
        system = prompts.extraction_rules(self._learning, kinds)
        user = await self._storage(partial(self._transcript, said))
        answer = await self._ask(log, system, user, prompts.Extracted)
        candidates = [proposed.candidate() for proposed in answer.memories[:_MOST_CANDIDATES]]
        return candidates, answer.forget[:_MOST_REQUESTS]

    def _transcript(self, said: Sequence[Utterance]) -> str:
        repo, text = self._scope.read(), " ".join(one.text for one in said if one.by == "user")
        known = [*repo.standing("profile"), *consolidation.similar(self._scope, text, _MOST_TOPICS)]
        known += [*repo.standing("procedure"), *consolidation.if_few(repo, self._few)]
        topics = [*dict.fromkeys(r.topic for r in known if r.topic and r.trusted)][:_MOST_TOPICS]
        quotes = [one.quote for record in known for one in record.evidence if one.by == "user"]
        return prompts.transcript(said, [*map(self._scope.services.mask, topics)], quotes)

    def _vet(
        self, log: Log, said: Sequence[Utterance], candidates: Sequence[Candidate]
    ) -> list[Vetted]:
        services, kept = self._scope.services, []
        vetter = Vetter(services, log, said, self._learning, checked=self._model is not None)
        for candidate in candidates:
            try:
                vetted = vetter.vet(candidate)
                if consolidation.only_repeats(self._scope, vetted.record):
                    raise Unfounded("it only repeats what is remembered")
                kept.append(vetted)
            except Unfounded as fault:
                self._refuse(candidate.text, str(fault))
        return sorted(kept, key=lambda one: (one.record.said, one.record.evidence[0].entries[0]))

    async def _confirmed(self, log: Log, vetted: Sequence[Vetted]) -> list[MemoryRecord]:
        asked = {one.record.id: one.question for one in vetted if one.question}
        faults = dict(zip(asked, await self._check(log, [*asked.values()]), strict=True))
        for id, question in asked.items():
            if fault := faults[id]:
                self._refuse(question.text, fault)
        return [one.record for one in vetted if not faults.get(one.record.id)]

    async def _check(self, log: Log, questions: Sequence[meaning.Question]) -> list[str | None]:
        if not questions:
            return []
        prompt = meaning.prompt(questions)
        answer = await self._ask(log, checks.INSTRUCTIONS, prompt, meaning.Verdicts)
        return meaning.objections(answer, len(questions))

    async def _forget(
        self, log: Log, said: Sequence[Utterance], asked: prompts.AskedToForget
    ) -> None:
        scope = self._scope
        try:
            request = await self._storage(
                partial(forget_requests.gather, scope, log, said, asked, self._few)
            )
        except Unfounded as fault:
            return self._refuse(asked.quote, str(fault))
        prompt = await self._storage(partial(request.prompt, scope))
        chosen = await self._ask(log, forget_requests.INSTRUCTIONS, prompt, forget_requests.Chosen)
        if not chosen.asked:
            return self._refuse(asked.quote, "a second reading found no request to forget in it")
        self._forgotten.append(await self._storage(partial(request.carry_out, scope, chosen)))
        return None

    async def _consolidate(
        self, log: Log, namespace: Namespace, waiting: Sequence[MemoryRecord]
    ) -> None:
        for rounds_left in reversed(range(_ROUNDS)):
            if not waiting:
                return
            seen, related = await self._storage(partial(self._survey, namespace, waiting))
            plans = await self._judge(log, waiting, related) if any(related.values()) else {}
            later = consolidation.must_wait(waiting, plans) if rounds_left else set()
            now = [one for one in waiting if one.id not in later]
            listed = [*waiting, *(one for near in related.values() for one in near)]
            plans = {id: plan for id, plan in plans.items() if id not in later}
            plans = await self._checked(log, plans, {one.id: one for one in listed})
            store = partial(self._store, log, namespace, now, plans, seen if rounds_left else None)
            later.update(one.id for one in await self._storage(store))
            waiting = [one for one in waiting if one.id in later]

    def _survey(
        self, namespace: Namespace, new: Sequence[MemoryRecord]
    ) -> tuple[set[str], dict[str, list[MemoryRecord]]]:
        """The memories on these topics now, and what each new one has to be compared with."""
        repo, related = Repository(namespace), {}
        seen = {old.id for record in new for old in changes.same_topic(repo, record)}
        always = consolidation.if_few(repo, self._few) if self._model else []
        always = always or repo.standing("profile")[: self._few]
        for position, record in enumerate(new if self._model else ()):
            if not changes.duplicate_of(repo, record):
                earlier = new[:position]
                near = [*always, *earlier] if len(always) + len(new) <= self._few else always
                related[record.id] = consolidation.related(self._scope, repo, record, earlier, near)
        return seen, related

    async def _judge(
        self, log: Log, new: Sequence[MemoryRecord], related: dict[str, list[MemoryRecord]]
    ) -> dict[str, Plan]:
        asked = [record for record in new if related.get(record.id)]
        listed = {one.id: one for record in asked for one in (*related[record.id], record)}
        numbers = {id: number for number, id in enumerate(listed, 1)}
        ids = {number: id for id, number in numbers.items()}
        masked = self._scope.services.masked
        lines = [
            prompts.memory_line(
                numbers[id], masked(one), sorted(numbers[r.id] for r in related.get(id, ()))
            )
            for id, one in listed.items()
        ]
        answer = await self._ask(log, prompts.CONSOLIDATE, "\n".join(lines), prompts.Decisions)
        plans = {}
        for decision in answer.decisions:
            id = ids.get(decision.new, "")
            if allowed := {old.id for old in related.get(id, ())}:
                named = [ids[number] for number in decision.old if number in ids]
                for other in (other for other in named if other not in allowed):
                    self._refuse(listed[other].text, "it was to be replaced by another subject")
                text = " ".join(self._scope.services.clean(decision.text).split())
                old = tuple(dict.fromkeys(one for one in named if one in allowed))
                if decision.action in ("merge", "revise"):
                    old = old[:1] if text else old
                elif decision.action != "supersede":
                    old, text = (), ""
                elif not consolidation.may_tell_of([listed[one] for one in old], listed[id]):
                    text = ""
                # Only another preference would be honoured in a preference's place.
                is_needed = listed[id].preference and not any(r.preference for r in related[id])
                if decision.action != "ignore" or not is_needed:
                    plans[id] = Plan(decision.action, old, text)
        return plans

    async def _checked(
        self, log: Log, plans: dict[str, Plan], records: dict[str, MemoryRecord]
    ) -> dict[str, Plan]:
        """A new wording, and a retirement on another topic, have to pass the check of meaning."""
        asked: list[tuple[str, tuple[str, ...], meaning.Question]] = []
        masked, first = self._scope.services.masked, 1
        for id, plan in plans.items():
            new, olds = masked(records[id]), [masked(records[old]) for old in plan.old]
            is_ending = plan.action == "supersede"
            if plan.text and olds:
                # An ending whose wording fails still ends them, in its own words.
                question = checks.of_wording(olds, new, plan.text, first)
                asked.append((id, () if is_ending else plan.old, question))
                first += len(olds) + 1
            for old in olds:
                if not consolidation.on_one_topic(old, new) if is_ending else plan.text:
                    question = checks.of_change(old, new, "" if is_ending else plan.text, first)
                    asked.append((id, (old.id,), question))
                    first += 2
        faults = await self._check(log, [question for *_, question in asked])
        for (id, spared, question), fault in zip(asked, faults, strict=True):
            plan = plans[id]
            if "[removed: " in plan.text and not question.replaces:
                fault = "its new wording would lose what the filter removed"
            if fault and plan.old:
                old_text = records[(spared or plan.old)[0]].text
                self._refuse(question.text, f"as a change to {old_text!r}, {fault}")
                plans[id] = Plan(plan.action, tuple(one for one in plan.old if one not in spared))
        return plans

    def _store(
        self,
        log: Log,
        namespace: Namespace,
        new: Sequence[MemoryRecord],
        plans: dict[str, Plan],
        seen: set[str] | None,
    ) -> list[MemoryRecord]:
        """Returns those to judge again, since another writer added to their topic meanwhile."""
        absorbed: dict[str, str] = {}

        def store(edit: Edit, record: MemoryRecord) -> Done | None:
            log.head()  # raises if the session was deleted
            hidden = suppressed(namespace, log.key, log.meta) & set(record.evidence[0].entries)
            if hidden or forgetting.was_forgotten(edit, record):
                return []
            if not retraction.stands(self._scope.services, log, record, record.evidence[0]):
                return []
            on_topic = {old.id: old for old in changes.same_topic(edit, record)}
            if any(_is_repeat(old, record) for old in on_topic.values()):
                return []
            if self._model is None:
                return consolidation.apply(edit, record, Plan("supersede", tuple(on_topic)))
            if seen is not None and on_topic.keys() - seen:
                return None
            plan = plans.get(record.id, Plan())
            old = tuple(absorbed.get(id, id) for id in plan.old)
            return consolidation.apply(edit, record, Plan(plan.action, old, plan.text))

        again = []
        for record in new:
            if (done := self._scope.change(partial(store, record=record), namespace)) is None:
                again.append(record)
            elif done:
                absorbed[record.id] = done[0][1].id
                self._done += done
                if seen is not None:
                    seen.update(one.id for _, one in done)
        return again

    async def _ask(self, log: Log, system: str, user: str, output: type[T]) -> T:
        model = self._model
        assert model is not None

        async def spent(usage: Usage) -> None:
            self._usage.append(usage)
            await self._storage(partial(spending.record_call, log, "memory", model.profile, usage))

        try:
            answer = await ask(
                self._runtime,
                model,
                system=system,
                user=user,
                output=output,
                max_output=self._output,
            )
        except BadOutputError as error:
            await spent(error.usage)
            raise
        await spent(answer.usage)
        return answer.value

    async def _storage(self, work: Callable[[], T]) -> T:
        return await self._runtime.storage(work)

    def _refuse(self, text: str, reason: str) -> None:
        self._refused.append(self._scope.services.mask(f"{tidy(text)!r}: {reason}"))


def _is_repeat(old: MemoryRecord, new: MemoryRecord) -> bool:
    """Whether an earlier run gave this already, perhaps in other words."""
    source = new.evidence[0]

    return any(
        e.places == source.places and e.quote == source.quote for e in old.evidence
    ) and restates(new.text, old.history[0].text)


def _advance(log: Log, part: Excerpt, edit: Edit) -> None:
    if excerpts.cursor(edit, log) < part.upto:
        edit.put_row(CURSOR + log.key, keys.number(part.upto))


def _candidates(given: Iterable[Candidate]) -> list[Candidate]:
    found = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(one, Candidate) for one in found):
        raise InputError("An extractor must return a list of threadkeep.Candidate.")
    return found
