"""Batches that go to a GPU as they travel and are finished there, against those finished on the host.

Each test runs on torch's CPU device behind `LateLink`, and with --gpu on a real GPU.
"""

import ctypes
import itertools
import os
import time

import numpy as np
import pytest
import torch

from augfeed import FeedError, Loader
from augfeed.adapters import device_loader
from augfeed.adapters.staging import Link, Sent
from augfeed.adapters.torch_buffers import TorchBuffers
from augfeed.batches.buffers import HostBuffers
from augfeed.batches.finishing import Finish
from augfeed.torch import FeedDataset
from augfeed_server.demo import scenes
from tests.feeders import digests, feed, write_yaml
from tests.harness import FeederProcess, eventually

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
FORMS = [
    {},
    {"dtype": "float16"},
    {"channels": "rgb", **IMAGENET},
    {"channels": "bgr", "dtype": "float16", **IMAGENET},
    {"mean": 0, "std": 1, "dtype": "float16"},
]
UINT8 = [{"dtype": "uint8", "channels": "bgr"}, {"dtype": "uint8", "channels": "rgb"}]


class LateEvent:
    """It passes only when it is asked again, and until then its copies might still read their sources."""

    def __init__(self, arrays):
        # Like a GPU, it has addresses alone, which keep no buffer from its next use.
        self._sources = [(array.ctypes.data, array.tobytes()) for array in arrays]
        self._asked = 0

    def synchronize(self):
        assert all(ctypes.string_at(address, len(data)) == data for address, data in self._sources)

    def query(self):
        self.synchronize()
        self._asked += 1
        return self._asked > 1


class LateLink:
    def __init__(self, device):
        self.device, self.memories, self.sent, self._copies = device, [], [], {}

    def pinned(self, size):
        self.memories.append(np.empty(size, np.uint8))
        return self.memories[-1].data

    def send(self, array):
        return torch.from_numpy(array).clone()

    def send_ahead(self, arrays):
        tensors = [torch.zeros_like(torch.from_numpy(array)) for array in arrays]
        is_pinned = all(any(np.shares_memory(array, each) for each in self.memories) for array in arrays)
        self.sent.append(({array.dtype.name for array in arrays}, is_pinned))
        self._copies[event := LateEvent(arrays)] = [torch.from_numpy(array).clone() for array in arrays]
        return Sent(tensors, event)

    def receive(self, sent):
        for tensor, values in zip(sent.tensors, self._copies.pop(sent.event), strict=True):
            tensor.copy_(values)


@pytest.fixture
def links(monkeypatch):
    made = []
    monkeypatch.setattr(device_loader, "link_to", lambda device: made.append(LateLink(device)) or made[-1])
    return made


@pytest.fixture
def staged(device, request, stack):
    if device == "cpu":
        request.getfixturevalue("links")
    elif os.environ.get("CUDA_ON_CPU") == "1":
        pytest.skip("PyTorch's CUDA needs a real GPU")
    return lambda address, **options: stack.enter_context(FeedDataset(address, device=device, **options))


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    root = tmp_path_factory.mktemp("uneven")
    scenes.write_stereo(root / "small", 2, size=(50, 130))
    scenes.write_stereo(root / "tall", 2, size=(100, 60))
    feeds = {
        name: feed(name, root / "small", root / "tall", phase="test") for name in ("dispnet", "raft-stereo")
    }
    with FeederProcess("--config", write_yaml(root / "feeds.yaml", {"feeds": feeds})) as process:
        yield process


def on_host(batches):
    return [{name: tensor.cpu().numpy() for name, tensor in batch.items()} for batch in batches]


def assert_same(staged, address, **options):
    with staged(address, **options) as ours, Loader(address, **options) as theirs:
        for got, expected in zip(on_host(ours), theirs, strict=True):
            assert list(got) == list(expected)
            for name, array in got.items():
                assert (array.dtype, array.shape) == (expected[name].dtype, expected[name].shape), name
                assert array.tobytes() == expected[name].tobytes(), (options, name)


def test_every_form_has_the_bytes_of_the_host(staged, feeder, painted_feeder, uneven):
    of_pictures = [
        (feeder, {"feed": "ssd", "batch_size": 11, "connections": 2}),
        (painted_feeder, {"masks": True, "keypoints": True}),
        (painted_feeder, {"masks": True, "max_boxes": 2, "batch_size": 1}),
    ]
    of_pairs = [
        (feeder, {"feed": "stereo", "batch_size": 3}),
        (uneven, {"feed": "dispnet", "batch_size": 3}),
        (uneven, {"feed": "raft-stereo", "batch_size": 3}),
    ]
    cases = [*itertools.product(of_pictures, FORMS + UINT8), *itertools.product(of_pairs, FORMS[::3])]
    for ((process, options), form), transport in zip(cases, itertools.cycle(["shm", "grpc"])):
        assert_same(staged, process.address, transport=transport, **options, **form)


@pytest.mark.parametrize("targets", [True, "hf"])
def test_targets_are_those_of_the_host(staged, painted_feeder, monkeypatch, targets):
    ours = list(staged(painted_feeder.address, targets=targets, masks=True))
    monkeypatch.undo()
    with FeedDataset(painted_feeder.address, targets=targets, masks=True) as theirs:
        torch.testing.assert_close(ours, list(theirs), atol=0, rtol=0, check_device=False)


def test_every_level_and_every_window_is_finished_as_numpy_does(staged, device):
    link, random = (LateLink if device == "cpu" else Link)(torch.device(device)), np.random.default_rng(0)
    buffers = TorchBuffers(link.device, link.send)
    pixels = np.tile(np.arange(256, dtype=np.uint8), (2, 3, 9, 1))
    # As with a mean image, and with a factor that gives denormal numbers in both types.
    offset = random.uniform(0, 255, pixels.shape[1:]).astype(np.float32)
    factor = np.float32([1 / 57.3, 1e-7, 1e-41]).reshape(3, 1, 1)
    for dtype in map(np.dtype, ("float16", "float32")):
        finish, expected = Finish(dtype, True, offset, factor), np.empty(pixels.shape, dtype)
        finish.apply(pixels, expected)
        buffers.finish(link.send(pixels), finish, out := buffers.empty(pixels.shape, dtype))
        assert out.cpu().numpy().tobytes() == expected.tobytes()
    for count, size in [(0, (4, 4)), (3, (1, 1)), (200, (7, 21))]:
        corners = np.sort(random.integers(0, np.add(size[::-1], 1), (count, 2, 2)), axis=1)
        sides = corners[:, 1] - corners[:, 0]
        lengths = (sides[:, 0] + 7) // 8 * sides[:, 1]
        table = np.column_stack([corners[:, 0], sides, lengths.cumsum() - lengths])
        bits = random.integers(0, 256, lengths.sum(), np.uint8)
        masks = buffers.unpack_masks(table, bits, size)
        assert masks.is_contiguous()
        np.testing.assert_array_equal(masks.cpu(), HostBuffers().unpack_masks(table, bits, size))


def test_rows_land_as_uint8_in_a_few_pinned_buffers_and_leave_a_batch_ahead(links, dataset, connect):
    data, got, ahead = dataset(batch_size=4, drop_last=True), [], 0
    for _ in range(5):
        for batch in data:
            got.append(batch)
            ahead += len(links[0].sent) > len(got)
            time.sleep(0.01)  # a training step, during which the lanes fill whatever is free
    assert digests(on_host(got)) == digests(itertools.chain(*[connect(batch_size=4, drop_last=True)] * 5))
    assert {name for names, _ in links[0].sent for name in names} == {"uint8"}
    assert len(links[0].sent) <= len(got) + 1
    assert ahead > 0
    assert len(links[0].memories) <= 12 < sum(is_pinned for _, is_pinned in links[0].sent)


def test_what_was_sent_ahead_counts_for_nothing(staged, serve_ssd, connect):
    own = serve_ssd()
    data = staged(own.address, batch_size=4)
    loop = iter(data)
    got = [next(loop) for _ in range(3)]
    eventually(lambda: own.metric("augfeed_samples_served_total") == 12)
    saved = data.state_dict()
    assert (saved["epoch"], saved["position"]) == (0, 12)
    first, second = (list(each) for each in [connect(None, own.address, batch_size=4)] * 2)
    del loop  # an early stop, after which comes the next epoch
    assert digests(on_host(data)) == digests(second)
    data.load_state_dict(saved)
    assert digests(on_host(got + list(data))) == digests(first)
    assert digests(data.loader) == digests(second)  # NumPy's arrays, though the first was sent ahead


def test_the_batches_before_a_failure_all_come(staged, serve_ssd, connect, monkeypatch):
    own = serve_ssd()
    expected = digests(connect(None, own.address, batch_size=1))
    data, got = staged(own.address, batch_size=1), []
    loop = iter(data)
    got += next(loop), next(loop)
    # Only now, since a live feeder would also have had just a second for each answer.
    monkeypatch.setattr(data.loader._receiver, "_timeout", 0)
    own.kill()
    with pytest.raises(FeedError):
        got.extend(loop)
    assert data.state_dict()["position"] == len(got)
    assert digests(on_host(got)) == expected[: len(got)]


def test_batches_are_right_on_busy_and_changing_streams(cuda, feeder, connect, stack):
    if os.environ.get("CUDA_ON_CPU") == "1":
        pytest.skip("PyTorch's CUDA needs a real GPU")
    data = stack.enter_context(
        FeedDataset(feeder.address, feed="ssd", device=cuda, transport="shm", batch_size=2)
    )
    loop, streams, copies = iter(data), [torch.cuda.Stream() for _ in range(3)], []
    for stream in itertools.islice(itertools.cycle(streams), len(data)):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)  # so that the host runs far ahead
            copies.append({name: tensor.clone() for name, tensor in next(loop).items()})
    data.close()
    torch.cuda.synchronize()
    assert digests(on_host(copies)) == digests(connect(batch_size=2))
