"""The rows of `model_calls`. A source is about an hour of one partition of the ledger."""

import hashlib
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Final

from threadkeep._admin import raw_rows
from threadkeep._api.tables.sources import Output, SourceKind
from threadkeep._api.usage import Costing
from threadkeep._errors import CorruptionError
from threadkeep._log.calls import ledger
from threadkeep._storage import keys
from threadkeep._storage.database import Database

_PARTITION_BYTES: Final = len(keys.LEDGERS[0])
_HOUR_BYTES: Final = 5  # of a row's key: all but the last 32 bits of its time, and what follows


def source_kind(costing: Costing) -> SourceKind:
    return SourceKind("c", ("model_calls",), _survey, partial(_read, costing))


def _survey(db: Database) -> Iterator[tuple[bytes, bytes]]:
    """It reads every row, since an erasure changes old ones."""
    for partition in keys.LEDGERS:
        for hour, rows in groupby(raw_rows.scan(db, partition), lambda row: row.key[:_HOUR_BYTES]):
            digest = hashlib.sha256()
            for row in rows:
                digest.update(row.key + row.stored)
            yield partition + hour, digest.digest()


def _read(costing: Costing, db: Database, key: bytes, out: Output) -> None:
    for stored in raw_rows.scan(db, key[:_PARTITION_BYTES], key[_PARTITION_BYTES:]):
        try:
            row = ledger.Row.decode(stored.value)
        except CorruptionError as error:
            out.damaged(error)
            continue
        for position, call in enumerate(row.calls):
            usage = call.usage
            cost, savings = costing.cost_and_savings(call, usage)
            fields: dict[str, object] = {
                "id": f"{stored.key.hex()}-{position}",
                "session_id": row.session,
                "seq": call.seq,
                "user_id": row.user,
                "app": row.app,
                "created_at": call.at,
                "purpose": call.purpose,
                "model": call.model,
                "input_tokens": usage.input,
                "output_tokens": usage.output,
                "cache_read_tokens": usage.cache_read,
                "cache_write_tokens": usage.cache_write,
                "cost": cost,
                "savings": savings,
            }
            out.row("model_calls", fields)
