"""Renders any blocks of a feed, from their keys alone."""

import dataclasses
import itertools
import time
import traceback
from collections.abc import Mapping

import numpy as np

from augfeed_augment.addresses import launch_on, output_address
from augfeed_augment.cpu.jit import Array
from augfeed_augment.gpu import GpuMemoryError
from augfeed_augment.joining import join_plans
from augfeed_augment.labels import PLANE_OF
from augfeed_augment.program import LoadedPlanes, PixelTable, Plan, Positions, Ragged
from augfeed_server.datasets.decode.shrinking import grown
from augfeed_server.feeds.blocks import Block, BlockKey, Labels
from augfeed_server.feeds.feed import Feed
from augfeed_server.sources.device import Device
from augfeed_server.sources.errors import StepError
from augfeed_server.sources.fetch import Fetched
from augfeed_server.sources.gpu_cache import GpuCache
from augfeed_server.sources.loader import Loaded
from augfeed_server.system.threads import Budget


def render(
    feed: Feed, buffers: Mapping[BlockKey, int], fetched: Fetched, device: Device
) -> dict[BlockKey, Block]:
    """Renders blocks of one seed and order into the buffers at these addresses on the device."""
    if feed.has_plugins:
        device = dataclasses.replace(device, work=Budget(device.work.capacity))
    while True:
        try:
            return _Rendering(feed, buffers, fetched, device).run()
        except GpuMemoryError as error:
            traceback.clear_frames(error.__traceback__)  # they hold on to cached sources
            if not (isinstance(device.cache, GpuCache) and device.cache.shrink()):
                raise


def render_block(feed: Feed, key: BlockKey, device: Device | None = None) -> dict[str, Array]:
    """One block as a batch's arrays, in host memory of their own. Raises UnavailableError."""
    device = dataclasses.replace(device or feed.loader.host, recent=None)
    buffer = np.empty(feed.layout.nbytes, np.uint8)
    with launch_on(device.gpu) as launch:
        block = render(feed, {key: output_address(buffer, launch)}, {}, device)[key]
    if block.failures:
        raise block.failures[min(block.failures)]
    labels = block.labels.of(0, feed.program.block_size, 0, with_draws=True)
    return feed.layout.views(buffer, block.size) | labels


class _Rendering:
    def __init__(self, feed: Feed, buffers: Mapping[BlockKey, int], fetched: Fetched, device: Device) -> None:
        self._feed, self._fetched, self._device = feed, fetched, device
        self._keys, self._block_size = sorted(buffers), feed.program.block_size
        self._at, self._asked = feed.locate(self._keys)
        self._ids = self._asked.values.copy()  # the sources that are used
        self._passes = feed.passes(self._keys[0], self._at, self._asked)
        numbers, self._rows = np.divmod(np.arange(len(self._at.keys)), self._block_size)
        self._buffers = np.array([buffers[key] for key in self._keys])[numbers]
        # By sample.
        self._failures: dict[int, Exception] = {}
        self._passed_over: dict[int, dict[int, str]] = {}

    def run(self) -> dict[BlockKey, Block]:
        plans = [self._launch(*bounds) for bounds in itertools.pairwise(self._cuts())]
        plan = plans[0] if len(plans) == 1 else join_plans(self._feed.program.outputs, plans)
        labels, size = self._labels(plan), self._block_size
        sizes = enumerate(plan.sizes[::size].tolist())
        part = labels.nbytes // len(self._keys)
        blocks = [Block(labels, number * size, (height, width), part) for number, (height, width) in sizes]
        for sample, causes in self._passed_over.items():
            blocks[sample // size].passed_over[sample % size] = causes
        for sample, failure in self._failures.items():
            rows = range(size) if self._feed.program.pools_block else [sample % size]
            blocks[sample // size].failures |= dict.fromkeys(rows, failure)
        return dict(zip(self._keys, blocks, strict=True))

    def _cuts(self) -> list[int]:
        """Where launches start and end, so that each has only so many decoded sources in hand."""
        count, loader, most = len(self._rows), self._feed.loader, self._device.launch_bytes
        if loader.is_resident(self._device):
            return [0, count]
        if (totals := loader.work_bytes(self._ids, self._device, self._passes).cumsum()).item(-1) <= most:
            return [0, count]
        step = self._block_size if self._feed.program.pools_block else 1
        before = np.append(0, totals)[self._asked.offsets].tolist()
        cuts = [0]
        for sample in range(step, count, step):
            if before[sample + step] - before[cuts[-1]] > most:
                cuts.append(sample)
        return [*cuts, count]

    def _launch(self, start: int, stop: int) -> Plan:
        feed, own, offsets = self._feed, slice(start, stop), self._asked.offsets[start : stop + 1]
        first, end, members = offsets.item(0), offsets.item(-1), feed.annotations.members
        passes = None if self._passes is None else self._passes[first:end]
        with feed.loader.load(self._ids[first:end], self._fetched, self._device, members, passes) as loaded:
            if loaded.failures or loaded.passed_over:
                self._note_faults(loaded, first)
            plan = self._plan(self._at.part(own), Ragged(self._ids[first:end], offsets - first), loaded)
            if len(loaded.failures) == end - first:
                return plan
            out = PixelTable(
                feed.layout.addresses(self._buffers[own], self._rows[own], plan.sizes), plan.sizes
            )
            started = time.perf_counter()
            feed.program.render(plan, loaded.pixels, out, self._device.gpu)
            feed.metrics.render.observe(time.perf_counter() - started)
        for sample, reason in (plan.failures or {}).items():
            name = feed.dataset.names[self._ids.item(offsets[sample])]
            self._failures.setdefault(start + sample, StepError(f"{reason} (sample {name!r})"))
        return plan

    def _note_faults(self, loaded: Loaded, first: int) -> None:
        def sample_of(place: int) -> int:
            return int(self._asked.offsets.searchsorted(first + place, "right")) - 1

        for place, causes in loaded.passed_over.items():
            self._passed_over.setdefault(sample_of(place), {}).update(causes)
        good = next((place for place in range(len(loaded.ids)) if place not in loaded.failures), 0)
        for place, failure in loaded.failures.items():
            self._failures.setdefault(sample_of(place), failure)
            # Its row is never sent. Any source lets the program render the other rows.
            for array in (loaded.ids, *loaded.pixels):
                array[place] = array[good]
        self._ids[first : first + len(loaded.ids)] = loaded.ids

    def _plan(self, at: Positions, sources: Ragged, loaded: Loaded) -> Plan:
        feed, started = self._feed, time.perf_counter()
        annotations = feed.annotations
        if annotations.task in PLANE_OF:
            planes = LoadedPlanes(loaded.ids, loaded.pixels, self._device.gpu)
            annotations = dataclasses.replace(annotations, loaded=planes)
        if feed.has_plugins:
            annotations = dataclasses.replace(
                annotations, allowed_labels=np.flatnonzero(feed.numbering.labels >= 0)
            )
        plan = feed.program.plan(at, sources, annotations)
        feed.metrics.plan.observe(time.perf_counter() - started)
        return plan

    def _labels(self, plan: Plan) -> Labels:
        dataset, count = self._feed.dataset, len(self._rows)
        ids, replaced = self._ids[self._asked.offsets[:-1]], np.zeros(count, bool)
        if self._passed_over:
            replaced[list(self._passed_over)] = True
        per_sample: dict[str, Array] = {"ids": ids, "sizes": dataset.sizes[ids], "replaced": replaced}
        per_box, owner = dict[str, Array](), ""
        for spec in self._feed.program.outputs[len(self._feed.layout.planes) :]:
            if spec.name not in plan.ragged:
                (per_box if spec.per_box else per_sample)[spec.name] = plan.labels[spec.name]
            owner = spec.name if spec.role == "box_owner" else owner
        if len(dataset.part_titles) > 1:
            per_sample["datasets"] = dataset.part_starts.searchsorted(ids, "right").astype(np.int32) - 1
        if self._feed.is_shrunk:
            per_sample["to_source"] = grown(
                per_sample["to_source"], dataset.sizes[ids], dataset.decoded_sizes[ids]
            )
        starts = per_box[owner].searchsorted(np.arange(count + 1)).tolist() if owner else []
        return Labels(per_sample, plan.draws, per_box, owner, starts, plan.ragged)
