"""Keeps a job on one version of its disparity or flow, of which a fingerprint covers only a part."""

from collections.abc import Sequence

import grpc

from augfeed.errors import FeedError, MismatchError, UnreachableError, from_status
from augfeed.replicas.discovery import Endpoint, Replica
from augfeed.threads import call_aside
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub


class DigestPendingError(UnreachableError):
    """A replica cannot be used until it, or the job's feeder, has read all its truth."""


class TruthVersion:
    """Feeders with one revision read the very same files. Any other has to show the same digest."""

    def __init__(self, feed: pb.Feed, choices: pb.Choices) -> None:
        self._feed, self._choices = feed, choices
        self._digest = ""
        self._alike = {feed.revision}
        self._revisions: dict[str, str] = {}  # the one that the job uses, by instance

    def revision_at(self, replica: Replica) -> str:
        """What to ask it for, so that a reload there does not change what the job gets."""
        return self._revisions.get(replica.description.instance, self._feed.revision)

    def learn(self, replicas: Sequence[Replica], seconds: float) -> None:
        """Takes the digest if one of the job's feeders has it anyway. It may come back on other files."""
        if self._feed.revision:
            self._ask_ours(replicas, seconds, read=False)

    def sift(
        self, found: Sequence[Replica], in_use: Sequence[Replica], errors: list[FeedError], seconds: float
    ) -> list[Replica]:
        """Those found that have the job's truth. Why the others are left out goes into `errors`."""
        ours = [each for each in (*in_use, *found) if each.revision in self._alike]
        others = [each for each in found if each.revision not in self._alike]
        failure = self._ask_ours(ours, seconds, read=True) if others else None
        for replica in others:
            try:
                self._compare(replica, seconds, failure, has_witness=bool(ours))
                self._alike.add(replica.revision)
            except FeedError as error:
                errors.append(error)
        usable = [each for each in found if each.revision in self._alike]
        self._revisions |= {each.description.instance: each.revision for each in usable}
        return usable

    def _compare(
        self, replica: Replica, seconds: float, failure: FeedError | None, has_witness: bool
    ) -> None:
        where = f"feed {self._feed.name} at {replica.endpoint.address}"
        if not (self._digest or has_witness):
            raise MismatchError(
                f"{where} has other files of truth, or the same written again, and the job's feeder is gone "
                "without a digest to compare them with; start a new Loader, which can load this one's state"
            )
        theirs = self._ask(replica, seconds, read=True)
        if failure:
            raise UnreachableError(f"{where} cannot be compared with the job's truth: {failure}")
        if not (theirs and self._digest):
            raise DigestPendingError(f"{where} cannot be used until its truth has been compared")
        if theirs != self._digest:
            raise MismatchError(
                f"{where} has other truth: the digest of its disparity or flow is {theirs[:16]}, "
                f"not {self._digest[:16]}"
            )

    def _ask_ours(self, replicas: Sequence[Replica], seconds: float, *, read: bool) -> FeedError | None:
        """Asks until one of them answers, since one reading is enough. Returns why none has."""
        failure = None
        for replica in () if self._digest else replicas:
            try:
                self._digest = self._ask(replica, seconds, read=read) or self._digest
                return None
            except FeedError as error:
                failure = error
        return failure

    def _ask(self, replica: Replica, seconds: float, *, read: bool) -> str:
        request = pb.DigestTruthRequest(
            feed=self._feed.name,
            fingerprint=self._feed.fingerprint,
            choices=self._choices,
            revision=replica.revision,
            without_reading=not read,
        )
        return call_aside(_digest_at, replica.endpoint, request, seconds)


def _digest_at(endpoint: Endpoint, request: pb.DigestTruthRequest, seconds: float) -> str:
    try:
        with endpoint.channel() as channel:
            return FeederStub(channel).DigestTruth(request, seconds, endpoint.metadata).digest
    except grpc.RpcError as error:
        raise from_status(endpoint.address, error) from None
