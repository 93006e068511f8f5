"""Decoded samples that stay on one GPU. All feeds share it."""

import itertools
import logging
from collections.abc import Collection, Hashable, Mapping

from augfeed_augment.gpu import DeviceArray, Gpu, GpuMemoryError, Launch
from augfeed_server.datasets import DecodedSource
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.copying import copy_into, room_for
from augfeed_server.system.resources import format_size

log = logging.getLogger(__name__)

_MOST_CHUNK_BYTES = 64 << 20


class GpuCache(DecodedCache):
    """It takes memory as it fills, in chunks, and gives some up when the GPU has none left."""

    def __init__(self, gpu: Gpu, capacity: int) -> None:
        super().__init__(capacity)
        self._gpu = gpu
        self._chunk_bytes = min(capacity // 8, _MOST_CHUNK_BYTES)
        self._chunks: list[tuple[int, list[Hashable]]] = []  # each one's size, and the samples in it
        self._spare: DeviceArray | None = None  # what is left of the last chunk

    def offer(self, samples: Mapping[Hashable, DecodedSource]) -> None:
        """Copies in those that there is room for."""
        with self._lock:
            room = max(self.capacity - self._held(), len(self._spare or ()))
            if all(sample.images[0].nbytes > room for sample in samples.values()):
                self.is_full = self.is_full or bool(samples)
                return
            with self._gpu.launch() as launch:
                copies = {
                    key: self._copy(key, sample, launch)
                    for key, sample in samples.items()
                    if key not in self._samples
                }
            kept = {key: copy for key, copy in copies.items() if copy is not None}
            self._samples.update(kept)  # only now, since other streams read them at once
            self.is_full |= len(kept) < len(copies)

    def shrink(self) -> bool:
        """Gives up half for good, which is freed once no launch uses it. False if it held nothing."""
        with self._lock:
            if not self._chunks:
                return False
            self._chunks, dropped = (
                self._chunks[: len(self._chunks) // 2],
                self._chunks[len(self._chunks) // 2 :],
            )
            for _, keys in dropped:
                for key in keys:
                    self._samples.pop(key, None)
            self._tables.clear()
            self._stop_growing()
            return True

    def _drop(self, keys: Collection[Hashable]) -> None:
        """A chunk is freed with its last sample."""
        for key in keys:
            self._samples.pop(key, None)
        used = [any(key in self._samples for key in own) for _, own in self._chunks]
        self._spare = self._spare if used and used[-1] else None
        self._chunks = list(itertools.compress(self._chunks, used))

    def _held(self) -> int:
        return sum(size for size, _ in self._chunks)

    def _stop_growing(self) -> None:
        self.capacity, self._spare = self._held(), None
        log.warning(
            "cuda:%d is out of memory, so its cache stays at %s", self._gpu.index, format_size(self.capacity)
        )

    def _copy(self, key: Hashable, sample: DecodedSource, launch: Launch) -> DecodedSource | None:
        if (room := self._take(room_for(sample))) is None:
            return None
        self._chunks[-1][1].append(key)
        return copy_into(room, sample, launch)

    def _take(self, size: int) -> DeviceArray | None:
        if self._spare is None or len(self._spare) < size:
            chunk_bytes = min(max(size, self._chunk_bytes), self.capacity - self._held())
            if chunk_bytes < size:
                return None
            try:
                self._spare = self._gpu.allocate(chunk_bytes, "cache")
            except GpuMemoryError:
                self._stop_growing()
                return None
            self._chunks.append((chunk_bytes, []))
        room, self._spare = self._spare[:size], self._spare[size:]
        return room
