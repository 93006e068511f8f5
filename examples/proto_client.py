"""A client made from feeder.proto alone, as one in another language would be.

It generates its own stubs, and needs only grpcio, grpcio-tools and numpy.
"""

import argparse
import importlib
import itertools
import math
import queue
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np

Batch = dict[str, np.ndarray]

PROTO = Path(__file__).parent.parent / "protos/augfeed_protos/v1/feeder.proto"
DTYPES = {1: "?", 2: "u1", 3: "<i4", 4: "<i8", 5: "<f2", 6: "<f4"}  # by DataType
IMAGES = {"images", "left", "right", "first", "second"}


def generate_stubs(proto: Path) -> tuple[Any, Any]:
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{proto.parent}", *outputs, proto.name]
        subprocess.run(protoc, check=True)
        sys.path.insert(0, folder)
        return importlib.import_module("feeder_pb2"), importlib.import_module("feeder_pb2_grpc")


def to_array(tensor: Any, data: bytes) -> np.ndarray:
    return np.frombuffer(data, DTYPES[tensor.type]).reshape(tuple(tensor.shape))


def read_plane(tensor: Any, responses: Iterator[Any]) -> np.ndarray:
    size, data = math.prod(tensor.shape) * np.dtype(DTYPES[tensor.type]).itemsize, bytearray()
    while len(data) < size:
        data += next(responses).chunk
    return to_array(tensor, data)


def read_batch(responses: Iterator[Any]) -> tuple[Batch, Any]:
    """A batch whose samples have one size, and the cursor after it."""
    parts: dict[str, list[np.ndarray]] = {}
    while True:
        piece = next(responses).piece
        for tensor in piece.labels:
            parts.setdefault(tensor.name, []).append(to_array(tensor, tensor.data))
        for tensor in piece.planes:
            parts.setdefault(tensor.name, []).append(read_plane(tensor, responses))
        if piece.first_row + piece.rows == piece.batch_rows:
            return {name: np.concatenate(arrays) for name, arrays in parts.items()}, piece.next


def stream(pb: Any, feeder: Any, job: Any, metadata: Any) -> Iterator[tuple[Batch, Any]]:
    """Batches without end. To resume, open another stream whose `start` is the last cursor."""
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    requests.put(pb.StreamRequest(open=job))
    responses = feeder.Stream(iter(requests.get, None), metadata=metadata)
    try:
        next(responses)  # Opened
        waited = 0.0
        for taken in itertools.count(1):
            asked = time.monotonic()
            batch, cursor = read_batch(responses)
            waited += time.monotonic() - asked
            # The feeder sends only `window` batches beyond those acknowledged.
            requests.put(pb.StreamRequest(ack=pb.Ack(batches=taken, wait_seconds=waited)))
            yield batch, cursor
    finally:
        requests.put(None)
        responses.cancel()


def normalise(batch: Batch, pixels: Any) -> None:
    """The feeder leaves this step to the client for SSD, and where the mean is an image."""
    if not pixels.normalised:
        for name in batch.keys() & IMAGES:
            batch[name] = (batch[name] - to_array(pixels.mean, pixels.mean.data)) * pixels.scale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--token-file", type=Path, help="the feeder's, or the one that its log names")
    parser.add_argument("--feed", default="shapes")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--batches", type=int, default=3)
    parser.add_argument("--proto", type=Path, default=PROTO)
    parser.add_argument("--save", type=Path, help="an .npz file for the last batch")
    options = parser.parse_args()

    token = options.token_file.read_text().strip() if options.token_file else None
    metadata = [("authorization", f"Bearer {token}")] if token else []
    pb, services = generate_stubs(options.proto)
    with grpc.insecure_channel(options.address) as channel:
        feeder = services.FeederStub(channel)
        feeds = {feed.name: feed for feed in feeder.Describe(pb.DescribeRequest(), metadata=metadata).feeds}
        if (feed := feeds.get(options.feed)) is None:
            parser.error(f"there is no feed {options.feed!r}; use one of {', '.join(feeds)}")
        job = pb.Open(
            feed=feed.name,
            fingerprint=feed.fingerprint,
            trainer="proto-client",
            shuffle=feed.shuffle,
            batch_size=options.batch_size,
            window=2,
        )
        for batch, cursor in itertools.islice(stream(pb, feeder, job, metadata), options.batches):
            normalise(batch, feed.pixels)
            print(f"samples {batch['ids'].tolist()}; next: epoch {cursor.epoch}, sample {cursor.position}")
            if options.save:
                np.savez(options.save, **batch)


if __name__ == "__main__":
    main()
