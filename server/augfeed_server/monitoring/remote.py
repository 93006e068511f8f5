"""Reads the metrics of a feeder in another process, through either of its ports."""

import contextlib
import http.client
import urllib.request
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

import grpc
from prometheus_client.parser import text_string_to_metric_families

from augfeed import security
from augfeed.errors import FeedError, OptionError, UnreachableError, from_status
from augfeed.replicas.discovery import Directory, Endpoint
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


def survey(
    addresses: Sequence[str], token: str | None, tls: security.TlsOption
) -> tuple[dict[str, Reading], list[FeedError]]:
    """Reads the feeders that are there now, by either port, and says why others are not."""
    readings: dict[str, Reading] = {}
    errors: list[FeedError] = []
    with ThreadPoolExecutor(len(addresses)) as threads:  # a silent one must not hold up the next
        for found, missing in threads.map(partial(_survey, token=token, tls=tls), addresses):
            readings |= found
            errors += missing
    return readings, errors


def grpc_feeders(
    addresses: Sequence[str], token: str | None, tls: security.TlsOption
) -> tuple[list[RemoteFeeder], list[FeedError]]:
    """Those that answer, and why others do not. Raises if none does."""
    directory = Directory(addresses, security.credentials(tls), security.metadata(token))
    replicas, errors = directory.find(_ANSWER_SECONDS)
    if not replicas:
        raise errors[0]
    return [RemoteFeeder(each.endpoint.address, partial(_call, each.endpoint)) for each in replicas], errors


def _survey(
    address: str, token: str | None, tls: security.TlsOption
) -> tuple[dict[str, Reading], list[FeedError]]:
    try:
        feeders, errors = _find(address, token, tls)
    except FeedError as error:
        return {}, [error]
    readings = {}
    for feeder in feeders:
        try:
            readings[feeder.name] = feeder.read()
        except FeedError as error:
            errors.append(error)
    return readings, errors


def _find(
    address: str, token: str | None, tls: security.TlsOption
) -> tuple[list[RemoteFeeder], list[FeedError]]:
    if address.startswith(("http://", "https://")):
        return [RemoteFeeder(address, partial(_download, address))], []
    try:
        return grpc_feeders([address], token, tls)
    except UnreachableError:
        if not (tls or address.startswith("unix:")):
            with contextlib.suppress(FeedError):  # else gRPC's reason says more
                feeder = RemoteFeeder(address, partial(_download, f"http://{address}"))
                feeder.read()
                return [feeder], []
        raise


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
