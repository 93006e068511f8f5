"""Whether the feeds can serve, told alike by gRPC health, /readyz and a metric."""

import threading

from grpc_health.v1 import health, health_pb2

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.monitoring.metrics import Metrics

FEEDER_SERVICE = pb.DESCRIPTOR.services_by_name["Feeder"].full_name
STATES = ("opening", "serving", "unreadable", "stopping", "failed")


class Health:
    """Goes from "opening" to "serving" to "stopping", or to "failed" with a GPU or a worker.

    While storage is down, it is "unreadable".
    """

    def __init__(self, metrics: Metrics) -> None:
        self.servicer, self._metrics = health.HealthServicer(), metrics
        self._lock = threading.Lock()
        self.become("opening")

    @property
    def ready(self) -> bool:
        return self.state == "serving"

    def become(self, state: str, *, only_from: str | None = None) -> bool:
        """Whether it did."""
        with self._lock:
            if only_from and self.state != only_from:
                return False
            self.state: str = state
            self._metrics.ready.set(self.ready)
            for each in STATES:
                self._metrics.state.labels(each).set(each == state)
            statuses = health_pb2.HealthCheckResponse
            for service in (health.OVERALL_HEALTH, FEEDER_SERVICE):
                self.servicer.set(service, statuses.SERVING if self.ready else statuses.NOT_SERVING)
            return True
