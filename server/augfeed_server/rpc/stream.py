"""One Stream call: a thread reads the client's requests while the call's own sends batches."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

import grpc
from grpc import StatusCode

from augfeed_augment.family import digest
from augfeed_augment.gpu import GpuLostError
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.engine.lane import Lane
from augfeed_server.engine.leases import Lease, failure_in
from augfeed_server.engine.memory.arena import Arena
from augfeed_server.engine.memory.gpu_arenas import GpuArenas
from augfeed_server.engine.queue import PrefetchQueue
from augfeed_server.feeds.blocks import Block
from augfeed_server.feeds.sender import Sender
from augfeed_server.monitoring.jobs import JobInfo
from augfeed_server.monitoring.metrics import LaneProbe, Metrics, RankTotals
from augfeed_server.rpc.pieces import chunked_piece, shared_pieces
from augfeed_server.sources.errors import PendingError, StepError

log = logging.getLogger(__name__)

_RETRY_SECONDS = (0.1, 0.4, 1.0)
_PENDING_SECONDS = 0.5


@dataclass
class RefusalError(Exception):
    """Ends a call with a status."""

    code: StatusCode
    reason: str


class Stream:
    def __init__(
        self,
        lane: Lane,
        queue: PrefetchQueue,
        arena: Arena,
        gpu_arenas: GpuArenas,
        metrics: Metrics,
        is_replaced: Callable[[], bool],
    ) -> None:
        self._sender = Sender(lane.pool.feed, lane.request, is_replaced)
        self._lane, self._queue, self._metrics = lane, queue, metrics
        self._arena, self._gpu_arenas = arena, gpu_arenas
        self._gpu = gpu_arenas.gpus[lane.request.gpu] if lane.request.HasField("gpu") else None
        self._replaced = lane.pool.feed.replaced_for(lane.job)
        self._ending: RefusalError | None = RefusalError(
            StatusCode.UNAVAILABLE, "the feeder ended the stream"
        )

    def messages(self, requests: Iterator[pb.StreamRequest]) -> Generator[bytes, None, None]:
        """Serialised responses, until either side ends the lane. Raises RefusalError."""
        lane, trainers = self._lane, self._metrics.trainers
        feed, probe = lane.pool.feed, LaneProbe(lane.job, partial(self._queue.depth, lane), info=self._info)
        if not lane.request.lane:  # a job's other lanes wait at the same times
            probe.empty_seconds = partial(self._queue.empty_seconds, lane)
        account = trainers.join(feed.name, lane.request.trainer, lane.request.rank, probe)
        self._metrics.failed.labels(feed.name).set(0)
        level = logging.DEBUG if lane.request.lane else logging.INFO
        title = f"{feed.name} ({choices})" if (choices := self._sender.choices) else feed.name
        log.log(level, "feed %s: %r joined, rank %d", title, lane.request.trainer, lane.request.rank)
        try:
            threading.Thread(
                target=self._read_acks, args=(requests, account), name="acks", daemon=True
            ).start()
            opened = pb.Opened(capacity=lane.capacity, most_window=lane.most_window)
            yield pb.StreamResponse(opened=opened).SerializeToString()
            while pieces := self._lease():
                started = time.perf_counter()
                yield from self._send(pieces)
                self._metrics.send.observe(time.perf_counter() - started)
            if self._ending:
                raise self._ending
        except GpuLostError as error:  # no fault of the samples: a replica or the next process has them
            raise RefusalError(StatusCode.UNAVAILABLE, str(error)) from error
        finally:
            self._queue.dismiss(lane)
            trainers.leave(account, probe)
            self._sender.feed = None
            log.log(level, "feed %s: %r left, rank %d", title, lane.request.trainer, lane.request.rank)

    def _send(self, pieces: list[list[Lease]]) -> Iterator[bytes]:
        lane, layout, size = self._lane, self._lane.pool.feed.layout, 0
        leases = [lease for piece in pieces for lease in piece]
        self._gpu_arenas.bring(leases, layout, self._gpu)
        if lane.shared:
            pixels = sum(span.rows * math.prod(cast(Block, block).size) for span, _, _, block in leases)
            self._count_sent("cuda" if self._gpu else "shm", leases, pixels * sum(layout.pixel_bytes))
            yield shared_pieces(pieces, layout, lane.request)  # the client's Ack releases them
            return
        for message in chunked_piece(leases, self._arena.memory, layout, lane.request):
            # A buffer was taken back, so what was just copied from it may be anything.
            if any(slot.generation[0] != generation for _, slot, generation, _ in leases):
                raise RefusalError(StatusCode.UNAVAILABLE, "the feeder took back a block that it was sending")
            size += len(message)
            yield message
        self._count_sent("grpc", leases, size)
        self._queue.release(lane)

    def _count_sent(self, transport: str, leases: list[Lease], size: int) -> None:
        feed = self._lane.pool.feed
        self._metrics.count_sent(feed.name, transport, size)
        self._metrics.last_sent[feed.name] = self._sender, leases[-1].span.key

    def _lease(self) -> list[list[Lease]]:
        """The next pieces. A failure may be old, or may pass, so its block is tried again from here.

        Workers never pause for that, as other jobs need them.
        """
        lane, pauses = self._lane, iter(_RETRY_SECONDS)
        while pieces := self._queue.lease(lane):
            leases = pieces[0]
            failure = next(filter(None, [failure_in(lease.span, lease.result) for lease in leases]), None)
            if isinstance(failure, GpuLostError):
                raise GpuLostError(str(failure))
            if not (failure or self._newly_replaced(leases)):
                break
            # Other lanes may still be sending earlier batches. They must arrive, and spend the budget first.
            self._queue.await_consumed(lane, leases[0].span.step.number)
            if lane.ended or lane.consumed < leases[0].span.step.number:
                return []
            if not (problem := failure or self._spend_budget(leases)):
                break
            pause = _PENDING_SECONDS if isinstance(failure, PendingError) else next(pauses, None)
            if not failure or pause is None or isinstance(failure, StepError):
                log.error("feed %s: %r cannot go on: %s", lane.pool.feed.name, lane.request.trainer, problem)
                self._metrics.failed.labels(lane.pool.feed.name).set(1)
                raise RefusalError(StatusCode.DATA_LOSS, f"feed {lane.pool.feed.name}: {problem}")
            time.sleep(pause)
            self._queue.render_again(lane)
        return pieces

    def _newly_replaced(self, leases: list[Lease]) -> dict[int, str]:
        """The bad samples that the job has not met before, each with its cause."""
        return {
            index: cause
            for span, _, _, block in leases
            for row, passed_over in sorted(cast(Block, block).passed_over.items())
            if span.start <= row < span.stop
            for index, cause in passed_over.items()
            if index not in self._replaced
        }

    def _spend_budget(self, leases: list[Lease]) -> str | None:
        """Notes the samples that were replaced. Says why not, if that would be too many."""
        budget = self._lane.pool.feed.error_budget
        for index, cause in self._newly_replaced(leases).items():
            if len(self._replaced) >= budget:
                limit = f"more samples do not decode than may be replaced ({budget}); the last: "
                return limit + cause if budget else cause
            self._replaced.add(index)
        return None

    def _read_acks(self, requests: Iterator[pb.StreamRequest], account: RankTotals) -> None:
        waited = 0.0
        try:
            for request in requests:
                if not request.HasField("ack") or not waited <= request.ack.wait_seconds < math.inf:
                    raise ValueError("after Open come only Acks, whose figures never fall")
                served = self._queue.acknowledge(self._lane, request.ack)
                self._metrics.trainers.count(account, served, request.ack.wait_seconds - waited)
                waited = request.ack.wait_seconds
            self._ending = None
        except ValueError as error:
            self._ending = RefusalError(StatusCode.INVALID_ARGUMENT, str(error))
        except grpc.RpcError:
            pass  # the client is gone
        finally:
            self._queue.dismiss(self._lane)

    def _info(self) -> JobInfo:
        request, fingerprint = self._lane.request, self._lane.pool.feed.description.fingerprint
        settings = f"{fingerprint} {request.seed} {request.batch_size} {request.world_size}"
        return JobInfo(
            digest(settings.encode())[:8] if request.world_size > 1 else "",
            str(max(request.world_size, 1)),
            self._sender.choices,
            "smallest" * request.has_smallest_dtype,
        )
