"""Three agents, one under another, in processes that are killed at a chosen write."""

from pathlib import Path

import threadkeep as tk
from tests.agent import victim
from tests.agent.kit import calling, results_of
from threadkeep.testing import ScriptedModel


def work(folder, watch=lambda store: None):
    def agent(effect, steps, *tools, approval=False):
        def script(request):
            return steps[len(results_of(request)) + ("no valid result" in str(request.body))]

        act = tk.tool(lambda: victim.act(folder, effect), name=effect, approval=approval)
        model = ScriptedModel(script, window=100_000)
        return tk.Agent(model, tools=[act, *tools], lease_ttl=3600)

    def under(worker, result):
        return tk.subagent(worker, description="Helps.", result=result)

    ask = calling("agent", task="Refund.")
    bottom = agent("refund", [calling("refund"), "Nine.", "9"], approval=True)
    middle = agent("mail", [calling("mail"), ask, "Refunded."], under(bottom, int))
    top = agent("file", [ask, calling("file"), "All done."], under(middle, str))
    with tk.open(Path(folder, "agent.db"), durability="process") as store:
        watch(store)
        session = store.session("s", user="mina")
        session.pin("Be careful.")
        return victim.see_through(top, session, folder), len(store.sessions(subagents=True))


if __name__ == "__main__":
    victim.serve(work)
