"""Gets a job the batch at any place, over whichever feeders are alive, and prefetches the next ones."""

import logging
import os
import time

from augfeed.assembly import Assembly
from augfeed.batch import Batch
from augfeed.buffers import Buffers
from augfeed.cluster import Cluster
from augfeed.cuda_memory import CudaBuffers, CudaMemory
from augfeed.errors import FullError, OptionError, UnreachableError
from augfeed.finishing import Finish
from augfeed.lane import Lane
from augfeed.patience import Patience
from augfeed.replicas import Replica, share_buckets
from augfeed.shared_memory import SharedMemory
from augfeed.state import Cursor
from augfeed_protos.v1 import feeder_pb2 as pb

log = logging.getLogger("augfeed")

_REPORT_SECONDS = 1  # a blocked trainer says so this often
_GOODBYE_SECONDS = 1


class Receiver:
    """Any failure closes all streams. New ones start at the first batch that the trainer has not had."""

    def __init__(
        self,
        cluster: Cluster,
        job: pb.Open,
        finish: Finish,
        *,
        transport: str,
        cuda: CudaBuffers | None,
        connections: int,
        timeout: float,
    ) -> None:
        self._cluster, self._job, self._finish = cluster, job, finish
        self._buffers, self._cuda = cuda or Buffers(), cuda
        self._wanted_transport, self._connections, self._timeout = transport, connections, timeout
        self.transport = transport
        self._assembly = self._new_assembly()
        self._lanes: list[Lane] = []
        self._cursor: Cursor | None = None  # of the batch that the lanes bring next
        self._memories: dict[str, SharedMemory | None] = {}  # by instance
        self._pid, self._closed = os.getpid(), False

    def start(self, cursor: Cursor) -> None:
        patience = Patience(self._timeout)
        while cursor != self._cursor:
            try:
                self._open(cursor, patience)
            except UnreachableError as error:
                patience.pause_after(error)

    def take(self, cursor: Cursor) -> tuple[Batch, Cursor]:
        """The batch at the cursor, and the place after it."""
        patience, reported = Patience(self._timeout), time.monotonic()
        while not self._closed:
            try:
                if cursor != self._cursor or self._cluster.grown.is_set():
                    self._open(cursor, patience)
                # Until a batch is in hand, so that any exception leads to new streams.
                self._cursor = None
                taken = self._assembly.take(_REPORT_SECONDS)
            except (UnreachableError, FullError) as error:
                # A job that is under way waits for room, too.
                patience.pause_after(error)
                continue
            now = time.monotonic()
            for lane in self._lanes:
                lane.acknowledge(batches=int(taken is not None), wait_seconds=now - reported)
            reported, self._cursor = now, taken[1] if taken else cursor
            if taken:
                return taken
            if patience.left() <= 0:
                raise UnreachableError(f"feed {self._job.feed} gave no batch in {self._timeout:g} s")
        raise OptionError("the Loader is closed")

    def close(self) -> None:
        if os.getpid() == self._pid:  # a forked child must leave its parent's connections alone
            self._closed = True
            self._cluster.close()
            self._close_lanes()
            self._memories.clear()

    def _open(self, cursor: Cursor, patience: Patience) -> None:
        self._close_lanes()
        self._cluster.refresh(patience.for_one_try())
        replicas = self._cluster.replicas
        self._memories = {replica.description.instance: self._attach(replica) for replica in replicas}
        self._job.start.epoch, self._job.start.position = cursor
        try:
            self._open_lanes(replicas, self._connections, patience)
        except FullError:
            if len(self._lanes) == len(replicas):
                raise
            self._close_lanes()
            self._open_lanes(replicas, 1, patience)
        self.transport = "cuda" if self._cuda else "shm" if all(self._memories.values()) else "grpc"
        self._cursor = cursor

    def _open_lanes(self, replicas: list[Replica], connections: int, patience: Patience) -> None:
        self._assembly = self._new_assembly()
        shares = share_buckets(list(self._memories))
        for replica, memory, buckets in zip(replicas, self._memories.values(), shares, strict=True):
            count = min(len(buckets), 1 if memory else max(1, connections // len(replicas)))
            for number in range(count):
                job = pb.Open(
                    lane=number,
                    buckets=buckets[number::count],
                    shared_memory=memory.signature if memory else b"",
                )
                if memory and memory.gpu is not None:
                    job.gpu = memory.gpu
                job.MergeFrom(self._job)
                self._lanes.append(Lane(replica.endpoint, job, memory, self._assembly))
        for lane in self._lanes:
            lane.await_admission(patience.for_one_try())

    def _new_assembly(self) -> Assembly:
        return Assembly(self._finish, self._buffers, self._cuda.settle if self._cuda else lambda _: None)

    def _attach(self, replica: Replica) -> SharedMemory | None:
        if self._wanted_transport == "grpc" or replica.description.instance in self._memories:
            return self._memories.get(replica.description.instance)
        try:
            if self._cuda:
                return CudaMemory(replica.description, self._cuda)
            return SharedMemory(replica.description.shared_memory)
        except OSError as reason:
            if self._wanted_transport != "auto":
                raise OptionError(
                    f"{replica.endpoint.address}: transport={self._wanted_transport!r} cannot work: {reason}"
                ) from None
            log.warning(
                "%s: batches come through gRPC, not shared memory: %s",
                replica.endpoint.address,
                OptionError(reason),
            )
            return None

    def _close_lanes(self) -> None:
        lanes, self._lanes, self._cursor = self._lanes, [], None
        for lane in lanes:
            lane.hang_up()
        deadline = time.monotonic() + _GOODBYE_SECONDS
        for lane in lanes:
            lane.close(max(0, deadline - time.monotonic()))
