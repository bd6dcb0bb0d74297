"""A reduction as the log stores it.

One record of the task shares most of its facts with the last, and there may be one for each turn.
So facts are stored in batches that never change, and entries that name the same batch share its
blob.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec

from threadkeep._context.entries import Batch, Fact, Reduction
from threadkeep._log.entries import Draft, Entry, EntryIndex, Kind
from threadkeep._log.reader import Reader
from threadkeep._plain import plain
from threadkeep._storage.codec import pack, pack_fields
from threadkeep._storage.database import damaged

_BATCH_CHARS = 12_000  # smaller batches would save a little disk, and cost more reads


def draft_reduction(reduction: Reduction, watermark: int) -> Draft:
    """`facts` holds those that are in no batch yet, and `places` picks the record's from all."""
    facts = reduction.facts or ()
    bare = [fact.changed(shown=False) for fact in facts]
    held = set(bare)
    batches = [batch for batch in reduction.batches if _is_reusable(batch, held, watermark)]
    batched = set(chain(*batches))
    loose = tuple(fact for fact in bare if fact not in batched)
    if sum(len(form) for fact in loose for form in fact.forms) >= _BATCH_CHARS:
        batches, loose = [*batches, loose], ()
    if batches:
        at = {fact: place for place, fact in enumerate(chain(*batches, loose))}
        places = tuple((at[one], fact.shown) for one, fact in zip(bare, facts, strict=True))
        reduction = reduction.changed(facts=loose, places=places)
    fields = msgspec.to_builtins(reduction.changed(batches=tuple(batches)))
    body = pack_fields(fields, split="batches") or pack(plain(fields, "a reduction"))
    return Draft(Kind.REDUCTION, body, EntryIndex.REDUCTIONS)


def _is_reusable(batch: Batch, held: set[Fact], watermark: int) -> bool:
    """Not if it is mostly unused, or would keep the words of a pruned message."""
    unused = [fact for fact in batch if fact not in held]
    return 2 * len(unused) <= len(batch) and all(min(f.entries) >= watermark for f in unused)


def batches_without(batches: Sequence[Batch], seq: int) -> tuple[Batch, ...]:
    """The batches that hold nothing of this entry."""
    return tuple(batch for batch in batches if not any(seq in fact.entries for fact in batch))


def read_reduction(reader: Reader, entry: Entry) -> Reduction:
    stored = reader.struct(entry, Reduction)
    if not stored.places:
        return stored
    pool = [*chain(*stored.batches), *(stored.facts or ())]
    if not all(0 <= place < len(pool) for place, _ in stored.places):
        raise damaged(f"{reader.name} has an entry, {entry.seq}, that names a fact which it lacks")
    facts = (pool[n].changed(shown=True) if shown else pool[n] for n, shown in stored.places)
    return stored.changed(facts=tuple(facts), places=())


def shown_reduction(reader: Reader, entry: Entry) -> Any:
    """The entry's body as plain JSON, with its facts in one list."""
    body = reader.body(entry)
    if body.pop("places", None):
        del body["batches"]
        body["facts"] = plain(msgspec.to_builtins(read_reduction(reader, entry).facts), "a record")
    return body
