"""What is known of a model, against the price table."""

import re
import subprocess
import sys

import pytest
from genai_prices.data_snapshot import get_snapshot

import threadkeep as tk
from threadkeep._models.pricing import cost_of
from threadkeep._models.profile import default_budget, window_of

MODELS = [
    model
    for provider in get_snapshot().providers
    if provider.id in ("anthropic", "openai", "aws")
    for model in provider.models
]


def test_no_default_budget_is_over_half_of_a_listed_window():
    profiles = [tk.ModelProfile(model.id) for model in MODELS]
    windows = [(profile, window) for profile in profiles if (window := window_of(profile))]
    assert len(windows) > 50
    assert [(p.name, window) for p, window in windows if default_budget(p) > window // 2] == []


@pytest.mark.parametrize("usage", [tk.Usage(900, 50, 500, 100), tk.Usage(10, 50, 500, 0)])
def test_every_listed_model_is_priced_whatever_its_server_reports(usage):
    # The table's `regional.` stands for a region's prefix, such as `us.`.
    names = [model.id.replace("regional.", "us.") for model in MODELS]
    costs = {name: cost_of(tk.ModelProfile(name), usage, long_cache=True) for name in names}
    chat = [name for name in names if re.search(r"claude|nova|^gpt-\d|^o\d", name)]
    assert len(chat) > 100
    assert [name for name in chat if not costs[name]] == []
    assert all(cost is None or cost >= 0 for cost in costs.values())
    assert cost_of(tk.ModelProfile("own", prices=tk.Prices(1, 0, cache_read=0)), usage) > 0


def test_a_request_for_a_well_known_model_loads_nothing_heavy():
    code = """
import sys, threadkeep as tk
session = tk.open(":memory:").session("s")
session.append({"role": "user", "content": "Hello."})
session.context("anthropic", model="claude-opus-5")
session.context("openai-responses", model="gpt-5.6-sol")
print([name for name in ("genai_prices", "pydantic", "numpy") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    "make",
    [
        lambda: tk.Prices(-1, 1),
        lambda: tk.Prices(1, None),
        lambda: tk.Prices(1, 1, cache_read="0.1"),
        lambda: tk.ModelProfile("m", prices={"input": 1}),
        lambda: tk.ModelProfile("m", cache_markers="no"),
    ],
)
def test_facts_that_make_no_sense_are_refused(make):
    with pytest.raises(tk.InputError):
        make()
