"""A scope's instructions: the procedures in force, in versions."""

from threadkeep._memory.store import procedures
from threadkeep._memory.store.repository import Scope
from threadkeep._memory.store.views import Instructions, MemoryItem, Proposal, describe
from threadkeep._plain import require_count
from threadkeep._storage.clock import to_datetime


class Procedures:
    _scope: Scope

    def instructions(self, version: int | None = None) -> Instructions:
        """The procedures in force now, or at an earlier version. Version 0 has none."""
        repo = self._scope.read()
        wanted = None if version is None else require_count(version, "version")
        chosen = procedures.edition(repo, wanted)
        before = procedures.edition(repo, max(chosen.number - 1, 0))
        old, new = (list(procedures.rules(repo, one).values()) for one in (before, chosen))
        diff = procedures.diff(old, new, f"version {before.number}", f"version {chosen.number}")
        at = to_datetime(chosen.at) if chosen.number else None
        return Instructions(chosen.number, procedures.listing(new), diff, at)

    def proposals(self) -> list[Proposal]:
        """The learned procedures that await approval. None of them reaches a request before."""
        repo, found = self._scope.read(), []
        standing, name = repo.standing("procedure"), f"version {procedures.edition(repo).number}"
        for rule in (record for record in repo.all() if record.state == "proposed"):
            leaving = procedures.displaced(repo, rule)
            new = [old.text for old in [*standing, rule] if old not in leaving]
            diff = procedures.diff([old.text for old in standing], new, name, "proposed")
            found.append(Proposal(describe(self._scope, rule), diff))
        return found

    def approve(self, id: str) -> MemoryItem:
        """Put a proposal in force, as a new version. Running sessions get it at their next turn."""
        decided = self._scope.change(lambda edit: procedures.decide(edit, id, approved=True))
        return describe(self._scope, decided)

    def deny(self, id: str) -> MemoryItem:
        """Turn a proposal down. The same rule is not proposed again."""
        decided = self._scope.change(lambda edit: procedures.decide(edit, id, approved=False))
        return describe(self._scope, decided)

    def rollback(self, version: int) -> Instructions:
        """Make a new version with an earlier one's procedures, except those forgotten since."""
        number = require_count(version, "version")
        self._scope.change(lambda edit: procedures.roll_back(edit, number))
        return self.instructions()
