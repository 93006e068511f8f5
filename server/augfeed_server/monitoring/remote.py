"""Reads the metrics of a feeder in another process, through either of its ports."""

import contextlib
import http.client
import urllib.request
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

import grpc
from prometheus_client.parser import text_string_to_metric_families

from augfeed import security
from augfeed.errors import FeedError, OptionError, UnreachableError, from_status
from augfeed.replicas import Directory, Endpoint
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub
from augfeed_server.monitoring.activity import Reading

_ANSWER_SECONDS = 5
_MOST_BYTES = 16 << 20
# A proxy meant for downloads must not get in between.
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class RemoteFeeder:
    name: str
    fetch: Callable[[], str]

    def read(self) -> Reading:
        """Raises FeedError."""
        text = self.fetch()
        with contextlib.suppress(ValueError):
            reading = Reading(text_string_to_metric_families(text))
            if reading.label_values("build_info", "version"):
                return reading
        raise OptionError(f"{self.name} answers, but not with a feeder's metrics")


def find_feeders(addresses: Sequence[str], token: str | None, tls: security.TlsOption) -> list[RemoteFeeder]:
    """Those behind gRPC addresses, where a name may have several records, or behind metrics ports."""
    return [feeder for address in addresses for feeder in _find(address, token, tls)]


def grpc_feeders(addresses: Sequence[str], token: str | None, tls: security.TlsOption) -> list[RemoteFeeder]:
    directory = Directory(addresses, security.credentials(tls), security.metadata(token))
    replicas, errors = directory.find(_ANSWER_SECONDS)
    if not replicas:
        raise errors[0]
    endpoints = [replica.endpoint for replica in replicas]
    return [RemoteFeeder(_name(endpoint, endpoints), partial(_call, endpoint)) for endpoint in endpoints]


def _find(address: str, token: str | None, tls: security.TlsOption) -> list[RemoteFeeder]:
    if address.startswith(("http://", "https://")):
        return [_http_feeder(address, address)]
    try:
        return grpc_feeders([address], token, tls)
    except UnreachableError:
        if not (tls or address.startswith("unix:")):
            with contextlib.suppress(FeedError):  # else gRPC's reason says more
                return [_http_feeder(address, f"http://{address}")]
        raise


def _http_feeder(name: str, url: str) -> RemoteFeeder:
    feeder = RemoteFeeder(name, partial(_download, url))
    feeder.read()
    return feeder


def _name(endpoint: Endpoint, endpoints: Sequence[Endpoint]) -> str:
    is_alone = sum(other.address == endpoint.address for other in endpoints) == 1
    return endpoint.address if is_alone else endpoint.target.partition(":")[2]


def _call(endpoint: Endpoint) -> str:
    try:
        with endpoint.channel() as channel:
            stub = FeederStub(channel)
            return stub.GetMetrics(pb.GetMetricsRequest(), _ANSWER_SECONDS, endpoint.metadata).text
    except grpc.RpcError as error:
        raise from_status(endpoint.address, error) from None


def _download(url: str) -> str:
    try:
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix("/metrics") + "/metrics"
        with _HTTP.open(parts._replace(path=path).geturl(), timeout=_ANSWER_SECONDS) as response:
            return str(response.read(_MOST_BYTES), "utf-8", "replace")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UnreachableError(f"no answer from {url} ({getattr(error, 'reason', error)})") from None
