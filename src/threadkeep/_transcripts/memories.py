"""Stores the memories that another system kept. A model wrote them, so they are not the user's."""

from functools import partial

from threadkeep._memory.store import changes
from threadkeep._memory.store.records import Evidence, MemoryRecord, new_record
from threadkeep._memory.store.repository import FORGOTTEN, MOST_CHARS, Edit, Scope, Services
from threadkeep._storage import clock
from threadkeep._transcripts.conversation import Conversation


def add(services: Services, owner: Conversation) -> tuple[bytes, int]:
    """Add the memories that are new. Gives the key of their index, and how many they were."""
    scope = Scope(services, owner.user or "", app=owner.app)
    namespace, added = scope.open(), 0
    for statement in owner.memories:
        at, offset = clock.read_time(statement.at, "time") if statement.at else (clock.now(), 0)
        expires = statement.expires and clock.read_time(statement.expires, "time")[0]
        if expires and expires <= clock.now():
            continue
        text = services.clean(statement.text)
        for start in range(0, len(text), MOST_CHARS):
            piece = text[start : start + MOST_CHARS]
            record = new_record("fact", piece, Evidence("assistant", at, offset), expires=expires)
            added += scope.change(partial(_add_if_new, record), namespace)
    return scope.owner, added


def _add_if_new(record: MemoryRecord, edit: Edit) -> bool:
    """What the user has had forgotten stays so."""
    if edit.saying(record.text, 0) or edit.row(FORGOTTEN + edit.fingerprint(record.text)):
        return False
    changes.add(edit, record, [])
    return True
