"""Finds the feeders behind a Loader's addresses, and shares the blocks out among them."""

import contextlib
import hashlib
import queue
import re
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import grpc

from augfeed.errors import FeedError, MismatchError, OptionError, UnreachableError, from_status
from augfeed.state import differing_parts
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub

_GRACE_SECONDS = 1
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),  # a proxy meant for downloads must not get in between
    ("grpc.use_local_subchannel_pool", 1),  # each channel is a connection of its own
    ("grpc.max_receive_message_length", 256 << 20),
    ("grpc.keepalive_time_ms", wire.KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", wire.KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", wire.KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
)


@dataclass(frozen=True)
class Endpoint:
    """One of the places that an address stands for."""

    address: str
    target: str  # for gRPC
    credentials: grpc.ChannelCredentials | None
    metadata: tuple[tuple[str, str], ...]

    def channel(self) -> grpc.Channel:
        # A certificate is for the name, not for the number that it resolves to.
        authority = "localhost" if self.address.startswith("unix:") else self.address
        options = [*_OPTIONS, ("grpc.default_authority", authority)]
        if self.credentials is None:
            return grpc.insecure_channel(self.target, options)
        return grpc.secure_channel(self.target, self.credentials, options)


@dataclass(frozen=True)
class Replica:
    endpoint: Endpoint
    description: pb.DescribeResponse

    def feed(self, name: str | None) -> pb.Feed:
        feeds = {feed.name: feed for feed in self.description.feeds}
        if name is None and len(feeds) == 1:
            return self.description.feeds[0]
        if not isinstance(name, str) or name not in feeds:
            problem = "has several feeds, so name one with feed=" if name is None else f"has no feed {name!r}"
            raise OptionError(f"{self.endpoint.address} {problem}; its feeds are {', '.join(feeds)}")
        return feeds[name]

    def require_like(self, model: pb.Feed) -> None:
        """Raises unless it would give the same bytes."""
        feed, where = self.feed(model.name), f"feed {model.name} at {self.endpoint.address}"
        if feed.fingerprint != model.fingerprint:
            cause = differing_parts(feed.fingerprint, model.fingerprint)
            raise MismatchError(
                f"{where} has the fingerprint {feed.fingerprint}, not {model.fingerprint} ({cause})"
            )
        if feed.device != model.device:
            raise MismatchError(
                f"{where} renders on {feed.device}, not {model.device}, and would round differently"
            )
        if feed.decoder != model.decoder:
            raise MismatchError(
                f"{where} decodes with {feed.decoder}, not {model.decoder}, and would give other pixels"
            )
        if feed.pixels != model.pixels:
            raise MismatchError(f"{where} subtracts another mean")


class Directory:
    def __init__(
        self,
        addresses: Sequence[str],
        credentials: grpc.ChannelCredentials | None,
        metadata: tuple[tuple[str, str], ...],
    ) -> None:
        for address in addresses or [""]:
            port = (
                re.fullmatch(r"unix:.+|[^/\s]+:([0-9]{1,5})", address) if isinstance(address, str) else None
            )
            if port is None or int(port[1] or 0) > 65535:
                raise OptionError(f"the address {address!r} is neither HOST:PORT nor unix:PATH")
        self._addresses, self._credentials, self._metadata = addresses, credentials, metadata

    def find(self, seconds: float, known: Collection[str] = ()) -> tuple[list[Replica], list[FeedError]]:
        """Asks every target but those known at once: the feeders, and why addresses gave none."""
        replicas: dict[str, Replica] = {}
        errors: dict[str, FeedError] = {}
        endpoints = []
        for address in self._addresses:
            try:
                targets = [target for target in _resolve(address) if target not in known]
                endpoints += [
                    Endpoint(address, target, self._credentials, self._metadata) for target in targets
                ]
            except (OSError, UnicodeError) as error:
                errors[address] = UnreachableError(f"cannot find the host of {address} ({error})")
        answered = set()
        with contextlib.ExitStack() as channels:
            stubs = [FeederStub(channels.enter_context(endpoint.channel())) for endpoint in endpoints]
            calls = [stub.Describe.future(pb.DescribeRequest(), seconds, self._metadata) for stub in stubs]
            _await_answers(calls)
            for endpoint, call in zip(endpoints, calls, strict=True):
                if call.cancel():
                    errors.setdefault(
                        endpoint.address, UnreachableError(f"no answer from {endpoint.address}")
                    )
                    continue
                try:
                    replicas.setdefault(call.result().instance, Replica(endpoint, call.result()))
                    answered.add(endpoint.address)
                except grpc.RpcError as error:
                    # Of a name's records, one that refuses says more than one that is silent.
                    if isinstance(errors.get(endpoint.address), UnreachableError | None):
                        errors[endpoint.address] = from_status(endpoint.address, error)
        return list(replicas.values()), [
            error for address, error in errors.items() if address not in answered
        ]


def _await_answers(calls: Sequence[Any]) -> None:
    """Once one feeder has answered, silent ones get only a moment more."""
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for call in calls:
        call.add_done_callback(finished.put)
    grace = None
    with contextlib.suppress(queue.Empty):
        for _ in calls:
            if finished.get(timeout=grace).code() == grpc.StatusCode.OK:
                grace = _GRACE_SECONDS


def _resolve(address: str) -> list[str]:
    if address.startswith("unix:"):
        return [address]
    host, _, port = address.rpartition(":")
    records = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    return sorted(
        {
            f"ipv4:{place[0]}:{port}" if family == socket.AF_INET else f"ipv6:[{place[0]}]:{port}"
            for family, *_, place in records
        },
        reverse=True,
    )


def share_buckets(instances: Sequence[str]) -> list[list[int]]:
    """Each replica's buckets, by rendezvous hashing: all jobs agree, and few move when a replica does."""
    shares: dict[str, list[int]] = {instance: [] for instance in instances}
    for bucket in range(wire.BUCKETS):
        _, winner = max((hashlib.sha256(f"{bucket} {name}".encode()).digest(), name) for name in instances)
        shares[winner].append(bucket)
    return list(shares.values())
