"""Finds the feeders behind a Loader's addresses."""

import contextlib
import queue
import re
import socket
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import grpc

from augfeed.errors import FeedError, MismatchError, OptionError, RefusedError, UnreachableError, from_status
from augfeed.private_feeder import PrivateAddress
from augfeed.security import Metadata, found_metadata
from augfeed.state import differing_parts
from augfeed.threads import call_aside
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

    given: str  # by the user
    target: str  # for gRPC
    is_one_of_several: bool  # the host has several DNS records of this IP version
    credentials: grpc.ChannelCredentials | None
    given_metadata: Metadata  # empty unless the user gave a token

    @property
    def metadata(self) -> Metadata:
        """A token is looked up for each call, as a feeder makes a new one whenever it starts."""
        return self.given_metadata or found_metadata(self.target)

    @property
    def family(self) -> str:
        return self.target.partition(":")[0]

    @property
    def address(self) -> str:
        """For messages, which must say which replica is meant."""
        return f"{self.given} ({self.target.partition(':')[2]})" if self.is_one_of_several else self.given

    def channel(self) -> grpc.Channel:
        # A certificate is for the name, not for the number that it resolves to.
        authority = "localhost" if self.given.startswith("unix:") else self.given
        options = [*_OPTIONS, ("grpc.default_authority", authority)]
        if self.credentials is None:
            return grpc.insecure_channel(self.target, options)
        return grpc.secure_channel(self.target, self.credentials, options)


_Failure = tuple[Endpoint, FeedError]


@dataclass(frozen=True)
class Replica:
    endpoint: Endpoint
    description: pb.DescribeResponse
    revision: str = ""  # of the job's feed there

    def feed(self, name: str | None) -> pb.Feed:
        feeds = {feed.name: feed for feed in self.description.feeds}
        if name is None and len(feeds) == 1:
            return self.description.feeds[0]
        if not isinstance(name, str) or name not in feeds:
            problem = "has several feeds, so name one with feed=" if name is None else f"has no feed {name!r}"
            raise OptionError(f"{self.endpoint.address} {problem}; its feeds are {', '.join(feeds)}")
        return feeds[name]

    def derived(
        self, name: str | None, choices: pb.Choices, seconds: float, fingerprint: str = "", revision: str = ""
    ) -> pb.Feed:
        """The feed under a job's choices. A running job says which it has, to keep it after a reload."""
        if self.description.minor_version < wire.MINOR_VERSION:  # it would ignore what it does not know
            raise RefusedError(f"the feeder at {self.endpoint.address} is older than this client: upgrade it")
        described = {(feed.name, feed.fingerprint, feed.revision) for feed in self.description.feeds}
        if not choices.ByteSize() and (not fingerprint or (name, fingerprint, revision) in described):
            return self.feed(name)
        name = name if fingerprint else self.feed(name).name
        request = pb.DeriveRequest(
            feed=name or "", choices=choices, fingerprint=fingerprint, revision=revision
        )
        return call_aside(_derive, self.endpoint, request, seconds)

    def require_like(self, model: pb.Feed, choices: pb.Choices, seconds: float, revision: str) -> "Replica":
        """Raises unless it would give the same bytes from the same truth. The result has its revision."""
        feed = self.derived(model.name, choices, seconds, model.fingerprint, revision)
        where = f"feed {model.name} at {self.endpoint.address}"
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
        return replace(self, revision=feed.revision)


class Directory:
    def __init__(
        self,
        addresses: Sequence[str],
        credentials: grpc.ChannelCredentials | None,
        metadata: Metadata,
    ) -> None:
        for address in addresses or [""]:
            port = (
                re.fullmatch(r"unix:.+|[^/\s]+:([0-9]{1,5})", address) if isinstance(address, str) else None
            )
            if port is None or int(port[1] or 0) > 65535:
                raise OptionError(f"the address {address!r} is neither HOST:PORT nor unix:PATH")
        self._addresses, self._credentials, self._metadata = addresses, credentials, metadata
        self.private_feeders = [each.feeder for each in addresses if isinstance(each, PrivateAddress)]

    def find(self, seconds: float, known: Collection[str] = ()) -> tuple[list[Replica], list[FeedError]]:
        """Asks every target but those known at once: the feeders, and why others are missing."""
        for feeder in () if known else self.private_feeders:
            feeder.require_alive()  # it will not come back, so waiting is of no use
        endpoints: list[Endpoint] = []
        errors: list[FeedError] = []
        for address in dict.fromkeys(self._addresses):
            try:
                endpoints += [each for each in self._endpoints(address) if each.target not in known]
            except (OSError, UnicodeError) as error:
                errors.append(UnreachableError(f"cannot find the host of {address} ({error})"))
        answers, failures = call_aside(_describe, endpoints, seconds)
        replicas: dict[str, Replica] = {}
        for replica in answers:
            replicas.setdefault(replica.description.instance, replica)
        return list(replicas.values()), errors + _worth_telling(failures, answers)

    def _endpoints(self, address: str) -> list[Endpoint]:
        targets = _resolve(address)
        families = Counter(target.partition(":")[0] for target in targets)
        return [
            Endpoint(
                address, target, families[target.partition(":")[0]] > 1, self._credentials, self._metadata
            )
            for target in targets
        ]


def _describe(endpoints: Sequence[Endpoint], seconds: float) -> tuple[list[Replica], list[_Failure]]:
    answers: list[Replica] = []
    failures: list[_Failure] = []
    with contextlib.ExitStack() as channels:
        calls = [
            FeederStub(channels.enter_context(endpoint.channel())).Describe.future(
                pb.DescribeRequest(), seconds, endpoint.metadata
            )
            for endpoint in endpoints
        ]
        _await_answers(calls)
        for endpoint, call in zip(endpoints, calls, strict=True):
            if call.cancel():
                failures.append((endpoint, UnreachableError(f"no answer from {endpoint.address}")))
                continue
            try:
                answers.append(Replica(endpoint, call.result()))
            except grpc.RpcError as error:
                failures.append((endpoint, from_status(endpoint.address, error)))
    return answers, failures


def _derive(endpoint: Endpoint, request: pb.DeriveRequest, seconds: float) -> pb.Feed:
    try:
        with endpoint.channel() as channel:
            feed: pb.Feed = FeederStub(channel).Derive(request, seconds, endpoint.metadata).feed
            return feed
    except grpc.RpcError as error:
        # Without a fingerprint to differ from, a failed precondition is the dataset's.
        unfit = error.code() == grpc.StatusCode.FAILED_PRECONDITION and not request.fingerprint
        if unfit or error.code() == grpc.StatusCode.PERMISSION_DENIED:
            raise OptionError(f"{endpoint.address}: {error.details()}") from None
        raise from_status(endpoint.address, error) from None


def _worth_telling(failures: Sequence[_Failure], answers: Sequence[Replica]) -> list[FeedError]:
    """One reason for an address that gave no feeder, and one for each missing replica of the others.

    A family in which no record answers, such as the IPv6 of localhost, is no missing replica.
    """
    answered = {(each.endpoint.given, each.endpoint.family) for each in answers}
    served = {address for address, _ in answered}
    reasons: dict[str, FeedError] = {}
    for endpoint, error in failures:
        if (endpoint.given, endpoint.family) in answered:
            reasons[endpoint.address] = error
        # Of a name's records, one that refuses says more than one that is silent.
        elif endpoint.given not in served and (
            endpoint.given not in reasons or not isinstance(error, UnreachableError)
        ):
            reasons[endpoint.given] = error
    return list(reasons.values())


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
