"""What the protocol allows a feeder and ours may not do, served by a small gRPC server of the test's own."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from augfeed import Loader, RefusedError
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1 import feeder_pb2_grpc

MEAN = np.array([10, 20, 30], np.float32)[:, None, None]
RANDOM = np.random.default_rng(0)


class OneBatch(feeder_pb2_grpc.FeederServicer):
    """Each piece is a mapping of planes, which travel in chunks of the given numbers of elements."""

    minor_version = wire.MINOR_VERSION

    def __init__(self, specs, pieces, chunks):
        self._specs, self._pieces, self._chunks = specs, pieces, chunks
        self._rows = [len(next(iter(planes.values()))) for planes in pieces]

    def Describe(self, request, context):
        pixels = pb.Pixels(type=pb.DATA_TYPE_UINT8, white=255, mean=wire.to_tensor("mean", MEAN), scale=1)
        rows = sum(self._rows)
        feed = pb.Feed(name="feed", samples=rows, batch_size=rows, pixels=pixels, tensors=self._specs)
        feed.task = pb.TASK_STEREO  # whose images are padded with their edges
        return pb.DescribeResponse(feeds=[feed], instance="one", minor_version=self.minor_version)

    def Stream(self, requests, context):
        next(requests)
        yield pb.StreamResponse(opened=pb.Opened())
        first = 0
        for planes, rows in zip(self._pieces, self._rows, strict=True):
            piece = pb.Piece(batch_rows=sum(self._rows), first_row=first, rows=rows, next=pb.Cursor(epoch=1))
            labels = {"ids": np.arange(first, first + rows), "corners": np.full((first, 4), first, np.int32)}
            labels["replaced"] = np.zeros(rows, bool)
            piece.labels.extend(wire.to_tensor(*label) for label in labels.items())
            for name, array in planes.items():
                piece.planes.add(name=name, type=wire.DATA_TYPES[array.dtype], shape=array.shape)
            yield pb.StreamResponse(piece=piece)
            for array in planes.values():
                ends = np.cumsum(np.resize(self._chunks, array.size))
                for chunk in np.split(array.ravel(), ends[ends < array.size]):
                    yield pb.StreamResponse(chunk=chunk.tobytes())
            first += rows
        for _ in requests:
            pass


@pytest.fixture
def batch_from(stack):
    def batch_from(specs, pieces, chunks=(1 << 18,), **options):
        server = grpc.server(ThreadPoolExecutor(4))
        feeder_pb2_grpc.add_FeederServicer_to_server(OneBatch(specs, pieces, chunks), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        stack.callback(server.stop, None)
        with Loader(f"127.0.0.1:{port}", transport="grpc", connections=1, timeout=60, **options) as loader:
            (batch,) = loader
        return batch

    return batch_from


def pixels(rows, height=4, width=5):
    return RANDOM.integers(0, 256, (rows, 3, height, width), np.uint8)


def test_an_older_feeder_is_refused_since_it_would_ignore_options(batch_from, monkeypatch):
    monkeypatch.setattr(OneBatch, "minor_version", wire.MINOR_VERSION - 1)
    with pytest.raises(RefusedError, match="older than this client: upgrade it"):
        batch_from([pb.TensorSpec(name="images", role=pb.ROLE_IMAGE)], [{"images": pixels(1)}])


def test_tensors_are_told_by_their_role_and_not_their_name(batch_from):
    specs = [pb.TensorSpec(name="view", role=pb.ROLE_IMAGE), pb.TensorSpec(name="images", role=pb.ROLE_TRUTH)]
    planes = {"view": pixels(2), "images": pixels(2), "unknown": pixels(2)}
    batch = batch_from(specs, [planes], channels="rgb")
    np.testing.assert_array_equal(batch["view"], (planes["view"] - MEAN)[:, ::-1], strict=True)
    np.testing.assert_array_equal(batch["images"], planes["images"], strict=True)
    np.testing.assert_array_equal(batch["unknown"], planes["unknown"], strict=True)
    assert batch["corners"].shape == (0, 4)


def test_images_are_padded_with_their_edge_and_the_rest_as_described(batch_from):
    specs = [
        pb.TensorSpec(name="view", role=pb.ROLE_IMAGE),
        pb.TensorSpec(name="classes", role=pb.ROLE_TRUTH, padding=255),
    ]
    pieces = [
        {"view": pixels(*shape), "classes": pixels(*shape)} for shape in ((1, 6, 2), (2, 3, 7), (1, 2, 2))
    ]
    batch = batch_from(specs, pieces, dtype="uint8")
    for name, how in (("view", {"mode": "edge"}), ("classes", {"constant_values": 255})):
        parts = [planes[name] for planes in pieces]
        padded = [
            np.pad(part, ((0, 0), (0, 0), (0, 6 - part.shape[2]), (0, 7 - part.shape[3])), **how)
            for part in parts
        ]
        np.testing.assert_array_equal(batch[name], np.concatenate(padded), strict=True)
    assert batch["ids"].tolist() == [0, 1, 2, 3]
    assert batch["corners"].tolist() == [[1] * 4] * 1 + [[3] * 4] * 3


@pytest.mark.parametrize("chunks", [(60,), (7,), (130,), (120, 30, 30, 60), (60, 61, 59), (1000,)], ids=str)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_chunks_may_end_anywhere(batch_from, chunks, dtype):
    planes = {"images": pixels(6), "flow": RANDOM.random((6, 2, 4, 5), np.float32)}  # rows of 60 and of 40
    batch = batch_from([pb.TensorSpec(name="images", role=pb.ROLE_IMAGE)], [planes], chunks, dtype=dtype)
    expected = planes["images"] - MEAN if dtype == "float32" else planes["images"]
    np.testing.assert_array_equal(batch["images"], expected, strict=True)
    np.testing.assert_array_equal(batch["flow"], planes["flow"], strict=True)


@pytest.mark.parametrize("size", [1, 127, 128, 16_383, 16_384, 3 << 20])
def test_a_chunk_is_told_from_the_piece_that_it_begins(size):
    chunk, begun = RANDOM.bytes(size), pb.Piece(rows=3)
    found, others = wire.unframe_chunk(pb.StreamResponse(chunk=chunk, begun=begun).SerializeToString())
    assert (found, pb.StreamResponse.FromString(others)) == (chunk, pb.StreamResponse(begun=begun))
