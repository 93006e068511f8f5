"""Passes rendered samples through their pixel steps, and puts the results in their place."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.addresses import array_at
from augfeed_augment.gpu import Gpu
from augfeed_augment.mask_spans import BITS, COUNTS, SPANS, WINDOWS, by_sample, from_bits, with_bits
from augfeed_augment.plugins import processes
from augfeed_augment.plugins.packing import Packed
from augfeed_augment.plugins.registry import Plugin
from augfeed_augment.plugins.worker import Call, Failure, Item
from augfeed_augment.program import PixelTable, Plan, TensorSpec

_ROUNDING = 1e-5  # of a box's corner, as a share of the picture
_KEY_WEIGHTS = np.sqrt([2, 3, 5, 7])  # irrational, so that boxes on a grid get different keys


class PixelStep(NamedTuple):
    name: str
    plugin: Plugin
    call: Call
    # For each sample of the plan.
    active: NDArray[np.bool_]
    keys: list[int]
    epochs: list[int]


def run_pixel_steps(
    steps: Sequence[PixelStep],
    outputs: Sequence[TensorSpec],
    plan: Plan,
    out: PixelTable,
    gpu: Gpu | None,
    turns: threading.Semaphore,
) -> None:
    """Changes the plan's sizes, labels and failures in place."""
    assert plan.failures is not None
    active = np.any([step.active for step in steps], axis=0).nonzero()[0].tolist()
    samples, addresses = [n for n in active if n not in plan.failures], out.addresses.tolist()
    labels, specs = _split(plan, outputs), [spec for spec in outputs if spec.is_plane]

    def planes_of(n: int) -> dict[str, NDArray[Any]]:
        size = plan.sizes[n].tolist()
        return {
            spec.name: array_at(address, (spec.shape[0], *size), spec.dtype, gpu)
            for spec, address in zip(specs, addresses[n], strict=True)
        }

    given = {n: Packed(planes_of(n), labels[n]) for n in samples}
    if gpu:
        with gpu.launch() as launch:
            for planes, _ in given.values():
                for name, on_gpu in planes.items():
                    planes[name] = np.empty(on_gpu.shape, on_gpu.dtype)
                    launch.copy(planes[name], on_gpu)
    # On the CPU, as many threads as there are workers are here at once. A GPU has only a few.
    results = _spread(
        functools.partial(_apply, steps, given, turns), samples, processes.width() if gpu else 1
    )
    with gpu.launch() if gpu else contextlib.nullcontext() as launch_back:
        for n, result in results.items():
            if isinstance(result, Failure):
                plan.failures[n] = result.reason
                continue
            if _has_moved(given[n], result):
                plan.labels["to_source"][n] = np.nan
            labels[n], plan.sizes[n] = result.labels, result.size
            for name, target in planes_of(n).items():
                (launch_back.copy if launch_back else np.copyto)(target, result.planes[name])
    _join(labels, plan)


def _apply(steps: Sequence[PixelStep], given: dict[int, Packed], turns: threading.Semaphore, n: int) -> Any:
    result = given[n]
    for step in steps:
        if step.active[n]:
            with turns:
                (result,) = processes.run(
                    step.plugin, step.call, [Item(step.keys[n], step.epochs[n], result)]
                )
            if isinstance(result, Failure):
                return result._replace(reason=f"step {step.name} {result.reason}")
    return result


def _spread(apply: Callable[[int], Any], samples: list[int], threads: int) -> dict[int, Any]:
    """Once a step has hung or crashed, the samples that are still to come fail with it, and at once."""
    waiting, results, stops = deque(samples), dict[int, Any](), list[Failure]()

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                n = waiting.popleft()
                results[n] = stops[0] if stops else apply(n)
                if isinstance(results[n], processes.Stopped):
                    stops.append(results[n])

    # Not an executor, whose threads would keep a stopping feeder waiting for a step that hangs.
    helpers = [threading.Thread(target=work, daemon=True) for _ in range(min(threads, len(samples)) - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    return {n: results[n] for n in samples}


def _has_moved(before: Packed, after: Packed) -> bool:
    """As far as the size and the boxes tell. Boxes may have been dropped, or rounded on their way."""
    old, new = before.labels["boxes"], after.labels["boxes"]
    if before.size != after.size:
        return True
    # Equal boxes have equal keys, so each new box is compared only with the few old ones near its key.
    old = old[(old @ _KEY_WEIGHTS).argsort()]
    keys, reach = old @ _KEY_WEIGHTS, _ROUNDING * _KEY_WEIGHTS.sum()
    at, ends = (keys.searchsorted(new @ _KEY_WEIGHTS + shift) for shift in (-reach, reach))
    while len(new) and (at < ends).all():
        unmatched = (np.abs(old[at] - new) >= _ROUNDING).any(axis=1)
        new, at, ends = new[unmatched], at[unmatched] + 1, ends[unmatched]
    return bool(len(new))


def _split(plan: Plan, outputs: Sequence[TensorSpec]) -> list[dict[str, NDArray[Any]]]:
    starts = plan.labels["box_image"].searchsorted(np.arange(1, len(plan.sizes)))
    per_box = {spec.name for spec in (*outputs, COUNTS) if spec.per_box and spec.role != "box_owner"}
    parts = {name: np.split(array, starts) for name, array in plan.labels.items() if name in per_box}
    if spans := plan.ragged.get(SPANS.name):
        parts[SPANS.name] = np.split(spans.values, spans.offsets[1:-1])
    return [with_bits(dict(zip(parts, own, strict=True))) for own in zip(*parts.values(), strict=True)]


def _join(labels: list[dict[str, NDArray[Any]]], plan: Plan) -> None:
    assert isinstance(plan.ragged, dict)
    joined = {name: np.concatenate([own[name] for own in labels]) for name in labels[0]}
    owners = np.arange(len(labels)).repeat([len(own["boxes"]) for own in labels])
    if BITS.name in joined:
        _, joined[COUNTS.name], spans = from_bits(joined[WINDOWS.name], joined.pop(BITS.name))
        plan.ragged[SPANS.name] = by_sample(spans, joined[COUNTS.name], owners, len(labels))
    plan.labels.update(joined, box_image=owners, out_sizes=plan.sizes)
