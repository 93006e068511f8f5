"""Gets a feed its sources on a device: from the cache, or else by decoding their files."""

import concurrent.futures
import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.gpu import DeviceArray
from augfeed_augment.labels import TRUTH_OF, kinds_named
from augfeed_augment.program import PixelTable
from augfeed_server.datasets import Dataset, DecodedSource
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources.cache import AddressTable, DecodedCache
from augfeed_server.sources.copying import aligned
from augfeed_server.sources.decode import Decoded, Decoder
from augfeed_server.sources.device import Device
from augfeed_server.sources.errors import DamagedError, UnavailableError
from augfeed_server.sources.fetch import Fetched, Fetcher
from augfeed_server.sources.gpu_pages import PlacedImages
from augfeed_server.sources.readers import SharingReader

Ids = NDArray[np.int64]

_AWAIT_SECONDS = 5  # for another worker to decode the same file


class Loaded(NamedTuple):
    """The dicts are by a source's place among those asked for."""

    ids: Ids  # with each damaged one replaced
    pixels: PixelTable
    failures: dict[int, UnavailableError]  # these have no pixels
    passed_over: dict[int, dict[int, str]]  # the damaged samples that it stands in for, and their causes


class SourceLoader:
    """A feed with recent partners gives `passes`: for each source, the pass that it is used in.

    Within one pass over the dataset, what no cache has room for is then kept among the recent sources.
    """

    def __init__(
        self,
        feed: str,
        dataset: Dataset,
        needs: Collection[str],
        cache: DecodedCache,
        metrics: Metrics,
        devices: Sequence[Device] = (),
    ) -> None:
        """`needs` are the per-pixel kinds to load beside the images."""
        self._dataset = dataset = dataset.reading(needs)
        kinds, views = kinds_named(needs), 2 if dataset.task in TRUTH_OF else 1
        self._kinds, self._parts = [kind.name for kind in kinds], views + len(kinds)
        self._pixel_bytes = 3 * views + sum(kind.channels * np.dtype(kind.dtype).itemsize for kind in kinds)
        self.fetcher = Fetcher(feed, dataset, metrics)
        self.sharing_reader = SharingReader(self.fetcher)
        self._name = object()  # in the keys of recent sources, which must not keep the dataset alive
        self._decoder = Decoder(feed, dataset, self.fetcher, metrics, devices)
        self.decoder_name = self._decoder.jpegs.name
        self.host = Device(cache)
        self.devices = devices or [self.host]  # those whose workers render the feed
        self._hits, self._misses, self._overflows = (
            counter.labels(feed)
            for counter in (metrics.cache_hits, metrics.cache_misses, metrics.cache_overflows)
        )

    def is_cached(self) -> bool:
        """Whether no device needs any file."""
        return all(self._table(device).is_complete for device in self.devices)

    def is_resident(self, device: Device) -> bool:
        """Whether all sources lie in the device's own cache."""
        return not self._table(device).elsewhere

    def is_overflowing(self) -> bool:
        """Whether some sources are decoded again whenever they are needed."""
        return any(device.cache.is_full for device in self.devices) and not self.is_cached()

    @functools.cached_property
    def mean_bytes(self) -> int:
        """Of a decoded source."""
        return int(self._rooms(np.arange(len(self._dataset.sizes))).mean())

    def needs_file(self, ids: Ids, passes: Ids | None = None) -> NDArray[np.bool_]:
        held = np.logical_and.reduce([self._table(device).needs_no_file[ids] for device in self.devices])
        if passes is not None and (recent := self.devices[0].recent):
            held |= recent.holds(self._recent_keys(ids, passes))
        return ~np.asarray(held)

    def work_bytes(self, ids: Ids, device: Device, passes: Ids | None = None) -> NDArray[np.int64]:
        """What each source takes while it is rendered, beyond what the device keeps."""
        is_kept = self._table(device).look_up(ids)[:, 0] != 0
        if passes is not None and device.recent and device.recent.capacity:
            is_repeat = np.ones(len(ids), np.bool_)
            is_repeat[np.unique(ids, return_index=True)[1]] = False
            is_kept |= is_repeat | device.recent.holds(self._recent_keys(ids, passes))
        return np.where(is_kept, 0, self._decoded_bytes(ids))

    @contextlib.contextmanager
    def load(
        self,
        ids: Ids,
        fetched: Fetched,
        device: Device,
        members: Ids | None = None,
        passes: Ids | None = None,
    ) -> Iterator[Loaded]:
        """Uses up the files in `fetched`, and reads any others that it needs.

        Only one of `members`, if those are given, may stand in for a damaged source.
        """
        table, sizes = self._table(device), self._dataset.decoded_sizes
        addresses = table.look_up(ids)
        places = np.flatnonzero(addresses[:, 0] == 0)
        self._hits.inc(len(ids) - len(places))
        if not len(places):
            if passes is not None:
                self.sharing_reader.forget(ids.tolist())
            yield Loaded(ids, PixelTable(addresses, sizes[ids]), {}, {})
            return
        with contextlib.ExitStack() as stack:
            if passes is None:
                stack.enter_context(device.work.taking(int(self._decoded_bytes(ids[places]).sum())))
                if device.jpegs and device.cache.is_full:
                    placed = self._decode_unkept(ids[places], fetched, table, device)
                    stack.callback(placed.pages.clear)
                    addresses[places, 0] = placed.addresses
                    if not len(places := places[placed.addresses == 0]):
                        yield Loaded(ids, PixelTable(addresses, sizes[ids]), {}, {})
                        return
                found = self._find(ids[places].tolist(), fetched, device)
            else:
                stack.enter_context(device.work.taking(int(self.work_bytes(ids, device, passes).sum())))
                found = stack.enter_context(
                    self._finding_recent(ids[places], passes[places], fetched, device)
                )
                self.sharing_reader.forget(ids.tolist())
            stack.callback(found.clear)
            launch = stack.enter_context(device.gpu.launch()) if device.gpu else None
            ids, failures, passed_over, rows = ids.copy(), {}, {}, []
            for place, index in zip(places.tolist(), ids[places].tolist(), strict=True):
                if isinstance(source := found[index], DamagedError):
                    ids[place], source, passed_over[place] = self._replace(index, found, device, members)
                if isinstance(source, DecodedSource):
                    rows.append(self._addresses_of(source, launch.source if launch else _address_of))
                else:
                    failures[place] = source
                    rows.append([0] * self._parts)
            addresses[places] = rows
            if launch:
                launch.upload()
            yield Loaded(ids, PixelTable(addresses, sizes[ids]), failures, passed_over)

    def sample(self, index: int) -> DecodedSource:
        """On the host. Raises UnavailableError."""
        if not isinstance(source := self._find([index], {}, self.host)[index], DecodedSource):
            raise source
        return source

    def cache_keys(self) -> Iterator[Hashable]:
        """All that it may ever ask a cache for."""
        decoders = {
            self._decoder.jpegs.uses_gpu(device): device for device in (self.host, *self.devices)
        }.values()
        return (self._key(index, device) for index in range(len(self._dataset.sizes)) for device in decoders)

    def _table(self, device: Device) -> AddressTable:
        return device.cache.table(self, len(self._dataset.sizes), self._parts)

    def _addresses_of(self, sample: DecodedSource, address_of: Callable[[Any], int]) -> list[int]:
        """A row of a PixelTable."""
        parts = (*sample.images, *map(sample.labels.get, self._kinds))
        return [0 if part is None else address_of(part) for part in parts]

    def _decoded_bytes(self, ids: Ids) -> NDArray[np.int64]:
        sizes = self._dataset.decoded_sizes[ids].astype(np.int64)
        return sizes[:, 0] * sizes[:, 1] * self._pixel_bytes

    def _rooms(self, ids: Ids) -> NDArray[np.int64]:
        """What each takes among the recent sources, where each of its parts is aligned."""
        return np.asarray(aligned(self._decoded_bytes(ids)) + aligned(1) * (self._parts - 1))

    def _recent_keys(self, ids: Ids, passes: Ids) -> list[Hashable]:
        # A source of another pass is about to be dropped, so it must not count as a reason to read no file.
        return list(zip(itertools.repeat(self._name), passes.tolist(), ids.tolist()))

    def _finding_recent(
        self, ids: Ids, passes: Ids, fetched: Fetched, device: Device
    ) -> contextlib.AbstractContextManager[Decoded]:
        def find(some: list[int]) -> Decoded:
            """Leaves the files in `fetched`, as a later launch may have to decode one again."""
            return self._find(some, {index: fetched[index] for index in some if index in fetched}, device)

        if not (device.recent and device.recent.capacity):
            return contextlib.nullcontext(find(ids.tolist()))
        entries = zip(self._recent_keys(ids, passes), self._rooms(ids).tolist(), strict=True)
        return device.recent.finding(dict(zip(ids.tolist(), entries, strict=True)), device.gpu, find)

    def _replace(
        self, index: int, found: Decoded, device: Device, members: Ids | None
    ) -> tuple[int, DecodedSource | UnavailableError, dict[int, str]]:
        """The next sample in the dataset's order that is not damaged, and those that were."""
        ids = np.arange(len(self._dataset.sizes)) if members is None else members
        first, passed_over = ids.searchsorted(index), dict[int, str]()
        # A long row of bad files is past any error budget: don't read the whole dataset to say so.
        for place in range(first, first + min(len(ids), 17 + len(ids) // 10)):
            if (candidate := ids.item(place % len(ids))) not in found:
                found |= self._find([candidate], {}, device)
            if not isinstance(source := found[candidate], DamagedError):
                return candidate, source, passed_over
            passed_over[candidate] = str(source)
        cause = f"{len(passed_over)} samples in a row do not decode; the first: {passed_over[index]}"
        return index, UnavailableError(cause), {}

    def _decode_unkept(self, ids: Ids, fetched: Fetched, table: AddressTable, device: Device) -> PlacedImages:
        """The plain JPEGs among the sources that a full cache is known to lack. These need no objects."""
        is_unkept = table.has_overflowed[ids] | (not device.cache.capacity)
        distinct, inverse = np.unique(ids[is_unkept], return_inverse=True)
        placed, addresses = self._decoder.decode_on_gpu(distinct, fetched, device), np.zeros_like(ids)
        addresses[is_unkept] = placed.addresses[inverse]
        self._misses.inc(decoded := int(np.count_nonzero(placed.addresses)))
        self._overflows.inc(decoded)
        return PlacedImages(addresses, placed.pages)

    def _find(self, ids: list[int], fetched: Fetched, device: Device) -> Decoded:
        """Sources that the device's table lacks. Another feed, or another sample, may have cached them."""
        table, caches = self._table(device), [cache for cache in (device.cache, device.spill) if cache]
        files = {index: fetched.pop(index, None) for index in dict.fromkeys(ids)}
        if not any(cache.capacity for cache in caches):  # a source that one launch takes twice is no hit
            return self._decode(files, {}, table, device)
        sought = np.fromiter(files, np.int64)
        if all(cache.is_full for cache in caches):  # a key is dear, and one that was turned away needs none
            sought = sought[table.needs_no_file[sought] | ~table.has_overflowed[sought]]
        keys = {index: self._key(index, device) for index in sought.tolist()}
        found: Decoded = dict(self._enter(keys, table, device))
        lacking = {index: file for index, file in files.items() if index not in found}
        with device.cache.claiming({index: keys[index] for index in keys if index in lacking}) as awaited:
            own = {index: file for index, file in lacking.items() if index not in awaited}
            found |= self._enter({index: keys[index] for index in keys if index in own}, table, device)
            own = {index: file for index, file in own.items() if index not in found}
            found |= self._decode(own, keys, table, device)
        misses = len(own)
        if awaited:
            concurrent.futures.wait(set(awaited.values()), _AWAIT_SECONDS)
            found |= self._enter({index: keys[index] for index in awaited}, table, device)
            rest = {index: lacking[index] for index in awaited if index not in found}
            found |= self._decode(rest, keys, table, device)
            misses += len(rest)
        self._hits.inc(len(ids) - misses)
        return found

    def _decode(
        self, files: dict[int, Any], keys: dict[int, Hashable], table: AddressTable, device: Device
    ) -> Decoded:
        """Reads those files that are None."""
        if not files:
            return {}
        self._misses.inc(len(files))
        unread = [index for index, file in files.items() if file is None]
        decoded = self._decoder.decode(files | self.fetcher.fetch_now(unread) if unread else files, device)
        samples = {index: source for index, source in decoded.items() if isinstance(source, DecodedSource)}
        kept = self._keep(samples, keys, table, device) if keys else {}
        self._overflows.inc(len(samples) - len(kept))
        if keys:
            table.has_overflowed[[*samples.keys() - kept]] = True
        return decoded | kept

    def _key(self, index: int, device: Device) -> Hashable:
        # The host's own copy of a file may have had another decoder than a GPU gives it.
        return self._dataset.cache_key(index), self._decoder.jpegs.uses_gpu(device)

    def _keep(
        self,
        samples: dict[int, DecodedSource],
        keys: dict[int, Hashable],
        table: AddressTable,
        device: Device,
    ) -> dict[int, DecodedSource]:
        samples = {index: sample for index, sample in samples.items() if index in keys}
        keys = {index: keys[index] for index in samples}
        device.cache.offer({keys[index]: sample for index, sample in samples.items()})
        if device.spill:
            device.spill.offer(
                {
                    keys[index]: sample
                    for index, sample in samples.items()
                    if isinstance(sample.images[0], np.ndarray) and not device.cache.get(keys[index])
                }
            )
        return self._enter(keys, table, device)

    def _enter(
        self, keys: dict[int, Hashable], table: AddressTable, device: Device
    ) -> dict[int, DecodedSource]:
        """Those that the device has cached, which its table then knows."""
        samples = {}
        for index, key in keys.items():
            if sample := device.cache.get(key):
                table.enter(index, sample, self._addresses_of(sample, _address_of))
            elif not (device.spill and (sample := device.spill.get(key))):
                continue
            elif not table.needs_no_file[index]:
                table.enter(index, sample, [0] * self._parts)
            samples[index] = sample
        return samples


def release_unused(caches: Collection[DecodedCache], used: Set[SourceLoader]) -> None:
    """Once another loader has been at the caches, takes out what none of the `used` ones could ask for."""
    if not (gone := {loader for cache in caches for loader in cache.owners()} - used):
        return
    for loader in gone:
        loader.fetcher.rest()
    for cache in caches:
        unused = cache.keys()
        for loader in used:
            if unused:
                unused.difference_update(loader.cache_keys())
        cache.release(gone, unused)


def _address_of(array: Any) -> int:
    return int(array.address if isinstance(array, DeviceArray) else array.ctypes.data)
