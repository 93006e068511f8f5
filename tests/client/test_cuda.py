"""transport="cuda", under the real CuPy."""

import gc
import itertools
import os
import subprocess
import sys
import time
import types

import numpy as np
import pytest

from augfeed import Loader, OptionError
from augfeed.transport import cuda_buffers
from augfeed_protos.v1 import records_pb2
from augfeed_server.demo import scenes
from tests.feeders import SMALL_SSD, digests, feed, take, write_yaml
from tests.harness import FeederProcess, endless, eventually

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@pytest.fixture(scope="module")
def gpu_feeder(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("cuda")
    mean = np.random.default_rng(0).uniform(0, 255, 3 * 48 * 64)
    blob = records_pb2.BlobProto(num=1, channels=3, height=48, width=64, data=mean)
    (root / "mean.binaryproto").write_bytes(blob.SerializeToString())
    resize = SMALL_SSD["train"]["detection"]["transform_param"]
    transform = resize | {"mean_value": [], "mean_file": str(root / "mean.binaryproto"), "scale": 0.017}
    write_yaml(root / "mean.yaml", SMALL_SSD | {"train": {"detection": {"transform_param": transform}}})
    scenes.write_stereo(root / "small", 2, size=(50, 130))
    scenes.write_stereo(root / "tall", 2, size=(100, 60))
    feeds = {
        "ssd": feed(data / "ssd.yaml", data / "voc"),
        "mean-image": feed(root / "mean.yaml", data / "voc"),
        "stereo": feed(data / "stereo.yaml", data / "stereo"),
        "uneven": feed("dispnet", root / "small", root / "tall", phase="test"),
    }
    config = write_yaml(root / "feeds.yaml", {"feeds": feeds})
    with FeederProcess("--config", config, "--device", "cuda", "--queue-memory", "32M") as process:
        yield process


@pytest.fixture
def cupy(cuda):
    import cupy

    return cupy


@pytest.fixture
def pool(cupy):
    """A new one for CuPy, so that what earlier tests left does not decide where a batch goes."""
    fresh, usual = cupy.cuda.MemoryPool(), cupy.cuda.get_allocator()
    cupy.cuda.set_allocator(fresh.malloc)
    yield fresh
    cupy.cuda.set_allocator(usual)


@pytest.fixture
def open_loader(cuda, gpu_feeder, stack):
    defaults = {"feed": "ssd", "transport": "cuda", "batch_size": 4, "timeout": 60}
    return lambda **options: stack.enter_context(Loader(gpu_feeder.address, **defaults | options))


def on_host(batch):
    return {name: array if name == "plans" else array.get() for name, array in batch.items()}


def run_trainer(program, address, **switches):
    env = os.environ | {f"CUDA_ON_CPU_{name}": str(value) for name, value in switches.items()}
    command = [sys.executable, "-c", program, address]
    return subprocess.check_output(command, env=env, text=True, timeout=120)


@pytest.mark.parametrize("name", ["ssd", "mean-image", "stereo", "uneven"])
def test_every_form_has_the_bytes_of_grpc(open_loader, cupy, name):
    forms = [
        {"dtype": dtype, "channels": channels, **more}
        for dtype, channels, more in itertools.product(
            ("float32", "float16"), ("bgr", "rgb"), ({}, IMAGENET, {"mean": 0}, {"std": 0.5})
        )
    ]
    if name in ("ssd", "mean-image"):
        forms += [{"dtype": "uint8"}, {"dtype": "uint8", "channels": "rgb"}]
    for form in forms:
        options = {"feed": name, "batch_size": 3 if name in ("stereo", "uneven") else 11, **form}
        with open_loader(with_plans=True, **options) as loader:
            ours = next(iter(loader))
        with open_loader(with_plans=True, transport="grpc", **options) as loader:
            theirs = next(iter(loader))
        assert all(isinstance(array, cupy.ndarray) for key, array in ours.items() if key != "plans")
        assert list(ours) == list(theirs)
        for key, array in on_host(ours).items():
            assert (array.dtype, array.shape) == (theirs[key].dtype, theirs[key].shape), (form, key)
            assert array.tobytes() == theirs[key].tobytes(), (form, key)


REPORTS_WHY = """
import sys, augfeed, cupy
{}
try:
    augfeed.Loader(sys.argv[1], feed="ssd", transport="cuda")
except augfeed.OptionError as error:  # what FeedDataset falls back on
    print(error)
print(len(next(iter(augfeed.Loader(sys.argv[1], feed="ssd", batch_size=3)))["images"]))
"""


@pytest.mark.parametrize(
    ("harm", "switches", "reason"),
    [
        ("", {"SKIP_KERNELS": 1}, "a trial copy from the feeder's GPU memory gives wrong bytes"),
        ("", {"FAULT_AT": 1}, "illegal memory access"),
        ("", {"MEMORY_LIMIT": 1}, "OutOfMemoryError"),
        ("cupy.cuda.compiler.nvrtc = None", {}, "CuPy fails with AttributeError"),
        ("sys.modules['cupy'] = None", {}, "needs CuPy and a GPU"),
    ],
)
def test_any_failure_to_attach_is_an_option_error_with_the_reason(
    cuda_on_cpu, gpu_feeder, harm, switches, reason
):
    message, rows = run_trainer(REPORTS_WHY.format(harm), gpu_feeder.address, **switches).splitlines()
    assert reason in message
    assert rows == "3"


def test_a_gpu_that_the_feeder_does_not_use_is_named(cuda_on_cpu, open_loader):
    with pytest.raises(OptionError, match=r"renders on 0000:1b:00\.0, not on GPU 0000:2B:00\.0"):
        open_loader(gpu=1)
    with pytest.raises(OptionError, match=r"needs CuPy and a GPU .*invalid device"):
        open_loader(gpu=2)


TRAINS_ON_GPU_1 = """
import gc, sys, threading, augfeed
with augfeed.Loader(sys.argv[1], transport="cuda", gpu=1, batch_size=4) as loader:
    kept = [batch for _ in range(2) for batch in loader][::5]
print({batch["images"].device.id for batch in kept})
del loader
(thread := threading.Thread(target=lambda: (kept.clear(), gc.collect()))).start()
thread.join()
"""


def test_a_trainer_on_another_gpu_makes_no_context_on_the_first(cuda_on_cpu, serve_ssd, tmp_path):
    own = serve_ssd("--device", "cuda:1", "--cpu-decoding")
    assert run_trainer(TRAINS_ON_GPU_1, own.address, CONTEXTS=tmp_path / "contexts") == "{1}\n"
    assert [line.split()[1] for line in (tmp_path / "contexts").read_text().splitlines()] == ["1"]


def test_a_batch_takes_one_kernel_a_piece_and_no_wait_for_the_device(cuda_on_cpu, open_loader):
    names = ("cudaDeviceSynchronize", "cuLaunchKernel")
    before = list(map(cuda_on_cpu.calls, names))
    with open_loader(batch_size=1, channels="rgb", dtype="float16", **IMAGENET) as loader:
        assert sum(1 for _ in loader) == 37
    waits, launches = np.subtract(list(map(cuda_on_cpu.calls, names)), before)
    assert waits == 0
    assert 1 + 37 <= launches <= 1 + 37 + 5  # with the trial copy, and the batches received ahead


def as_torchs(monkeypatch, stream, *, own):
    """Makes it PyTorch's current stream, as PyTorch's own CUDA does not run on cuda-on-cpu."""
    current = types.SimpleNamespace(cuda_stream=stream.ptr, stream_id=3 if own else stream.ptr)
    current.kept = stream if own else None
    torch_cuda = types.SimpleNamespace(is_initialized=lambda: True, current_stream=lambda _: current)
    monkeypatch.setitem(sys.modules, "torch.cuda", torch_cuda)


def is_reused(address, loader):
    later = take(loader, 40)
    return any(0 <= address - array.data.ptr < array.nbytes for each in later for array in each.values())


@pytest.mark.parametrize("reader", ["default", "at the take", "at the drop", "torch", "after closing"])
def test_a_dropped_batch_is_not_overwritten_while_kernels_read_it(
    open_loader, cupy, pool, monkeypatch, reader
):
    """On cuda-on-cpu the reads stay undone until something waits for them."""
    expected = take(open_loader(transport="grpc"), 1)[0]
    stream = cupy.cuda.Stream.null if reader == "default" else cupy.cuda.Stream(non_blocking=True)
    if reader == "torch":
        as_torchs(monkeypatch, stream, own=True)
    loader = open_loader()
    loop = iter(loader)
    with stream if reader in ("at the take", "after closing") else cupy.cuda.Stream.null:
        batch = next(loop)
    next(loop)  # so that the loop lets go of the first
    address = batch["images"].data.ptr
    with stream:
        copies = {name: array.copy() for name, array in batch.items()}
        if reader == "at the drop":
            batch = None
    if reader == "after closing":
        closing, loader = loader, open_loader(seed=1)  # first, or unmapping would finish the reads
        closing.close()
    del batch
    assert is_reused(address, loader)
    stream.synchronize()
    assert digests([on_host(copies)]) == digests([expected])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["CuPy's own", "ExternalStream", "PyTorch's ExternalStream"])
def test_a_stream_may_be_destroyed_while_it_reads_a_batch(open_loader, cupy, pool, monkeypatch, kind):
    expected, loader = take(open_loader(transport="grpc"), 1)[0], open_loader()
    loop, owner = iter(loader), cupy.cuda.Stream(non_blocking=True)
    stream = cupy.cuda.ExternalStream(owner.ptr) if kind == "ExternalStream" else owner
    with monkeypatch.context() as patch, cupy.cuda.Stream.null if "PyTorch" in kind else stream:
        if "PyTorch" in kind:
            as_torchs(patch, owner, own=False)
        batch = next(loop)
    with stream:
        copies = {name: array.copy() for name, array in batch.items()}
    address = batch["images"].data.ptr
    del stream, owner, batch, loop
    assert is_reused(address, loader)
    cupy.cuda.runtime.deviceSynchronize()
    assert digests([on_host(copies)]) == digests([expected])


FIRST_USES_CUDA_ON_A_BATCH = """
import sys, augfeed
with augfeed.Loader(sys.argv[1], feed="ssd", transport="cuda", batch_size=2) as loader:
    images = next(iter(loader))["images"]
    images *= 0
    print(images.get().any())
"""


def test_a_trainer_whose_first_cuda_call_is_a_kernel_has_a_context(cuda, gpu_feeder):
    assert run_trainer(FIRST_USES_CUDA_ON_A_BATCH, gpu_feeder.address) == "False\n"


def test_batches_come_and_go_while_a_graph_is_captured(open_loader, cupy):
    """The `cuda` fixture fails the test for a forbidden call, as a real GPU fails the capture's end."""
    expected = digests(take(open_loader(transport="grpc", batch_size=7), 12))
    batches, stream = endless(open_loader(batch_size=7)), cupy.cuda.Stream(non_blocking=True)
    kept = [next(batches)]
    with stream:
        cupy.cuda.runtime.streamBeginCapture(stream.ptr, cupy.cuda.runtime.streamCaptureModeGlobal)
        try:
            for step in range(1, 12):
                batch = next(batches)
                if step % 2 == 0:
                    kept.append(batch)
        finally:
            cupy.cuda.runtime.streamEndCapture(stream.ptr)
    got = digests(map(on_host, kept))
    assert got == [digest for digest in expected if digest in got]
    assert len(got) == 6 * 7


@pytest.mark.parametrize("are_large", [True, False])
def test_reopened_loaders_use_the_same_memory(open_loader, pool, monkeypatch, are_large):
    if are_large:
        monkeypatch.setattr(cuda_buffers, "_SPARE_BYTES", 0)
    for _ in range(20):
        with open_loader(batch_size=16) as loader:
            size = max(batch["images"].nbytes for _ in range(3) for batch in loader)
    eventually(lambda: gc.collect() >= 0 and pool.used_bytes() == 0)
    # Two are received ahead, two are in the loop's hands, and up to four wait for their events.
    # Small batches are copied four at a time, which adds three.
    assert pool.total_bytes() <= (10 if are_large else 13) * size


def test_large_batches_are_copied_singly_also_after_a_short_one(open_loader, monkeypatch):
    complete, counts = cuda_buffers.CudaBuffers.complete, []

    def counting(buffers, drafts):
        counts.append(len(drafts))
        return complete(buffers, drafts)

    monkeypatch.setattr(cuda_buffers.CudaBuffers, "complete", counting)
    monkeypatch.setattr(cuda_buffers, "_SPARE_BYTES", 8 * 3 * 48 * 64 * 4)  # eight samples' pixels
    sizes = []
    for batch in itertools.islice(endless(open_loader(batch_size=12)), 16):
        sizes.append(len(batch["ids"]))
        time.sleep(0.05)  # a training step, during which the feeder gets ahead
    assert sizes == [12, 12, 12, 1] * 4
    assert set(counts) == {1}


def test_small_batches_share_their_waits_and_keep_their_bytes(cuda_on_cpu, open_loader):
    loader, got, before = open_loader(batch_size=1), [], cuda_on_cpu.calls("cudaEventSynchronize")
    for batch in itertools.islice(endless(loader), 40):
        got.append(batch)
        time.sleep(0.02)  # a training step, during which the feeder gets ahead
    assert 0 < cuda_on_cpu.calls("cudaEventSynchronize") - before < 2 * len(got)  # one alone takes two
    assert digests(map(on_host, got)) == digests(take(open_loader(transport="grpc", batch_size=1), 40))


def test_loaders_share_one_mapping_which_closes_with_the_last(cuda_on_cpu, open_loader, gpu_feeder):
    def mapped():
        gc.collect()
        return cuda_on_cpu.calls("cudaIpcOpenMemHandle") - cuda_on_cpu.calls("cudaIpcCloseMemHandle")

    eventually(lambda: mapped() == 0)
    with open_loader() as one, open_loader() as two:
        kept = take(one, 2) + take(two, 2)
        assert mapped() == 1
    eventually(lambda: mapped() == 0 == gpu_feeder.metric("augfeed_queue_capacity_batches"))
    assert digests(map(on_host, kept)) == 2 * digests(take(open_loader(transport="grpc"), 2))
