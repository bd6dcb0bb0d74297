"""Schemathesis against every documented operation. THREADKEEP_FUZZ sets the examples for each."""

import os

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.server import world as worlds
from tests.server.kit import TOKEN, ok

EXAMPLES = int(os.environ.get("THREADKEEP_FUZZ", "6"))


@pytest.mark.slow
def test_no_request_causes_a_server_error(start):
    site = start(worlds.agent())
    world = worlds.populate(site)
    schema = schemathesis.openapi.from_dict(ok(site.client().get("/openapi.json")))
    operations = [result.ok() for result in schema.get_all_operations()]
    # Made-up ids would stop nearly every request at a 404, and deleting comes last for that reason.
    operations.sort(key=lambda o: (o.path == "/v1/erase", o.method == "delete", -len(o.path)))
    headers = {"Authorization": f"Bearer {TOKEN}", "x-memory-user-id": "mina"}
    statuses, faults = set(), {}

    def exercise(operation):
        real = world.ids | {"id": world.memory if "memory" in operation.path else world.call}
        modes = [operation.as_strategy(generation_mode=mode) for mode in GenerationMode]

        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(st.one_of(modes), st.booleans())
        def attempt(case, made_up):
            for name in real.keys() & (case.path_parameters or {}):
                if name == "session" or not made_up:
                    case.path_parameters[name] = real[name]
            for name in [name for name in case.headers or () if name.startswith("x-memory")]:
                del case.headers[name]
            answer = case.call(base_url=site.url, headers=headers)
            statuses.add(answer.status_code)
            if answer.status_code >= 500:
                faults[operation.label] = (case.path_parameters, case.query, case.body)
            elif operation.path.startswith("/v1/") and not operation.path.endswith("/events"):
                case.validate_response(answer, checks=[response_schema_conformance])

        attempt()

    for operation in operations:
        exercise(operation)
    assert not faults
    assert {200, 400, 404} <= statuses
