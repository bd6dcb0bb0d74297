import itertools
import json
import signal
import subprocess
import sys

import pytest

from tests.agent import victim
from tests.agent.kit import results_of
from threadkeep._log import clock
from threadkeep.testing import Reply, ToolCall

TOOLS = ("lookup", "mail", "refund")


def model(request):
    if results_of(request):
        return "All done."
    return Reply("On it.", [ToolCall(name) for name in TOOLS], thinking="Three things.")


@pytest.mark.parametrize("when", ["before", "after"])
def test_killed_at_every_write(serve, tmp_path, monkeypatch, when):
    server = serve(model, bind_thinking=True)
    now = clock.now
    # The survivor comes after the victim's lease has run out.
    monkeypatch.setattr(clock, "now", lambda: now() + 7200 * clock.SECOND)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, victim.__file__], **pipes) as victims:
        for write in itertools.count(1):
            folder = tmp_path / str(write)
            folder.mkdir()
            print(json.dumps([str(folder), write, when]), file=victims.stdin, flush=True)
            if (ended := int(victims.stdout.readline())) == 0:
                break
            assert ended == -signal.SIGKILL

            assert victim.work(folder).text == "All done."
            done = victim.effects(folder)
            assert (done.count("mail"), done.count("refund")) == (1, 1), write
            assert done.count("lookup") in (1, 2)
            results = sorted(result.text for result in results_of(server.requests[-1]))
            assert results == [f"{name} done" for name in TOOLS]
    # The session, a message, inputs, two replies, two leases, an approval, three starts and ends.
    assert write > 15
    assert not any(request.violations for request in server.requests)
