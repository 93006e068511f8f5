"""Finds the replicas that hang, by asking each for the whole batch that the trainer waits for.

Silence alone says little: a replica may have no rows in that batch, or all may share the storage that hangs.
"""

import contextlib
import queue
import secrets
import threading
import time
from collections.abc import Iterator, Sequence

import grpc

from augfeed.replicas.discovery import Endpoint, Replica
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub

_STALL_SECONDS = 3
_GRACE_SECONDS = 1
_FIRST_REST, _LONGEST_REST = 2, 120  # seconds


class Probe:
    """Receives a job's first batch from one feeder, and drops it."""

    def __init__(self, endpoint: Endpoint, job: pb.Open) -> None:
        self.passed_at: float | None = None
        self.has_failed = False
        self._job = pb.Open()
        self._job.CopyFrom(job)
        self._job.MergeFrom(
            pb.Open(job=secrets.token_hex(8), trainer=f"{job.trainer[:120]} (probe)", window=1)
        )
        self._end: queue.SimpleQueue[None] = queue.SimpleQueue()
        threading.Thread(target=self._keep, args=(endpoint,), name="augfeed-probe", daemon=True).start()

    def close(self) -> None:
        self._end.put(None)

    def _keep(self, endpoint: Endpoint) -> None:
        """Holds the connection. Closing it ends the stream, also that of a feeder which is frozen."""
        # No thread can be started while Python exits.
        with contextlib.suppress(RuntimeError), endpoint.channel() as channel:
            threading.Thread(
                target=self._run, args=(channel, endpoint), name="augfeed-probe", daemon=True
            ).start()
            self._await_end()

    def _run(self, channel: grpc.Channel, endpoint: Endpoint) -> None:
        rows = 0
        with contextlib.suppress(grpc.RpcError, ValueError, RuntimeError):  # the channel may be closed by now
            for response in FeederStub(channel).Stream(self._requests(), metadata=endpoint.metadata):
                rows += response.piece.rows
                if 0 < response.piece.batch_rows <= rows:
                    self.passed_at = time.monotonic()
                    break
        self.has_failed = self.passed_at is None
        self.close()

    def _requests(self) -> Iterator[pb.StreamRequest]:
        yield pb.StreamRequest(open=self._job)
        self._await_end()

    def _await_end(self) -> None:
        self._end.put(self._end.get())  # for the other thread that waits


class Stall:
    """One wait for a batch."""

    def __init__(self, usual_wait: float) -> None:
        # Probes add to the load, so a job that is used to long waits holds them back for longer.
        self._tolerance = max(_STALL_SECONDS, 3 * usual_wait)
        self._probes: list[tuple[Replica, Probe]] = []
        self.since = self._probed_at = time.monotonic()

    def restart(self) -> None:
        """New streams are not to blame for the wait so far."""
        self.close()
        self.since = time.monotonic()

    def hung(self, replicas: Sequence[Replica], job: pb.Open) -> list[Replica]:
        """Those that have not made the job's first batch, well after another has."""
        now = time.monotonic()
        if not self._probes and now - self.since >= self._tolerance:
            self._probed_at, self._probes = now, [(each, Probe(each.endpoint, job)) for each in replicas]
        first = min((probe.passed_at for _, probe in self._probes if probe.passed_at), default=now)
        if now - first < max(_GRACE_SECONDS, first - self._probed_at):
            return []
        return [replica for replica, probe in self._probes if probe.passed_at is None]

    def close(self) -> None:
        while self._probes:
            self._probes.pop()[1].close()


class ExcludedReplica:
    """A replica that a job has left. It may come back once it makes the batch that it hung on."""

    def __init__(self, job: pb.Open, times_before: int) -> None:
        self._probe: Probe | None = None
        self._job = pb.Open()
        self._job.CopyFrom(job)
        # Each hang holds the job up, so one that hangs again and again is left for longer.
        self._rest_until = time.monotonic() + min(_FIRST_REST * 2 ** min(times_before, 10), _LONGEST_REST)

    def is_over(self, replica: Replica) -> bool:
        if self._probe is None or self._probe.has_failed:
            if time.monotonic() >= self._rest_until:
                self._probe = Probe(replica.endpoint, self._job)
            return False
        return self._probe.passed_at is not None

    def close(self) -> None:
        if self._probe:
            self._probe.close()
