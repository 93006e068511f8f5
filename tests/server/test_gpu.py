"""A feeder on a GPU: its decoder, its memory, and batches that stay there."""

import re
import shutil

import cv2
import grpc
import numpy as np
import pytest

from augfeed import Loader, OptionError, SampleError
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub
from augfeed_server.engine.devices.choosing import GpuBudget
from augfeed_server.system.errors import SetupError
from tests.feeders import SAMPLES, augfeed, digests, epochs, feed, take, write_yaml
from tests.harness import FeederProcess, endless

MEMORY, SENT = "augfeed_gpu_memory_bytes", "augfeed_sent_bytes_total"
MISSES, RENDERED = "augfeed_cache_misses_total", "augfeed_samples_rendered_total"


def on_host(batches):
    return [{name: array.get() for name, array in batch.items()} for batch in batches]


def decoders(feeder):
    with grpc.insecure_channel(feeder.address) as channel:
        feeds = FeederStub(channel).Describe(pb.DescribeRequest(), metadata=feeder.metadata).feeds
    return {each.name: each.decoder for each in feeds}


def assert_nearly_equal(ours, cpus, levels):
    for key, array in ours.items():
        is_image = key in ("images", "left", "right", "first", "second")
        np.testing.assert_allclose(array.astype(float), cpus[key], atol=levels * is_image, rtol=0)


def test_the_budget_is_shared_out_whole():
    assert GpuBudget.split(2 << 30, None, caching=True) == GpuBudget(
        queue=512 << 20, work=512 << 20, cache=1 << 30
    )
    assert GpuBudget.split(40 << 30, 2 << 30, caching=True).cache == 37 << 30
    assert GpuBudget.split(2 << 30, None, caching=False).cache == 0
    with pytest.raises(SetupError, match=r"leaves 1\.5 GiB"):
        GpuBudget.split(2 << 30, 2 << 30, caching=True)
    with pytest.raises(SetupError, match="is only 8 bytes: give a size with its unit"):
        GpuBudget.split(8, None, caching=True)


def test_labels_equal_the_cpus_and_pixels_nearly(serve, connect, data, cuda):
    own = serve("--config", data / "feeds.yaml", "--device", cuda, "--cpu-decoding")
    for name, levels in (("ssd", 1), ("stereo", 1e-3), ("flow", 1e-3), ("stereo-test", 1e-6)):
        for ours, cpus in zip(take(connect(name, own.address), 3), take(connect(name), 3), strict=True):
            assert_nearly_equal(ours, cpus, levels)


def test_gpu_decoding_gives_the_same_bytes_from_every_cache(serve, connect, data, tmp_path, cuda):
    shutil.copytree(data / "voc", tmp_path / "voc")
    files = sorted((tmp_path / "voc/JPEGImages").iterdir())
    for file in files[::3]:
        cv2.imwrite(str(file), cv2.imread(str(file)), [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])
    cv2.imwrite(str(files[1]), np.zeros_like(cv2.imread(str(files[1]))))  # as if the engine had skipped it
    files[4].write_bytes(files[4].read_bytes()[:3000])
    common = (tmp_path / "voc", "--recipe", data / "ssd.yaml", "--queue-memory", "4M")
    cpu = serve(*common)
    uncached, partly, whole = (
        serve(*common, "--device", cuda, *more) for more in (("--cache", 0), ("--gpu-memory", "16M"), ())
    )
    decoder = "cpu" if "finds no JPEG engine" in whole.log else "nvjpeg-hardware"
    assert [[*decoders(own).values()] for own in (uncached, partly, whole)] == [[decoder]] * 3
    assert epochs(uncached.address, 4) == epochs(partly.address, 4, batch_size=3) == epochs(whole.address, 4)
    assert [uncached.metric(MEMORY, use="cache"), whole.metric("augfeed_cache_overflows_total")] == [0, 0]
    assert 0 < partly.metric(MEMORY, use="cache") <= 8 << 20
    (ours,), (cpus,) = (connect(address=own.address, batch_size=SAMPLES) for own in (whole, cpu))
    assert ours["replaced"].sum() == 1
    assert all((ours[key] == cpus[key]).all() for key in ours.keys() - {"images"})
    assert np.abs(ours["images"] - cpus["images"]).mean() < 1.5
    for file in files[:4] + files[5:]:  # only the damaged one is ever read again
        file.unlink()
    assert len(epochs(whole.address, seed=1)) == 2 * SAMPLES


@pytest.mark.parametrize(
    ("switch", "said"),
    [
        ("NO_ENGINE=1", r"\d JPEG files are decoded on the CPU: nvJPEG finds no JPEG engine"),
        ("WRONG_PICTURES=60", r"warning: feed \S+ JPEG files are decoded on the CPU: cuda:0 differs .*\.jpg"),
        ("BLACK_PICTURES=1", r"warning: feed \S+ JPEG files are decoded on the CPU: .* skips pictures"),
    ],
    ids=["absent from one GPU", "wrong late in a batch", "black"],
)
def test_without_a_sound_engine_the_cpu_decodes(serve_ssd, cuda_on_cpu, switch, said):
    own = serve_ssd("--device", "cuda:0,cuda:1", env=dict([f"CUDA_ON_CPU_{switch}".split("=")]))
    assert re.search(said, own.log)
    assert [*decoders(own).values()] == ["cpu"]
    assert epochs(own.address) == epochs(serve_ssd("--device", "cuda", "--cpu-decoding").address)


def test_a_later_feed_is_tried_too_and_takes_no_pixels_of_the_other_decoder(
    serve, serve_ssd, data, tmp_path, cuda_on_cpu
):
    ssd = feed(data / "ssd.yaml", data / "voc")
    config = write_yaml(tmp_path / "feeds.yaml", {"feeds": {"first": ssd}})
    # The first feed's trial and its samples are 84 pictures, so this one is in the second feed's trial.
    own = serve("--config", config, "--device", "cuda", env={"CUDA_ON_CPU_WRONG_PICTURES": "140"})
    first = epochs(own.address)
    write_yaml(config, {"feeds": {"first": ssd, "later": ssd}})
    assert augfeed("reload", own.address).returncode == 0
    assert decoders(own) == {"first": "nvjpeg-hardware", "later": "cpu"}
    assert "feed later: JPEG files are decoded on the CPU: cuda:0 differs" in own.log
    on_cpu = epochs(serve_ssd("--device", "cuda", "--cpu-decoding").address)
    assert epochs(own.address, feed="later") == on_cpu != first == epochs(own.address, feed="first")


def test_an_engine_that_skips_pictures_changes_no_sample(serve_ssd, cuda_on_cpu):
    faults = {"CUDA_ON_CPU_SKIPPED_PICTURES": "7", "CUDA_ON_CPU_BLACK_PICTURES": "11"}
    faulty, sound = (serve_ssd("--device", "cuda", "--cache", 0, env=env) for env in (faults, {}))
    assert "decoded on the CPU" not in faulty.log
    assert epochs(faulty.address) == epochs(sound.address)


@pytest.fixture(scope="module")
def one_large(data, tmp_path_factory):
    """A feeder's arguments, and an epoch of its samples. No trial at the start reaches the last photo.

    A feeder keeps the memory that it has decoded in, so only a larger photo makes it ask for more.
    """
    root, random = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    for number, side in enumerate([96] * 511 + [900]):
        pixels = cv2.resize(random.integers(256, size=(3, 3, 3), dtype=np.uint8), (side, side))
        cv2.imwrite(str(root / f"{number:03}.jpg"), pixels)
    (root / "boxes.txt").write_text("1 10 10 60 60\n")
    (root / "list.txt").write_text("".join(f"{number:03}.jpg boxes.txt\n" for number in range(512)))
    arguments = root / "list.txt", "--recipe", data / "ssd.yaml", "--device", "cuda", "--queue-memory", "80K"
    with FeederProcess(*arguments) as own:
        return arguments, epochs(own.address, 1)


def test_no_room_to_decode_is_an_error_and_never_other_pixels(
    serve, connect, cuda_on_cpu, one_large, tmp_path
):
    (limit := tmp_path / "limit").write_text(str(1 << 30))
    arguments, expected = one_large
    own = serve(*arguments, "--cache", 0, env={"CUDA_ON_CPU_MEMORY_LIMIT": str(limit)})
    limit.write_text("1")
    loader, got = connect(address=own.address, batch_size=8), []
    with pytest.raises(SampleError, match="no memory left for decoding"):
        got.extend(loader)
    limit.write_text(str(1 << 30))
    assert digests([*got, *loader]) == expected


def test_running_out_of_memory_shrinks_the_cache_or_is_a_clear_error(serve, cuda_on_cpu, one_large, tmp_path):
    (limit := tmp_path / "limit").write_text(str(1 << 30))
    arguments, expected = one_large
    options = *arguments, "--gpu-memory", "20M"
    own = serve(*options, env={"CUDA_ON_CPU_MEMORY_LIMIT": str(limit)})
    epochs(own.address, 1, subset=":511")
    cached = own.metric(MEMORY, use="cache")
    limit.write_text(str(int(own.metric(MEMORY))))  # none left for the large photo
    assert epochs(own.address, 1) == expected
    assert own.metric(MEMORY, use="cache") <= cached / 2 + (2 << 20)
    assert "is out of memory, so its cache stays at" in own.log
    limit.write_text("1000")
    with pytest.raises(RuntimeError, match=r"error: cuda:0 has no memory left .* lower --gpu-memory"):
        serve(*options, env={"CUDA_ON_CPU_MEMORY_LIMIT": str(limit)})


def test_batches_reach_a_trainer_on_the_gpu_and_share_the_work(serve, connect, data, cuda):
    own = serve("--config", data / "feeds.yaml", "--device", cuda)
    forms = [{}, {"channels": "rgb", "mean": 0.4, "std": 0.3}, {"dtype": "float16"}]
    for name in ("ssd", "stereo", "stereo-test"):
        for options in forms:
            loader = connect(name, own.address, transport="cuda", batch_size=5, **options)
            batches = take(loader, 3)
            assert loader.transport == "cuda"
            assert all(
                hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray)
                for array in batches[0].values()
            )
            assert digests(on_host(batches)) == digests(
                take(connect(name, own.address, batch_size=5, **options), 3)
            )
    assert own.metric(SENT, transport="cuda") > 0
    assert own.metric(RENDERED, feed="ssd") <= 8 * -(-(3 + 6) * 5 // 8)
    assert connect(address=own.address).transport == "shm"

    loader = connect(address=own.address, transport="cuda", batch_size=4)
    kept = take(loader, 3)
    before = digests(on_host(kept))
    assert sum(1 for _ in range(100) for _ in loader) == 1000
    assert digests(on_host(kept)) == before
    assert kept[0].caffe_label().shape[2] == kept[0]["boxes"].shape[0]


@pytest.mark.parametrize(
    ("arguments", "levels"),
    [
        ("voc100/images --labels voc100/gts/pascalvoc_format --recipe ssd300", 1),
        ("flyingthings3d --recipe dispnet", 1e-3),
    ],
    ids=["ssd300", "dispnet"],
)
def test_real_samples_reach_a_trainer_on_the_gpu(serve, real_samples, cuda, monkeypatch, arguments, levels):
    def first_batch(own, transport):
        with Loader(own.address, transport=transport, timeout=120) as loader:
            return take(loader, 1)

    monkeypatch.chdir(real_samples)
    common = *arguments.split(), "--prefetch", 1
    own = serve(*common, "--device", cuda)
    assert digests(on_host(first_batch(own, "cuda"))) == digests(first_batch(own, "grpc"))
    (ours,) = on_host(first_batch(serve(*common, "--device", cuda, "--cpu-decoding"), "cuda"))
    assert_nearly_equal(ours, *first_batch(serve(*common), "grpc"), levels)


def test_a_killed_feeder_changes_no_batch_in_hand_or_to_come(serve_ssd, connect, cuda):
    own = serve_ssd("--device", cuda)
    stream = endless(connect(address=own.address, transport="cuda", batch_size=5))
    batches = [next(stream) for _ in range(3)]
    own.kill()
    own.start()
    batches += [next(stream) for _ in range(13)]
    assert digests(on_host(batches)) == epochs(own.address)


def test_each_gpu_has_a_worker_and_serves_any_block(serve_ssd, connect, cuda_on_cpu):
    own = serve_ssd("--device", "cuda:0,cuda:1")
    assert own.metric("augfeed_workers") == 2
    loaders = [connect(address=own.address, transport="cuda", gpu=gpu) for gpu in (0, 1)]
    assert [digests(on_host(take(loader, 12))) for loader in loaders] == [epochs(own.address, 6)] * 2
    assert all(own.metric(MEMORY, device=f"cuda:{gpu}", use="cache") for gpu in (0, 1))


def test_a_feeder_on_another_gpu_leaves_the_first_alone_and_starts_quietly(serve_ssd, cuda_on_cpu, tmp_path):
    contexts = tmp_path / "contexts"
    own = serve_ssd("--device", "cuda:1", "--gpu-memory", "32M", env={"CUDA_ON_CPU_CONTEXTS": str(contexts)})
    assert epochs(own.address, transport="grpc") == epochs(own.address)
    assert own.stop() == 0
    assert contexts.read_text().split()[1::2] == ["1"]
    assert all(re.match(r"\d\d:\d\d:\d\d (?!warning|error)", line) for line in own.log.splitlines())


def test_cuda_transport_from_a_cpu_feeder_is_a_clear_error(connect, cuda):
    with pytest.raises(
        OptionError, match=re.escape("transport='cuda' cannot work: the feeder renders on the CPU")
    ):
        connect(transport="cuda")
