"""Gets a job the batch at any place, over whichever feeders are alive, and prefetches the next ones."""

import logging
import math
import os
import time

from augfeed.batch import Batch
from augfeed.batches.partial_batch import Form
from augfeed.errors import FeedError, FullError, OptionError, UnreachableError
from augfeed.replicas.cluster import Cluster
from augfeed.replicas.discovery import Replica
from augfeed.replicas.probes import Stall
from augfeed.replicas.retrying import RetryBudget
from augfeed.replicas.shares import share_lanes
from augfeed.state import Cursor
from augfeed.stream.assembly import Assembly, Delivery
from augfeed.stream.lane import GOODBYE_SECONDS, LaneConnection
from augfeed.stream.pace import Pace
from augfeed.threads import call_aside
from augfeed.transport.cuda_buffers import CudaBuffers
from augfeed.transport.cuda_memory import CudaMemory
from augfeed.transport.shared_memory import SharedMemory
from augfeed_protos.text import escaped
from augfeed_protos.v1 import feeder_pb2 as pb

log = logging.getLogger("augfeed")

_REPORT_SECONDS = 1  # a blocked trainer says so this often
_OPEN_SECONDS = 5  # for one of several replicas to admit a stream


class Receiver:
    """Any failure closes all streams. New ones start at the first batch that the trainer has not had."""

    def __init__(
        self,
        cluster: Cluster,
        job: pb.Open,
        form: Form,
        *,
        transport: str,
        delivery: Delivery,
        connections: int,
        timeout: float,
    ) -> None:
        self._cluster, self._job, self._form, self._delivery = cluster, job, form, delivery
        self._cuda = delivery if isinstance(delivery, CudaBuffers) else None
        self._wanted_transport, self._connections, self._timeout = transport, connections, timeout
        self.transport = transport
        self._assembly = self._new_assembly()
        self._lanes: dict[LaneConnection, str] = {}  # and the instance that each leads to
        self._pace = Pace(cluster.feed, job)
        self._cursor: Cursor | None = None  # of the batch that the lanes bring next
        self._memories: dict[str, SharedMemory | None] = {}  # by instance
        self._in_doubt = False  # the last opening failed, so the feeders that we know of may be gone
        self._pid, self._closed = os.getpid(), False

    def start(self, cursor: Cursor) -> None:
        budget = RetryBudget(self._timeout)
        while cursor != self._cursor:
            try:
                self._open(cursor, budget)
            except UnreachableError as error:
                budget.pause_after(error)

    def take(self, cursor: Cursor) -> tuple[Batch, Cursor]:
        """The batch at the cursor, and the place after it."""
        budget, stall = RetryBudget(self._timeout), self._pace.begin_wait()
        reported = stall.since
        try:
            while not self._closed:
                try:
                    if cursor != self._cursor or self._cluster.grown:
                        stall.restart()
                        self._open(cursor, budget)
                    # Until a batch is in hand, so that any exception leads to new streams.
                    self._cursor = None
                    taken = self._assembly.take(_REPORT_SECONDS)
                except (UnreachableError, FullError) as error:
                    # A job that is under way waits for room, too.
                    budget.pause_after(error)
                    continue
                if taken:
                    taken = self._delivery.hand_over(taken[0], self._assembly.peek), taken[1]
                now = time.monotonic()
                for lane in self._lanes:
                    lane.acknowledge(batches=int(taken is not None), wait_seconds=now - reported)
                reported = now
                if taken:
                    self._cursor = taken[1] if self._pace.note_batch(taken[0], stall, self._lanes) else None
                    return taken
                self._cursor = None if self._leave_hung(stall, cursor) else cursor
                if budget.left() <= 0:
                    raise UnreachableError(f"feed {self._job.feed} gave no batch in {self._timeout:g} s")
        finally:
            stall.close()
        raise OptionError("the Loader is closed")

    def close(self) -> None:
        if os.getpid() == self._pid:  # a forked child must leave its parent's connections alone
            self._closed = True
            self._close_lanes()
            self._memories.clear()
            self._assembly = self._new_assembly()  # lets go of the batches that were received ahead
            self._delivery.close()
            self._cluster.close()  # last, as it may stop a private feeder

    def _leave_hung(self, stall: Stall, cursor: Cursor) -> bool:
        used = set(self._lanes.values())
        if len(used) < 2:
            return False
        self._job.start.epoch, self._job.start.position = cursor
        replicas = [each for each in self._cluster.replicas if each.description.instance in used]
        for replica in (hung := stall.hung(replicas, self._job)):
            self._cluster.leave(replica, self._job)
        return bool(hung)

    def _open(self, cursor: Cursor, budget: RetryBudget) -> None:
        self._close_lanes()
        if self._in_doubt or self._assembly.failure or self._cluster.grown:
            self._cluster.refresh(budget.for_one_try())
        self._in_doubt = True
        self._job.start.epoch, self._job.start.position = cursor
        replicas = {replica.description.instance: replica for replica in self._cluster.replicas}
        self._memories = {name: memory for name, memory in self._memories.items() if name in replicas}
        connections = dict.fromkeys(replicas, max(1, self._connections // len(replicas)))
        while refusal := self._open_lanes(replicas, connections, budget):
            self._close_lanes()
            name, error = refusal
            if isinstance(error, FullError) and connections[name] > 1:
                connections[name] = 1
            elif len(replicas) > 1:
                self._cluster.warn([error])
                del replicas[name]
            else:
                raise error
        shared = all(self._memories[name] for name in replicas)
        self.transport = "cuda" if self._cuda else "shm" if shared else "grpc"
        self._pace.shares.note_opening(replicas)
        self._cursor, self._in_doubt = cursor, False

    def _open_lanes(
        self, replicas: dict[str, Replica], connections: dict[str, int], budget: RetryBudget
    ) -> tuple[str, FeedError] | None:
        """Returns a replica that cannot serve this job, and why."""
        self._assembly = self._new_assembly()
        for name, buckets in self._pace.shares.buckets(replicas).items():
            replica = replicas[name]
            try:
                memory = self._memories[name] = self._attach(replica)
                for job in share_lanes(self._cluster.feed, buckets, 1 if memory else connections[name]):
                    job.revision = replica.revision
                    job.MergeFrom(self._job)
                    job.window = job.window if memory else self._pace.window.batches
                    self._lanes[lane := LaneConnection(replica.endpoint, job, memory, self._assembly)] = name
                    lane.open(min(budget.for_one_try(), _OPEN_SECONDS if len(replicas) > 1 else math.inf))
            except (FullError, OptionError) as error:
                return name, error
        return None

    def _new_assembly(self) -> Assembly:
        return Assembly(self._form, self._delivery)

    def _attach(self, replica: Replica) -> SharedMemory | None:
        if self._wanted_transport == "grpc" or replica.description.instance in self._memories:
            return self._memories.get(replica.description.instance)
        try:
            if self._cuda:
                # CuPy would take our context for this thread's own, and give it none once we have left.
                return call_aside(CudaMemory, replica.description, self._cuda.gpu)
            return SharedMemory(replica.description.shared_memory)
        except OSError as reason:
            if self._wanted_transport != "auto":
                raise OptionError(
                    f"{replica.endpoint.address}: transport={self._wanted_transport!r} cannot work: {reason}"
                ) from None
            log.warning(
                "%s: batches come through gRPC, not shared memory: %s",
                replica.endpoint.address,
                escaped(reason),
            )
            return None

    def _close_lanes(self) -> None:
        lanes, self._cursor = self._lanes, None
        for lane in lanes:
            lane.hang_up()
        self._lanes = {}  # only now, so that Ctrl-C leaves none open for good
        deadline = time.monotonic() + 2 * GOODBYE_SECONDS
        for lane in lanes:
            lane.await_end(max(0, deadline - time.monotonic()))
