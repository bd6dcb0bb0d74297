import pytest

from tests.agent import victim
from tests.agent.kit import results_of
from threadkeep.testing import Reply, ToolCall

TOOLS = ("lookup", "mail", "refund")


def model(request):
    if results_of(request):
        return "All done."
    return Reply("On it.", [ToolCall(name) for name in TOOLS], thinking="Three things.")


@pytest.mark.parametrize("when", ["before", "after"])
def test_killed_at_every_write(serve, tmp_path, monkeypatch, when):
    server = serve(model, bind_thinking=True)
    killed = 0
    for folder in victim.killed_at_every_write(victim, when, tmp_path, monkeypatch):
        assert victim.work(folder).text == "All done."
        done = victim.effects(folder)
        assert (done.count("mail"), done.count("refund")) == (1, 1), folder
        assert done.count("lookup") in (1, 2)
        results = sorted(result.text for result in results_of(server.requests[-1]))
        assert results == [f"{name} done" for name in TOOLS]
        killed += 1
    # The session, a message, inputs, two replies, two leases, an approval, three starts and ends.
    assert killed >= 15
    assert not any(request.violations for request in server.requests)
