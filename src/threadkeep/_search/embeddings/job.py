"""Runs an embedder: on queries at once, and on passages as a job."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Final

import numpy as np

from threadkeep._errors import CorruptionError, MissingExtraError, ModelError, ThreadkeepError
from threadkeep._jobs import pace
from threadkeep._search.embeddings.embedders import Embedder
from threadkeep._search.index.index import Index, MovedOnError
from threadkeep._search.index.remote_vectors import Outline, Remote
from threadkeep._search.index.segments import TOOL, Array, Column, Segment
from threadkeep._search.index.snapshot import PassageId, Snapshot
from threadkeep._search.index.vectors import (
    DONE,
    REFUSED,
    Maker,
    Nearness,
    Vectors,
    quantize,
    unit_rows,
)
from threadkeep._search.outages import Breaker, SilenceError, within
from threadkeep._storage.database import attempts

_logger = logging.getLogger("threadkeep.search")
_BATCH: Final = 64
_MOST_EXACT: Final = 10_000
_SHORTLIST: Final = 1_500
_SAVE_SECONDS: Final = 5.0
_BATCH_SECONDS: Final = 120.0
_LOADING_SECONDS: Final = 30.0
_MOST_FAILURES_IN_A_ROW: Final = 16
_TOOL_PASSAGES: Final = 4  # the rest of a long output is found by keyword
_LONGEST_QUERY: Final = 2_000
# They show what a function does, and what cosine means "unrelated". Part of the stored format.
_SAMPLES: Final = [
    "Granite weathers slowly in a dry climate.",
    "The committee adjourned without a vote.",
    "Tighten each bolt before fitting the cover.",
    "밀물과 썰물은 달의 인력 때문에 생긴다.",
    "An octave spans twelve semitones.",
]
_KOREAN_SAMPLE: Final = 3
_ITS_TRANSLATION: Final = "The tides are caused by the pull of the moon."
_NEAR: Final = 0.25  # of the way from an unrelated text's cosine to 1


class Embedding:
    """Runs one embedder for a store: on a query at once, and on passages as a job."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._breaker = Breaker("embedder", "recall was by keyword only")
        self._samples: Array | None = None
        self._loading_ends: float | None = None
        self._lacks_korean: bool | None = None  # found out at the first query that looks Korean

    @property
    def maker(self) -> Maker:
        if not self._embedder.is_function:
            return Maker(self._embedder.name, b"")
        samples = self._breaker.call(self._sampled) if self._samples is None else self._samples
        return Maker(self._embedder.name, quantize(samples).tobytes())

    def _sampled(self) -> Array:
        if self._samples is None:
            self._samples = self.run(list(_SAMPLES), False)
        return self._samples

    def of_query(self, text: str) -> Array | None:
        """Embed a query. Gives None if the embedder fails or is slow. Raises if it is missing."""
        half = _LONGEST_QUERY // 2

        def embed() -> Array | None:
            width = self._sampled().shape[1]
            vector: Array = self.run([text[:half] + text[half:][-half:]], True)[0]
            if len(vector) != width or not vector.any():
                return None
            if self._lacks_korean is None and self._looks_korean(vector):
                self._lacks_korean = not self._reads_korean()
            return vector

        self._await_loading()
        try:
            return self._breaker.call(embed)
        except ModelError as error:
            cause = type(error.__cause__).__name__ if error.__cause__ else error
            _logger.warning("The embedder failed (%s), so this search is by keyword only.", cause)
            return None

    def _looks_korean(self, query: Array) -> bool:
        cosines = self._sampled() @ query
        return _stands_out(cosines[_KOREAN_SAMPLE], cosines)

    def _reads_korean(self) -> bool:
        korean = self._sampled()[_KOREAN_SAMPLE]
        return _stands_out(self.run([_ITS_TRANSLATION], True)[0] @ korean, self._sampled() @ korean)

    def _await_loading(self) -> None:
        """Importing an SDK or reading a model from the disk is no outage, so it has more time."""
        if not self._embedder.is_loaded:
            self._loading_ends = self._loading_ends or time.monotonic() + _LOADING_SECONDS
            if (left := self._loading_ends - time.monotonic()) > 0:
                with suppress(Exception):  # the call that follows meets it again
                    within(left, self._embedder.loaded, "embedder")

    def own(self, found: Sequence[Vectors | None]) -> list[Vectors | None]:
        """Keep only the vectors that this embedder made, with None in the others' places."""
        ours = {
            maker: maker.matches(self.maker) for maker in {some.maker for some in found if some}
        }
        return [some if some and ours[some.maker] else None for some in found]

    def nearness(
        self,
        snapshot: Snapshot,
        own: Sequence[Vectors | None],
        query: Array,
        allowed: Array | None,
        remote: Remote | None,
    ) -> Nearness | None:
        """Compare the query with the passages' vectors; among many, only with the likeliest.

        Raises MovedOnError if the vectors that outlines stand for have to be loaded after all.
        """
        # To a model that lacks Korean, all of it looks alike, and the nearest is so by chance.
        if self._lacks_korean and self._looks_korean(query):
            return None
        cosines = np.full(len(snapshot), -1, np.float32)
        count = max(len(snapshot) if allowed is None else int(np.count_nonzero(allowed)), 1)
        typical, starts = [], {}
        share = 1.0 if count <= _MOST_EXACT else _SHORTLIST / count
        for (_, span), vectors in zip(snapshot.spans(), own, strict=True):
            if not vectors or vectors.width != len(query):
                continue
            if isinstance(vectors, Outline):
                starts[vectors.key] = span.start
                typical.append(vectors.cosines(np.arange(len(vectors.matrix)), query))
                continue
            rows = vectors.done if allowed is None else vectors.done[allowed[span][vectors.done]]
            sample = rows[:: count // 128 + 1]
            rows = vectors.likeliest(rows, query, max(int(len(rows) * share), 48))
            found = vectors.cosines(np.concatenate([rows, sample]), query)
            cosines[span][rows] = found[: len(rows)]
            typical.append(found[len(rows) :])
        if starts and remote:
            # The database knows nothing of filters, so a narrow one would leave too few.
            is_wide = 2 * count > len(snapshot)
            nearest = remote.nearest([*starts], query, _SHORTLIST) if is_wide else None
            if not nearest:
                remote.stop()
                raise MovedOnError
            for key, row, cosine in nearest:
                if cosine > -1 and (allowed is None or allowed[starts[key] + row]):
                    cosines[starts[key] + row] = cosine
        if not any(map(len, typical)):
            return None
        unrelated = float(np.median(self._sampled() @ query))
        # The padding is for a small index, whose middle passage may well be relevant.
        usual = float(np.median(np.concatenate([*typical, np.full(16, unrelated)])))
        return Nearness(cosines, unrelated, max(usual, unrelated))

    def fill(self, index: Index, snapshot: Snapshot, found: Sequence[Vectors | None]) -> None:
        """Embed what waits, the newest first. Raises ModelError at the end if any was refused."""
        run = _Run(self, index, snapshot)
        if self._embedder.is_function and len(snapshot):
            within(_BATCH_SECONDS, self._sampled, "embedder")
        states = pending_states(snapshot, self.own(found))
        # Those refused before go last, so that they cannot hold up the others.
        fresh, refused = (np.flatnonzero(states == state)[::-1] for state in (0, REFUSED))
        try:
            for slots in (fresh, refused):
                for start in range(0, len(slots), _BATCH):
                    run.embed(slots[start : start + _BATCH].tolist())
        finally:
            run.save()
        if run.error:
            raise run.error

    def run(self, texts: list[str], are_queries: bool) -> Array:
        try:
            matrix = np.asarray(self._embedder(texts, are_queries), np.float32)
        except MissingExtraError:
            raise
        except Exception as error:
            raise ModelError(f"The embedder failed: {type(error).__name__}: {error}") from error
        if matrix.ndim != 2 or len(matrix) != len(texts) or not matrix.size:
            raise ModelError(
                f"The embedder gave the shape {matrix.shape} for {len(texts)} texts. "
                "It must give one row of numbers for each."
            )
        if not np.isfinite(matrix).all():
            raise ModelError("The embedder gave numbers that are not finite.")
        return unit_rows(matrix)


class _Run:
    def __init__(self, embedding: Embedding, index: Index, snapshot: Snapshot) -> None:
        self._embedding = embedding
        self._index = index
        self._snapshot = snapshot
        self._made: dict[int, Array | None] = {}
        self._saved = time.monotonic()
        self._failures = 0
        self.error: ThreadkeepError | None = None

    def embed(self, slots: Sequence[int]) -> None:
        self._try(list(self._texts(slots)))
        if time.monotonic() - self._saved > _SAVE_SECONDS or len(self._made) >= 8192:
            self.save()
            pace.made_progress()

    def _texts(self, slots: Sequence[int]) -> Iterator[tuple[int, str]]:
        items = [self._snapshot.item(slot) for slot in slots]
        self._index.texts.fetch(items)
        for slot, item in zip(slots, items, strict=True):
            try:
                source = self._index.texts.read(self._snapshot, item)
            except CorruptionError as error:
                self.error = error
                continue
            if source and (passage := source.passage(item.passage)):
                yield (
                    slot,
                    f"{passage.speaker}: {passage.text}" if passage.speaker else passage.text,
                )

    def _try(self, batch: Sequence[tuple[int, str]]) -> None:
        """Halve a batch that fails, until the texts at fault stand alone."""
        if not batch:
            return
        embed = partial(self._embedding.run, [text for _, text in batch], False)
        try:
            matrix = within(_BATCH_SECONDS, embed, "embedder")
        except SilenceError:
            raise  # or each half would be waited for as long
        except ModelError as error:
            self._failures += 1
            if len(batch) == 1:
                self._made[batch[0][0]], self.error = None, error
            if self._failures >= _MOST_FAILURES_IN_A_ROW:
                raise
            if len(batch) > 1:
                self._try(batch[: len(batch) // 2])
                self._try(batch[len(batch) // 2 :])
        else:
            self._failures = 0
            self._made.update(zip((slot for slot, _ in batch), matrix, strict=True))

    def save(self) -> None:
        """Store new vectors. Segments may have merged meanwhile, so each passage is found anew."""
        slots, self._made = self._made, {}
        made = {_name(self._snapshot, slot): vector for slot, vector in slots.items()}
        while made:
            for _ in attempts("the search index"):
                try:
                    with self._index.lock:
                        if self._attach(made):
                            break
                except MovedOnError:
                    continue
        self._saved = time.monotonic()

    def _attach(self, made: dict[tuple[PassageId, int], Array | None]) -> bool:
        """Store one segment's share, and take it out of `made`."""
        snapshot = self._index.refresh()
        likely = snapshot.named(Column.HOLDER, {item.holder for item, _ in made})
        likely &= np.isin(snapshot[Column.VERSION], [item.version for item, _ in made])
        for at, (part, span) in enumerate(snapshot.spans()):
            places = np.flatnonzero(likely[span]).tolist()
            items = {row: _name(snapshot, span.start + row) for row in places}
            if share := {row: made[item] for row, item in items.items() if item in made}:
                [old] = self._embedding.own(self._index.vectors([part]))
                parts = list(snapshot.parts)
                parts[at] = self._index.part(part.segment, self._with(old, part.segment, share))
                if not self._index.store(parts, snapshot.complete):
                    return False
                for row in share:
                    made.pop(items[row], None)
                return True
        made.clear()  # the rest were removed
        return True

    def _with(
        self, old: Vectors | None, segment: Segment, share: dict[int, Array | None]
    ) -> Vectors:
        widths = [len(vector) for vector in share.values() if vector is not None]
        width = widths[-1] if widths else old.width if old else 0
        new = Vectors.blank(self._embedding.maker, len(segment), width)
        if old and old.width in (0, width):
            new.states[:], new.matrix[:, : old.width] = old.states, old.matrix
        good = {row: v for row, v in share.items() if v is not None and len(v) == width}
        new.states[list(share)] = REFUSED
        if good:
            new.states[list(good)] = DONE
            new.matrix[list(good)] = quantize(np.stack(list(good.values())))
        return new


def _name(snapshot: Snapshot, slot: int) -> tuple[PassageId, int]:
    """A passage and its digest, since a failover may give its entry's number to another text."""
    record = snapshot.record(slot)
    return snapshot.item_of(record), record[Column.DIGEST]


def pending_states(snapshot: Snapshot, own: Sequence[Vectors | None]) -> Array:
    """Each passage's state. Those that need no vector count as done."""
    states = np.zeros(len(snapshot), np.uint8)
    for (_, span), vectors in zip(snapshot.spans(), own, strict=True):
        if vectors:
            states[span] = vectors.states
    if (states != DONE).any():
        is_tool = snapshot[Column.ROLE] == TOOL
        states[is_tool & (snapshot[Column.PASSAGE] >= _TOOL_PASSAGES)] = DONE
    return states


def _stands_out(cosine: float, among: Array) -> bool:
    unrelated = np.median(among)
    return bool(cosine - unrelated > _NEAR * max(1 - unrelated, 0.01))
