import resource
from pathlib import Path

import pytest

from tests.fuzz.kit import Findings

_ROOM = 2**30


@pytest.fixture
def findings():
    """On Linux, a huge allocation fails at once instead of being granted lazily."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    if (status := Path("/proc/self/statm")).exists() and before[0] == resource.RLIM_INFINITY:
        used = int(status.read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + _ROOM, before[1]))
    yield Findings()
    resource.setrlimit(resource.RLIMIT_AS, before)
