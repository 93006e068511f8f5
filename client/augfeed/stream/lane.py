"""One stream on a connection of its own, with a thread that copies its pieces into batches."""

import bisect
import contextlib
import operator
import queue
import threading
import time
from collections.abc import Iterator
from typing import cast

import grpc

from augfeed.batches.finishing import tune_thread
from augfeed.errors import FeedError, UnreachableError, from_status
from augfeed.replicas.discovery import Endpoint
from augfeed.stream.assembly import Assembly
from augfeed.transport.chunks import next_piece, receive_chunks
from augfeed.transport.shared_memory import SharedMemory
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb

GOODBYE_SECONDS = 1
_ACK_SECONDS = 0.03  # that an Ack which holds nothing up may wait for later ones
_BATCH = operator.attrgetter("batch")


class LaneConnection:
    """Its threads alone touch gRPC (see threads.py), and end by themselves after `hang_up`."""

    def __init__(
        self, endpoint: Endpoint, job: pb.Open, memory: SharedMemory | None, assembly: Assembly
    ) -> None:
        self._address, self._memory, self._assembly = endpoint.address, memory, assembly
        job.knows_begun = True
        if memory:
            job.shared_memory = memory.signature
            if memory.gpu is not None:
                job.gpu = memory.gpu
        self._job, self._window = pb.StreamRequest(open=job).SerializeToString(), job.window
        self._opened, self._asked_at = pb.Opened(), 0.0
        self.round_trip = 0.0  # seconds; none is counted for shared memory
        self.delivered_at = 0.0  # when it last brought rows that the trainer was blocked on
        self._reports_waits = job.lane == 0  # once for each feeder
        # The totals of an Ack. Each has one writer, so they need no lock.
        self._batches, self._wait_seconds, self._pieces = 0, 0.0, 0
        self._has_backlog = False  # the feeder has described pieces that are not copied yet
        self._next_batch = 0  # to be copied out of shared memory
        self._is_ack_noted = False
        # Whether an Ack may wait, or None to end the requests.
        self._ack_due: queue.SimpleQueue[bool | None] = queue.SimpleQueue()
        # True when the trainer has taken a batch, and False once the stream has ended.
        self._room: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._answer: queue.SimpleQueue[FeedError | None] = queue.SimpleQueue()
        self._hang_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._keeper = threading.Thread(target=self._keep, args=(endpoint,), name="augfeed-lane", daemon=True)

    def open(self, seconds: float) -> None:
        """Waits to be admitted."""
        self._keeper.start()
        try:
            refusal = self._answer.get(timeout=seconds)
        except queue.Empty:
            raise UnreachableError(f"no answer from {self._address}") from None
        if refusal:
            raise refusal

    def acknowledge(self, batches: int, wait_seconds: float) -> None:
        """Adds to the totals, and sends them."""
        self._wait_seconds += wait_seconds * self._reports_waits
        self._batches += batches
        if self._has_room():
            if not self._has_backlog:
                self._ack_due.put(False)
                return
            self._room.put(True)
        if not self._is_ack_noted:
            self._is_ack_noted = True
            self._ack_due.put(True)

    def widen(self, window: int) -> None:
        """Goes out with the next Ack. A stream over shared memory keeps its window."""
        if self._opened.most_window:
            self._window = window

    def hang_up(self) -> None:
        """Lets the last acknowledgement arrive, after which the feeder ends the stream."""
        self._ack_due.put(None)
        self._room.put(False)
        self._hang_ups.put(None)

    def await_end(self, seconds: float) -> None:
        # The garbage collector may close a Loader from any thread, this lane's too.
        if self._keeper.is_alive() and self._keeper is not threading.current_thread():
            self._keeper.join(seconds)

    def _keep(self, endpoint: Endpoint) -> None:
        """Holds the connection. Closing it ends a stream that the feeder does not."""
        try:
            with endpoint.channel() as channel:
                reader = threading.Thread(
                    target=self._run, args=(channel, endpoint), name="augfeed-lane", daemon=True
                )
                reader.start()
                self._hang_ups.get()
                reader.join(GOODBYE_SECONDS)
        except Exception as error:
            self._answer.put(FeedError(f"cannot connect to {self._address}: {error!r}"))

    def _run(self, channel: grpc.Channel, endpoint: Endpoint) -> None:
        try:
            tune_thread()
            # Without deserialisers, so that chunks are not copied.
            stream: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(wire.STREAM_METHOD)
            responses = stream(self._requests(), metadata=endpoint.metadata)
            self._opened = pb.StreamResponse.FromString(next(responses)).opened
            if self._memory is None and self._asked_at:
                self.round_trip = time.monotonic() - self._asked_at
            self._answer.put(None)
            room = self._room
            cast("grpc.Future[None]", responses).add_done_callback(lambda _: room.put(False))
            with self._assembly.delivery.working():
                while self._memory is None:
                    self._receive(responses)
                while self._copy(self._memory, pb.StreamResponse.FromString(next(responses))):
                    pass
            failure: FeedError = UnreachableError(
                f"{self._address} took back memory that we were slow to copy"
            )
        except StopIteration:
            failure = UnreachableError(f"{self._address} ended the stream")
        except grpc.RpcError as error:
            failure = from_status(self._address, error)
        except Exception as error:  # such as MemoryError: the trainer must hear of it, not wait
            failure = FeedError(f"cannot receive a batch from {self._address}: {error!r}")
        # The failure's traceback may outlive us, and must not keep a dead feeder's memory mapped.
        self._memory = None
        self._answer.put(failure)
        self._assembly.fail(failure)

    def _requests(self) -> Iterator[bytes]:
        """Each message is dear to both ends, so an Ack has the newest totals and none is sent twice."""
        yield self._job
        self._asked_at = time.monotonic()  # gRPC comes back here once it has connected and sent that
        request, sent = pb.StreamRequest(), (0, 0.0, 0)
        ack = request.ack
        due: bool | None = False
        while due is not None:
            if due := self._ack_due.get():
                with contextlib.suppress(queue.Empty):
                    due = self._ack_due.get(timeout=_ACK_SECONDS)
            self._is_ack_noted = False
            if (totals := (self._batches, self._wait_seconds, self._pieces)) != sent:
                ack.batches, ack.wait_seconds, ack.pieces = sent = totals
                ack.window = self._window
                yield request.SerializeToString()

    def _receive(self, responses: Iterator[bytes]) -> None:
        piece, chunks = next_piece(responses)
        for target in self._assembly.targets(piece):
            receive_chunks(target, chunks)
        self._deliver([piece])

    def _copy(self, memory: SharedMemory, response: pb.StreamResponse) -> bool:
        """False if the feeder took the memory back meanwhile."""
        pieces = [response.piece, *response.later]
        self._has_backlog = True
        while pieces:
            self._next_batch = first = pieces[0].batch
            while not self._has_room() or not self._room.empty():
                if not self._room.get():
                    return True  # the next response says why the stream has ended
            count = bisect.bisect_left(pieces, first + self._assembly.delivery.at_a_time, key=_BATCH)
            group, pieces = pieces[:count], pieces[count:]
            if not memory.copy([(piece, self._assembly.targets(piece)) for piece in group]):
                return False
            self._next_batch = group[-1].batch + 1
            self._pieces += not pieces
            self._has_backlog = bool(pieces)
            awaited = first == self._assembly.awaited
            completed = self._deliver(group)
        # The Ack of the next batch taken can release these pieces too, if the trainer takes one at once or
        # if nothing can be copied before it does.
        if not (completed and (awaited or not self._has_room())):
            self._ack_due.put(False)
        return True

    def _has_room(self) -> bool:
        return self._next_batch < self._batches + self._window

    def _deliver(self, pieces: list[pb.Piece]) -> bool:
        if pieces[0].batch == self._assembly.awaited:
            self.delivered_at = time.monotonic()
        return self._assembly.filled(pieces)
