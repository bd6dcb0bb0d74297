"""Prometheus metrics of one process. No label holds an id."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "threadkeep_requests", "Requests.", ["method", "route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "threadkeep_request_seconds", "Time to answer.", ["method", "route"], registry=registry
        )
        self.in_flight = Gauge("threadkeep_requests_in_flight", "Open requests.", registry=registry)
        self.runs = Gauge("threadkeep_runs_in_flight", "Runs at work.", registry=registry)
