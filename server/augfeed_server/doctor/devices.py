"""Checks each device as a trainer would see it."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from augfeed import FeedError
from augfeed_augment.gpu import Gpu
from augfeed_server.doctor.feeders import Feeder
from augfeed_server.doctor.findings import Finding
from augfeed_server.monitoring.remote import grpc_feeders
from augfeed_server.monitoring.trial import run_trial
from augfeed_server.sources.jpeg_check import MOST_LEVELS

_RATE_SECONDS = 1
_REPORT = "Report it, with this output."
_USE_THE_CPU = f"Use --device cpu for now. {_REPORT}"


class _WrongError(Exception):
    pass


def check_cpu(cpu: Feeder) -> Iterator[Finding]:
    yield _try("cpu rate", partial(_rate, cpu), _REPORT)


def check_gpu(device: Gpu, gpu: Feeder, cpu: Feeder) -> Iterator[Finding]:
    name = f"cuda:{device.index}"
    yield (kernels := _try(f"{name} kernels", partial(_kernels, gpu, cpu), _USE_THE_CPU))
    if kernels.status == "failed":
        return
    video = "Docker needs NVIDIA_DRIVER_CAPABILITIES=compute,utility,video."
    if absence := gpu.said(r"JPEG files are decoded on the CPU: (nvJPEG (finds no|is not installed).*)"):
        advice = f"Only some GPUs have a JPEG engine, such as the A100 and H100. {video}"
        yield Finding(f"{name} JPEG decoder", "absent", absence, advice)
    else:
        yield _try(
            f"{name} JPEG decoder", partial(_decoder, gpu, cpu), f"Use --cpu-decoding for now. {video}"
        )
    advice = 'Leave out transport="cuda" for now. It needs room in /dev/shm, and a driver with CUDA IPC.'
    yield (ipc := _try(f"{name} CUDA IPC", partial(_ipc, gpu, device), advice))
    options = {"transport": "cuda", "gpu": device.index} if ipc.status == "ok" else {}
    yield _try(f"{name} rate", partial(_rate, gpu, **options), _USE_THE_CPU)


def _try(check: str, run: Callable[[], str], advice: str) -> Finding:
    try:
        return Finding(check, "ok", run())
    except (FeedError, _WrongError) as error:
        return Finding(check, "failed", str(error), advice)
    except Exception as error:  # the other checks must still run
        return Finding(check, "failed", repr(error), advice)


def _kernels(gpu: Feeder, cpu: Feeder) -> str:
    levels = _differences(gpu, cpu, "ssd", dtype="uint8", batch_size=8).max()
    # The eigen step jumps where a length crosses its threshold, so rounding can move a rare pixel far.
    units = np.quantile(_differences(gpu, cpu, "dispnet"), 0.9999)
    # One step may magnify the rounding of another, so here only the mean is bounded.
    of_steps = "steps", "semantic", "dense", "sparse"
    mean = max(_differences(gpu, cpu, feed, dtype="uint8").mean() for feed in of_steps)
    detail = (
        f"labels and truth equal the CPU's; images differ by at most {levels:g} (SSD), by {units:.1g} "
        f"in 99.99% of values (DispNet), and by {mean:.1g} on average (steps)"
    )
    if not (levels <= 1 and units <= 1e-3 and mean <= 0.1):
        raise _WrongError(f"{detail}, where 1, 0.001 and 0.1 are allowed")
    return detail


def _decoder(gpu: Feeder, cpu: Feeder) -> str:
    if reason := gpu.said("JPEG files are decoded on the CPU: (.*)"):
        raise _WrongError(reason)
    levels = _differences(gpu, cpu, "jpeg", dtype="uint8").mean()
    detail = f"{gpu.said('JPEG decoder ([^;]+)')}, {levels:.2f} levels from OpenCV on average"
    if levels > MOST_LEVELS:
        raise _WrongError(detail)
    return detail


def _ipc(gpu: Feeder, device: Gpu) -> str:
    for feed, masks in (("jpeg", False), ("steps", True)):  # masks have a kernel of their own in the trainer
        direct = _batch(gpu, feed, masks=masks, transport="cuda", gpu=device.index)
        copied = _batch(gpu, feed, masks=masks, transport="grpc")
        with device.context:
            if wrong := [name for name in copied if not _are_equal(direct[name].get(), copied[name])]:
                raise _WrongError(f"{', '.join(wrong)} differ from what gRPC gives")
    return "a second process gets the bytes that gRPC gives"


def _rate(feeder: Feeder, **options: Any) -> str:
    # Under a fresh seed, so that no block is left over from another check.
    with feeder.loader("jpeg", trainer="doctor", seed=secrets.randbits(63), **options) as loader:
        remotes, _ = grpc_feeders([feeder.address()], None, None)
        trial = run_trial(loader, "doctor", remotes, _RATE_SECONDS)
        return f"{trial.samples / trial.seconds:,.0f} samples/s of SSD300 from JPEG, over {loader.transport}"


def _batch(feeder: Feeder, feed: str, **options: Any) -> Mapping[str, Any]:
    with feeder.loader(feed, **options) as loader:
        return next(iter(loader))


def _differences(gpu: Feeder, cpu: Feeder, feed: str, **options: Any) -> Any:
    """Of the pixels of a batch. All else in it must be equal."""
    ours, cpus = _batch(gpu, feed, **options), _batch(cpu, feed, **options)
    images = [name for name in ours if name in ("images", "left", "right")]
    if wrong := [name for name in ours if name not in images and not _are_equal(ours[name], cpus[name])]:
        raise _WrongError(f"{', '.join(wrong)} of the feed {feed} differ from the CPU's")
    return np.abs([ours[name].astype(np.float32) - cpus[name] for name in images])


def _are_equal(one: Any, other: Any) -> bool:
    return np.array_equal(one, other, equal_nan=True)  # after perspective, `to_source` is NaN
