"""Seeded mutations, and a watch on what reading them does.

THREADKEEP_FUZZ multiplies the rounds, for a longer run.
"""

import copy
import os
import random
import signal
import sys
import traceback
from contextlib import contextmanager

import threadkeep as tk

SCALE = float(os.environ.get("THREADKEEP_FUZZ", "1"))
CPU_SECONDS = 2
ODD = [None, True, 0, -1, 1, 7, 2**53, 2**63 - 1, 1.5, 1e308, "", "x", "this", "\0", [], [[]], {}]
ODD += [{"x": 1}, [None], ["x", "y"], [0, 0, 0]]
# MessagePack's headers for an array, a map, text and bytes of four billion parts.
HEADERS = [bytes([kind]) + b"\xff" * 4 for kind in (0xDD, 0xDF, 0xDB, 0xC6)]


def rounds(count):
    return map(random.Random, range(int(count * SCALE)))


def places(value):
    members = value.items() if isinstance(value, dict) else enumerate(value)
    for key, member in members:
        yield value, key
        if isinstance(member, dict | list):
            yield from places(member)


def mutated(value, rng):
    """With one part removed, repeated, or replaced by an odd value or by another part."""
    root = [copy.deepcopy(value)]
    everywhere = list(places(root))
    (holder, key), (other, its) = rng.choice(everywhere), rng.choice(everywhere)
    chance = rng.random()
    if chance < 0.2 and holder is not root:
        del holder[key]
    elif chance < 0.3 and isinstance(holder, list):
        holder.insert(key, copy.deepcopy(holder[key]))
    else:
        holder[key] = copy.deepcopy(other[its] if chance < 0.45 else rng.choice(ODD))
    return root[0]


def garbled(data, rng):
    at = rng.randrange(len(data) + 1)
    middle = rng.choice([b"", rng.randbytes(1), rng.randbytes(1), rng.choice(HEADERS)])
    return data[:at] + middle + data[at + rng.choice([0, 1, 1, 1, len(data)]) :]


class Overrun(BaseException):
    pass


def _overrun(*_):
    raise Overrun


class Findings(dict):
    """The first case of each fault, by where it was raised."""

    accepted = 0
    """How many of the watched cases raised nothing."""

    @contextmanager
    def watching(self, case):
        """The limit is on CPU time, which a busy machine does not use up."""
        before = signal.signal(signal.SIGPROF, _overrun)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            yield
            self.accepted += 1
        except tk.ThreadkeepError:
            pass
        except (Exception, Overrun) as error:  # noqa: BLE001 (it is the finding)
            ours = [f for f in traceback.extract_tb(error.__traceback__) if "/src/" in f.filename]
            where = [f"{f.filename.rpartition('/threadkeep/')[2]}:{f.lineno}" for f in ours[-2:]]
            self.setdefault(" ".join(where), f"{error!r:.90} in {case!r:.120}")
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, before)
        if "this" in sys.modules:  # the module that ODD names
            self.setdefault("an import", repr(case))

    def require_none(self, *, may_refuse_all=False):
        assert not self, "\n".join(f"{where}: {what}" for where, what in sorted(self.items()))
        assert self.accepted or may_refuse_all, "Every case was refused."
