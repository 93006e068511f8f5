"""The feeders that one job may use: those that serve its feed alike, as they die, hang and appear."""

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import grpc

from augfeed import forking
from augfeed.errors import FeedError, MismatchError, UnreachableError, from_status
from augfeed.replicas.discovery import Directory, Endpoint, Replica
from augfeed.replicas.probes import ExcludedReplica
from augfeed.replicas.retrying import RetryBudget
from augfeed.replicas.truth import DigestPendingError, TruthVersion
from augfeed.threads import call_aside
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub

log = logging.getLogger("augfeed")

_WATCH_SECONDS = 3

Answer = TypeVar("Answer")


class Cluster:
    def __init__(self, directory: Directory, feed: str | None, timeout: float, choices: pb.Choices) -> None:
        """Waits for a feeder. Those that answer first must all agree, as nothing says which is right."""
        self._directory, self._timeout, self._said, self._choices = directory, timeout, set[str](), choices
        budget = RetryBudget(timeout)
        while True:
            replicas, errors = directory.find(budget.for_one_try())
            try:
                if not replicas:
                    raise _passing(errors)
                self.feed = replicas[0].derived(feed, choices, budget.for_one_try())
                revision, self._truth = self.feed.revision, TruthVersion(self.feed, choices)
                replicas = [replace(replicas[0], revision=revision)] + [
                    replica.require_like(self.feed, choices, budget.for_one_try(), revision)
                    for replica in replicas[1:]
                ]
                doubts: list[FeedError] = []
                replicas = self._truth.sift(replicas, (), doubts, budget.for_one_try())
                if mismatch := next((each for each in doubts if isinstance(each, MismatchError)), None):
                    raise mismatch
                break
            except UnreachableError as error:
                budget.pause_after(error)
        self.warn(errors + doubts)
        self._truth.learn(replicas, _WATCH_SECONDS)
        self.replicas = replicas
        self.grown = False  # a usable feeder is not among `replicas`; no Event, which Ctrl-C can lock
        self._excluded: dict[str, ExcludedReplica] = {}  # by instance
        self._times_left = Counter[str]()
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="augfeed-watch", daemon=True)
        self._watcher.start()
        for feeder in directory.private_feeders:
            feeder.join(self)

    def refresh(self, seconds: float) -> None:
        self.replicas = self._find_usable(seconds)
        for replica in self.replicas:  # with no other left, one that hung is worth waiting for
            if excluded := self._excluded.pop(replica.description.instance, None):
                excluded.close()
        self.grown = False

    def leave(self, replica: Replica, job: pb.Open) -> None:
        """Does without a replica that hangs on the job's first batch, until it makes that batch."""
        name = replica.description.instance
        self._excluded[name] = ExcludedReplica(job, self._times_left[name])
        self._times_left[name] += 1
        self.replicas = [other for other in self.replicas if other.description.instance != name]
        log.warning(
            "%s does not make a batch that another feeder does; going on without it until it can",
            replica.endpoint.address,
        )

    def list_samples(self) -> tuple[list[str], list[str]]:
        """The names and the source ids."""
        feed = self.feed
        request = pb.ListSamplesRequest(feed=feed.name, fingerprint=feed.fingerprint, choices=self._choices)
        pages = self.ask(lambda stub, metadata: list(stub.ListSamples(request, metadata=metadata)))
        return [name for page in pages for name in page.names], [
            id_ for page in pages for id_ in page.source_ids
        ]

    def ask(self, call: Callable[[FeederStub, Any], Answer]) -> Answer:
        """Makes a call, with the token's metadata, on any usable feeder. It waits for one to be there."""
        forking.require_unforked()
        budget = RetryBudget(self._timeout)
        while True:
            try:
                endpoint = self._find_usable(budget.for_one_try())[0].endpoint
                return cast(Answer, call_aside(_call, endpoint, call))
            except grpc.RpcError as error:
                budget.pause_after(_passing([from_status(endpoint.address, error)]))
            except UnreachableError as error:
                budget.pause_after(error)

    def close(self) -> None:
        self._closed.set()
        for feeder in self._directory.private_feeders:
            feeder.leave(self)

    def _find_usable(self, seconds: float) -> list[Replica]:
        """Asks again who is there. Raises if nobody is."""
        replicas, errors = self._directory.find(seconds)
        if not (usable := self._alike(replicas, (), errors, seconds)):
            raise _passing(errors)
        self.warn(errors)
        return [each for each in usable if each.description.instance not in self._excluded] or usable

    def _alike(
        self, found: Sequence[Replica], in_use: Sequence[Replica], errors: list[FeedError], seconds: float
    ) -> list[Replica]:
        usable = []
        for replica in found:
            try:
                revision = self._truth.revision_at(replica)
                usable.append(replica.require_like(self.feed, self._choices, seconds, revision))
            except FeedError as error:
                errors.append(error)
        return self._truth.sift(usable, in_use, errors, seconds)

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_SECONDS):
            with contextlib.suppress(RuntimeError):  # gRPC can start no thread while Python exits
                self._look_for_more()
                self._truth.learn(self.replicas, _WATCH_SECONDS)
        for excluded in list(self._excluded.values()):
            excluded.close()

    def _look_for_more(self) -> None:
        found, _ = self._directory.find(_WATCH_SECONDS, {each.endpoint.target for each in self.replicas})
        refusals: list[FeedError] = []
        for replica in self._alike(found, self.replicas, refusals, _WATCH_SECONDS):
            name = replica.description.instance
            if (excluded := self._excluded.get(name)) and excluded.is_over(replica):
                log.info("%s makes batches again", replica.endpoint.address)
                self._excluded.pop(name, None)
            if name not in {*self._excluded.copy(), *(each.description.instance for each in self.replicas)}:
                self.grown = True
        self.warn(refusals)

    def warn(self, errors: Sequence[FeedError]) -> None:
        for error in errors:
            if (message := str(error)) not in self._said:
                self._said.add(message)
                level = logging.INFO if isinstance(error, DigestPendingError) else logging.WARNING
                log.log(level, "%s; going on without that feeder", message)


def _call(endpoint: Endpoint, call: Callable[[FeederStub, Any], Answer]) -> Answer:
    with endpoint.channel() as channel:
        return call(FeederStub(channel), endpoint.metadata)


def _passing(errors: Sequence[FeedError]) -> UnreachableError:
    """Joins the reasons why no feeder is usable. Raises one instead if waiting can mend none."""
    if not any(isinstance(error, UnreachableError) for error in errors):
        raise errors[0] from None
    return UnreachableError("; ".join(map(str, errors)))
