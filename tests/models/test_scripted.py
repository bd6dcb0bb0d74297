import asyncio

import pytest

import threadkeep as tk
from tests.models.driving import Driver, asking
from threadkeep._errors import ContextOverflowError, ModelError
from threadkeep._models.model import Model
from threadkeep.testing import Fault, Reply, ScriptedModel, ToolCall


def test_it_answers_as_the_loopback_server_does(serve, name, driver):
    script = [Reply("Let me look.", thinking="Hm.", calls=[ToolCall("f", {"a": 1}, "c")])] * 2
    serve(script)

    def seen(model):
        *deltas, streamed = driver.stream(model)
        whole = driver.complete(model)
        counted = driver.run(driver.rt.count_tokens(model, asking(model)))
        return deltas, counted, [(c.text, c.stop, c.usage) for c in (streamed, whole)]

    assert seen(ScriptedModel(script, name=name)) == seen(Model(name))


def test_rules_window_and_faults(name, driver):
    model = ScriptedModel([Fault(status=429), Fault(malformed=True)], name=name, window=50)
    with pytest.raises(ModelError, match="400"):
        driver.complete(model, asking(model, "lone \ud800"))
    assert model.requests[0].violations
    with pytest.raises(ContextOverflowError):
        driver.stream(model, asking(model, "long " * 99))
    for cause in ("429", "not JSON", "no reply is left"):
        with pytest.raises(ModelError, match=cause):
            driver.complete(model)


def test_a_delay_can_be_cancelled():
    model, rt = ScriptedModel([Fault(delay=600)]), Driver("async").rt
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(rt.complete(model, asking(model)), 0.01))


def test_bad_scripts_and_formats():
    with pytest.raises(tk.InputError, match="in a list"):
        ScriptedModel({"a": 1})
    with pytest.raises(tk.InputError, match="does not speak"):
        ScriptedModel(name="openai:gpt-5.6", format="anthropic")
