"""One stream on a connection of its own, with a thread that copies its pieces into batches."""

import queue
import threading
from collections.abc import Iterator

import grpc
import numpy as np

from augfeed.assembly import Assembly, Target
from augfeed.errors import FeedError, UnreachableError, from_status
from augfeed.replicas import Endpoint
from augfeed.shared_memory import SharedMemory
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb

GOODBYE_SECONDS = 1


class Lane:
    """Its threads alone touch gRPC (see threads.py), and end by themselves after `hang_up`."""

    def __init__(
        self, endpoint: Endpoint, job: pb.Open, memory: SharedMemory | None, assembly: Assembly
    ) -> None:
        self._address, self._memory, self._assembly = endpoint.address, memory, assembly
        if memory:
            job.shared_memory = memory.signature
            if memory.gpu is not None:
                job.gpu = memory.gpu
        self._window = job.window
        self._reports_waits = job.lane == 0  # once for each feeder
        self._totals, self._totals_lock = pb.Ack(), threading.Lock()
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._requests.put(pb.StreamRequest(open=job).SerializeToString())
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
        with self._totals_lock:
            self._totals.batches += batches
            self._totals.wait_seconds += wait_seconds * self._reports_waits
            self._requests.put(pb.StreamRequest(ack=self._totals).SerializeToString())

    def hang_up(self) -> None:
        """Lets the last acknowledgement arrive, after which the feeder ends the stream."""
        self._requests.put(None)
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
            # Without deserialisers, so that chunks are not copied.
            stream: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(wire.STREAM_METHOD)
            responses = stream(iter(self._requests.get, None), metadata=endpoint.metadata)
            next(responses)  # Opened
            self._answer.put(None)
            while self._receive(pb.StreamResponse.FromString(next(responses)).piece, responses):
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

    def _receive(self, piece: pb.Piece, responses: Iterator[bytes]) -> bool:
        targets = self._assembly.targets(piece)
        if self._memory is None:
            for plane, target in zip(piece.planes, targets, strict=True):
                _receive_chunks(plane, target, responses)
        elif self._memory.copy(piece, targets):
            self._release(piece)
        else:
            return False
        self._assembly.filled(piece)
        return True

    def _release(self, piece: pb.Piece) -> None:
        with self._totals_lock:
            self._totals.pieces += 1
            # With the window full, nothing can come before the next batch is taken, and that Ack will tell.
            if piece.rows < piece.batch_rows or piece.batch + 1 < self._totals.batches + self._window:
                self._requests.put(pb.StreamRequest(ack=self._totals).SerializeToString())


def _receive_chunks(plane: pb.Tensor, target: Target, responses: Iterator[bytes]) -> None:
    (rows, finish), dtype = target, wire.DTYPES[plane.type]
    row_size, done = rows[0].size, 0
    # Chunks that split rows are gathered: in place if nothing is to be done to them.
    plain = finish.dtype == dtype and not (finish.reverse or finish.changes_values)
    gathered = rows if plain else np.empty(rows.shape, dtype)
    while done < rows.size:
        chunk = np.frombuffer(wire.unframe_chunk(next(responses)), dtype)
        end = done + len(chunk)
        touched = slice(done // row_size, end // row_size)
        if done % row_size == end % row_size == 0:
            finish.apply(chunk.reshape(rows[touched].shape), rows[touched])
        else:
            gathered.reshape(-1)[done:end] = chunk
            if not plain:
                finish.apply(gathered[touched], rows[touched])
        done = end
