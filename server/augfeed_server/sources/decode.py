"""Turns fetched files into pixels, and judges those that do not decode or are not what they were."""

import io
import logging
import operator
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets import Dataset, DecodedSource, DecodeError
from augfeed_server.datasets.decode.headers import FormatError, probe_stream
from augfeed_server.datasets.decode.source import Stored
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources.device import Device
from augfeed_server.sources.errors import DamagedError, PendingError, UnavailableError
from augfeed_server.sources.fetch import Fetched, Fetcher
from augfeed_server.sources.gpu_pages import PlacedImages
from augfeed_server.sources.plain_jpegs import PlainJpegs, first_files

log = logging.getLogger(__name__)

Decoded = dict[int, DecodedSource | UnavailableError]

_SETTLE_SECONDS = 5  # that a changed file must stay as it is, to count as more than half written
_WORKING_BYTES_PER_PIXEL = 16  # more than any decoder takes


@dataclass
class _Fault:
    """The last wrong bytes that a sample had."""

    digests: list[int]
    since: float
    is_reported: bool = False


class Decoder:
    """No verdict is kept. A bad sample is read and decoded at each use, so it returns once it is mended."""

    def __init__(
        self, feed: str, dataset: Dataset, fetcher: Fetcher, metrics: Metrics, devices: Sequence[Device]
    ) -> None:
        self.jpegs = PlainJpegs(feed, dataset, fetcher, devices)
        self._feed, self._dataset, self._fetcher, self._metrics = feed, dataset, fetcher, metrics
        self._errors = {reason: metrics.errors.labels(feed, reason) for reason in ("decode", "changed")}
        files = dataset.files_per_sample
        self._digests = np.zeros((len(dataset.sizes), files), np.uint64)  # of the first read that decoded
        self._faults: dict[int, _Fault] = {}
        self._unfinished: dict[int, list[int]] = {}  # lengths of the files that were indexed half written
        self._lock = threading.Lock()

    def decode_on_gpu(self, ids: NDArray[np.int64], fetched: Fetched, device: Device) -> PlacedImages:
        """Takes from `fetched` the samples that are one plain JPEG, and makes no object for any.

        The others get no address, and are left for `decode`. So are all about which there is any doubt.
        """
        if self._dataset.files_per_sample > 1 or not self.jpegs.uses_gpu(device):
            return PlacedImages(np.zeros(len(ids), np.int64), [])
        started, stored = time.perf_counter(), [*map(fetched.get, ids.tolist())]
        files = first_files(stored)
        for at in np.flatnonzero(files["digest"] != self._digests[ids, 0]).tolist():
            if isinstance(each := stored[at], Stored) and self._changed_file(ids.item(at), each):
                files["length"][at] = 0
        placed = self.jpegs.decode_on_gpu(ids, files, device)
        if len(done := np.flatnonzero(placed.addresses)):
            self._digests[ids[done], 0] = files["digest"][done]
            for index in ids[done].tolist():
                fetched.pop(index, None)
                self._faults.pop(index, None)
            self._metrics.decode.observe(time.perf_counter() - started, len(done))
        return placed

    def decode(self, fetched: Fetched, device: Device) -> Decoded:
        known = dict(zip(fetched, self._digests[list(fetched)].tolist(), strict=True))
        unchanged = {
            index: stored
            for index, stored in fetched.items()
            if isinstance(stored, Stored)
            and (stored.digests == known[index] or not self._changed_file(index, stored))
        }
        samples, decoded = self._decode(unchanged, device), Decoded()
        for index, stored in fetched.items():
            if isinstance(stored, UnavailableError):
                decoded[index] = stored
            elif isinstance(sample := samples.get(index), DecodedSource):
                decoded[index] = sample
                if stored.digests != known[index]:
                    self._digests[index] = stored.digests
                self._faults.pop(index, None)
            else:
                decoded[index] = self._judge(index, device)
        return decoded

    def _changed_file(self, index: int, stored: Stored) -> str | None:
        """The index knows a file's length and start. The first read that decodes adds all the rest."""
        if (known := self._digests[index].tolist()) == stored.digests:
            return None
        if lengths := self._unfinished.get(index):
            stored = stored._replace(
                files=[file[:end] for file, end in zip(stored.files, lengths, strict=True)]
            )
        if not known[0]:
            return self._dataset.changed_file(index, stored)
        return self._dataset.place(index, [*map(operator.eq, known, stored.digests)].index(False))

    def _decode(self, stored: dict[int, Stored], device: Device) -> dict[int, DecodedSource | Exception]:
        started = time.perf_counter()
        images, samples = self.jpegs.decode(stored, device), dict[int, DecodedSource | Exception]()
        if self._dataset.files_per_sample == 1:
            samples = {index: DecodedSource((image,)) for index, image in images.items()}
        others = [
            (index, files, images.get(index)) for index, files in stored.items() if index not in samples
        ]
        if device.helpers:
            futures = [device.helpers.submit(self._decode_one, *other) for other in others]
            samples |= {other[0]: future.result() for other, future in zip(others, futures, strict=True)}
        else:
            samples |= {index: self._decode_one(index, files, image) for index, files, image in others}
        if stored:
            self._metrics.decode.observe(time.perf_counter() - started, len(stored))
        return samples

    def _decode_one(self, index: int, stored: Stored, image: Any) -> DecodedSource | Exception:
        try:
            return self._dataset.decode(index, [file.data for file in stored.files], image)
        except (DecodeError, MemoryError) as error:
            return error.with_traceback(None)

    def _judge(self, index: int, device: Device) -> DecodedSource | UnavailableError:
        """Reads the sample afresh, since what was read ahead may be from a bad moment."""
        if not isinstance(stored := self._fetcher.fetch_now([index])[index], Stored):
            return stored
        changed, had_room = self._changed_file(index, stored), self._has_room(index)
        result = self._decode({index: stored}, device)[index]
        if isinstance(result, DecodedSource) and not changed:
            self._digests[index] = stored.digests
            self._faults.pop(index, None)
            return result
        # OpenCV answers a failed allocation as it does a damaged file.
        if not isinstance(result, DecodedSource) and (
            isinstance(result, MemoryError)
            or stored.digests == self._digests[index].tolist()
            or not (had_room and self._has_room(index))
        ):
            log.warning("feed %s: no memory to decode %s; jobs wait", self._feed, self._dataset.place(index))
            return PendingError(f"no memory to decode {self._dataset.place(index)}")
        if changed and (isinstance(result, DecodedSource) or self._has_another_size(index, stored)):
            cause = f"{changed} has changed since its labels were read: put it back, or restart the feeder"
            return self._settled(index, stored, UnavailableError(cause), "changed", _SETTLE_SECONDS)
        if not changed:
            self._unfinished.setdefault(index, [len(file) for file in stored.files])
        return self._settled(index, stored, DamagedError(result), "decode", _SETTLE_SECONDS if changed else 0)

    def _settled(
        self, index: int, stored: Stored, error: UnavailableError, reason: str, seconds: float
    ) -> UnavailableError:
        """The error, once the sample has had these bytes for so long."""
        with self._lock:
            fault = self._faults.get(index)
            if fault is None or fault.digests != stored.digests:
                fault = self._faults[index] = _Fault(stored.digests, time.monotonic())
            if time.monotonic() - fault.since < seconds:
                return PendingError(str(error))
            if not fault.is_reported:
                fault.is_reported = True
                self._errors[reason].inc()
                log.warning("feed %s: %s", self._feed, error)
        return error

    def _has_room(self, index: int) -> bool:
        try:
            np.empty(
                int(self._dataset.sizes[index].prod(dtype=np.int64)) * _WORKING_BYTES_PER_PIXEL, np.uint8
            )
        except MemoryError:
            return False
        return True

    def _has_another_size(self, index: int, stored: Stored) -> bool:
        size = tuple(self._dataset.sizes[index].tolist())
        for file in stored.files:
            with suppress(FormatError):
                header = probe_stream(io.BytesIO(file.data), len(file)).header
                if size not in (header.size, header.size[:: -1 if header.orientation >= 5 else 1]):
                    return True
        return False
