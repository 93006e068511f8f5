"""Devices by name."""

import functools
import re

from augfeed_augment.gpu import DeviceError, Gpu

_gpu = functools.cache(Gpu)


def open_gpu(device: str) -> Gpu | None:
    """The GPU that "cuda" or "cuda:N" names, or None for "cpu"."""
    if device == "cpu":
        return None
    named = re.fullmatch(r"cuda(?::([0-9]{1,4}))?", device)
    if named is None:
        raise DeviceError(f"unknown device {device!r}: use cpu, cuda or cuda:N")
    try:
        return _gpu(int(named[1] or 0))
    except DeviceError as error:
        raise DeviceError(f"cannot use {device}: {error}") from error.__cause__
