import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.models.driving import CAPTURE, NAMES, Driver


@pytest.fixture(params=["sync", "async"])
def driver(request):
    return Driver(request.param)


@pytest.fixture(params=NAMES, ids=lambda name: name.partition(":")[0])
def name(request):
    return request.param


@pytest.fixture
def spans(monkeypatch):
    monkeypatch.delenv(CAPTURE, raising=False)
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global provider can be set only once in a process.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return lambda: [
        span
        for span in exporter.get_finished_spans()
        if span.instrumentation_scope.name == "threadkeep"
    ]
