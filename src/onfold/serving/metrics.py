"""Prometheus metrics. No label holds anything that a client wrote."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import Scope


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("onfold_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram("onfold_request_seconds", "Time to answer.", ["route"], registry=registry)
        self.texts = Counter("onfold_texts", "Texts classified.", registry=registry)
        self.flagged = Counter("onfold_flagged", "Texts flagged.", registry=registry)
        self.disagreements = Counter(
            "onfold_shadow_disagreements",
            "Texts on which the guard and the model differ, in shadow mode.",
            registry=registry,
        )
        self.waiting = Gauge("onfold_waiting", "Requests in the queue.", registry=registry)
        self.batch = Histogram(
            "onfold_batch_texts", "Texts in a batch.", buckets=(1, 2, 4, 8, 16, 32, 64), registry=registry
        )

    def count_request(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)
