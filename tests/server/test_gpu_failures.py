"""A GPU that is wrong from the start, or fails while it serves."""

import os
import re
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.feeders import SMALL_SSD, augfeed, digests, epochs, write_yaml
from tests.harness import endless

FAULTS = [
    ("SKIP_KERNELS", "1", r"cuda:0 renders feed ssd wrongly \(in one sample, \d+% of `images` differs"),
    ("FAULT_AT", "1", "cuda:0 has failed .*illegal memory access"),
    ("MEMORY_LIMIT", "1000", "cuda:0 has no memory left"),
    ("MEMORY_LIMIT", str(80 << 20), "cuda:0 has no memory left for the queue"),
    ("PINNED_LIMIT", "1000", "cannot page-lock"),
]


@pytest.mark.parametrize(
    ("switch", "value", "cause"), FAULTS, ids=["pixels", "fault", "full", "queue", "pinned"]
)
def test_auto_goes_on_with_the_cpu_and_says_why(serve_ssd, feeder, cuda_on_cpu, switch, value, cause):
    options = "--device", "auto", "--cache", 0, "--queue-memory", "96M", "--gpu-memory", "160M"
    own = serve_ssd(*options, env={f"CUDA_ON_CPU_{switch}": value})
    assert re.search(f"warning: going on with the CPU, as {cause}", own.log)
    assert "device cpu;" in own.log
    assert "Traceback" not in own.log
    assert epochs(own.address) == epochs(feeder.address, feed="ssd")


@pytest.mark.parametrize(("switch", "value", "cause"), FAULTS[:2], ids=["pixels", "fault"])
def test_cuda_exits_with_one_line(data, cuda_on_cpu, tmp_path, switch, value, cause):
    options = "--listen", "127.0.0.1:0", "--metrics", "off", "--queue-memory", "16M", "--state-dir", tmp_path
    env = os.environ | {f"CUDA_ON_CPU_{switch}": value}
    done = augfeed(
        "serve", data / "voc", "--recipe", data / "ssd.yaml", "--device", "cuda", *options, env=env
    )
    assert done.returncode == 1
    assert len(re.findall(f"^error: {cause}.*", done.stderr, re.MULTILINE)) == 1
    assert "Traceback" not in done.stderr
    assert "serving on" not in done.stderr


def test_auto_takes_a_sound_gpu_even_with_steps_that_magnify_rounding(serve, data, cuda, tmp_path):
    feeds = {}
    for name, step in {"posterize": True, "hist_eq": True, "clahe": True, "jpeg": 30}.items():
        noise = {"transform_param": {"noise_param": {"prob": 1, name: step}}}
        recipe = write_yaml(tmp_path / f"{name}.yaml", SMALL_SSD | {"train": {"detection": noise}})
        feeds[name] = {"recipe": str(recipe), "datasets": [{"path": str(data / "voc")}]}
    own = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}), "--device", "auto")
    assert "device cuda:0 (" in own.log


def failing(serve_ssd, trigger):
    """Its queue is so small that it renders all the time."""
    return serve_ssd(
        "--device", "cuda", "--queue-memory", "200K", env={"CUDA_ON_CPU_FAULT_FILE": str(trigger)}
    )


@pytest.mark.parametrize("transport", ["cuda", "grpc"])
def test_a_lost_gpu_ends_the_feeder_and_a_replica_goes_on(
    serve_ssd, connect, cuda_on_cpu, tmp_path, transport, every_replica_heard
):
    own, replica = failing(serve_ssd, tmp_path / "fault"), serve_ssd("--device", "cuda")
    stream = endless(connect(address=[own.address, replica.address], transport=transport, batch_size=5))
    batches = [next(stream) for _ in range(3)]
    (tmp_path / "fault").touch()
    while own.process.poll() is None or len(batches) % 8:
        batches.append(next(stream))
    assert own.process.returncode == 1
    assert re.search(r"^error: cuda:0 has failed .*illegal memory access", own.log, re.MULTILINE)
    assert "Traceback" not in own.log
    if transport == "cuda":
        batches = [{name: array.get() for name, array in batch.items()} for batch in batches]
    assert digests(batches) == epochs(replica.address, len(batches) // 8)


def test_a_lost_gpu_is_not_ready_and_its_jobs_wait_for_the_restart(
    serve_ssd, connect, cuda_on_cpu, tmp_path, stack
):
    own = failing(serve_ssd, tmp_path / "fault")
    expected = epochs(own.address, 4)
    channel = stack.enter_context(grpc.insecure_channel(own.address))
    # An open call keeps a stopping feeder up for some seconds, in which it can be asked.
    watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
    stream = endless(connect(address=own.address, batch_size=5))
    batches = [next(stream)]
    assert next(watch) == b"\x08\x01"  # SERVING
    (tmp_path / "fault").touch()
    waiting = stack.enter_context(ThreadPoolExecutor(1)).submit(lambda: [next(stream) for _ in range(31)])
    assert next(watch) == b"\x08\x02"  # NOT_SERVING
    with pytest.raises(urllib.error.HTTPError, match="503") as answer:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            own.metrics_url.replace("metrics", "readyz")
        )
    assert answer.value.read().strip() == b"failed"
    watch.cancel()
    assert own.process.wait(60) == 1
    own.start()
    assert digests(batches + waiting.result()) == expected
