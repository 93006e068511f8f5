"""Decodes a feed's plain JPEG files many at a time, on a GPU's engines or on the CPU.

Decoders differ in their last bits, so only the feed and the file may pick one.
"""

import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.gpu import DeviceArray
from augfeed_server.datasets import Dataset
from augfeed_server.datasets.decode.images import decode_plain_jpegs
from augfeed_server.datasets.decode.source import Stored
from augfeed_server.sources.device import Device
from augfeed_server.sources.fetch import Fetcher
from augfeed_server.sources.gpu_pages import PlacedImages
from augfeed_server.sources.jpeg_check import objection_to_gpus

log = logging.getLogger(__name__)

FILE = np.dtype([("address", np.int64), ("length", np.int64), ("digest", np.uint64)])
_NO_FILE = 0, 0, 0
_BYTE = np.dtype(np.uint8)


def first_files(samples: Sequence[object]) -> NDArray[np.void]:
    """A FILE for each, which is zeros for one that is not a Stored."""
    rows = [
        (each.address, len(each.files[0]), each.digests[0]) if type(each) is Stored else _NO_FILE
        for each in samples
    ]
    return np.array(rows, FILE)


class PlainJpegs:
    def __init__(self, feed: str, dataset: Dataset, fetcher: Fetcher, devices: Sequence[Device]) -> None:
        """Tries the GPUs on the feed's files. Raises DeviceError only if one is lost or has no memory."""
        self._dataset, self.name = dataset, "cpu"
        # The digests of the files that an engine has refused, since it takes long to be sure of that.
        self._refused = np.zeros(len(dataset.sizes), np.uint64)
        if devices and (jpegs := devices[0].jpegs):
            if dataset.plain_jpegs.any() and (objection := objection_to_gpus(dataset, fetcher, devices)):
                log.warning("feed %s: JPEG files are decoded on the CPU: %s", feed, objection)
            else:
                self.name = jpegs.name

    def uses_gpu(self, device: Device) -> bool:
        return device.jpegs is not None and self.name != "cpu"

    def decode_on_gpu(self, ids: NDArray[np.int64], files: NDArray[np.void], device: Device) -> PlacedImages:
        """Those of these samples that have a file, and that are the GPU's to decode."""
        assert device.jpegs
        addresses = np.zeros(len(ids), np.int64)
        is_new = files["digest"] != self._refused[ids]
        if not len(chosen := np.flatnonzero(self._dataset.plain_jpegs[ids] & (files["length"] > 0) & is_new)):
            return PlacedImages(addresses, [])
        ids, files = ids[chosen], files[chosen]
        placed = device.jpegs.decode(files["address"], files["length"], self._dataset.decoded_sizes[ids])
        addresses[chosen] = placed.addresses
        if len(refused := np.flatnonzero(placed.addresses == 0)):
            self._refused[ids[refused]] = files["digest"][refused]
        return PlacedImages(addresses, placed.pages)

    def decode(self, stored: Mapping[int, Stored], device: Device) -> dict[int, Any]:
        """The images of those that are plain and sound."""
        if not (ids := [*itertools.compress(stored, self._dataset.plain_jpegs[list(stored)].tolist())]):
            return {}
        sizes = self._dataset.decoded_sizes[ids].tolist()
        if self.uses_gpu(device):
            assert device.gpu
            placed = self.decode_on_gpu(np.array(ids), first_files([stored[index] for index in ids]), device)
            return {
                index: DeviceArray(device.gpu, address, (*size, 3), _BYTE, placed.page_of(address))
                for index, address, size in zip(ids, placed.addresses.tolist(), sizes, strict=True)
                if address
            }
        files = [stored[index].files[0] for index in ids]
        if helpers := device.helpers:
            share = -(-len(files) // helpers.size)
            parts = [
                helpers.submit(decode_plain_jpegs, files[first : first + share])
                for first in range(0, len(files), share)
            ]
            images = [image for part in parts for image in part.result()]
        else:
            images = decode_plain_jpegs(files)
        return {
            index: image
            for index, image, (height, width) in zip(ids, images, sizes, strict=True)
            if image is not None and image.shape == (height, width, 3)
        }
