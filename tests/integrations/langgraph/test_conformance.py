import asyncio

from langgraph.checkpoint.conformance import checkpointer_test, validate

from threadkeep.integrations.langgraph import ThreadkeepSaver


def test_every_capability_passes(any_store):
    @checkpointer_test(name="ThreadkeepSaver")
    async def factory():
        yield ThreadkeepSaver(any_store)

    results = asyncio.run(validate(factory)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81
    assert sum(result.tests_skipped for result in results) == 0
