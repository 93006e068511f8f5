"""A Loader with a feeder of its own, for a notebook or a laptop."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from augfeed import forking
from augfeed.loader import Loader
from augfeed.private_feeder import PrivateFeeder

Made = TypeVar("Made")


def local(dataset: str | os.PathLike[str] | None = None, *, progress: bool = True, **options: Any) -> Loader:
    """Starts a private feeder as a child process, and returns a Loader on it.

    The feeder ends with the last Loader on `loader.address`, or with this process, however that ends.

    Args:
        dataset: as for `augfeed serve`.
        progress: print what the feeder does while it starts, such as indexing.
        options: the Loader's, and those of `augfeed serve` with `_` for `-`, such as `recipe`, `split` and
            `queue_memory`. `recipe` may be a dict, `classes` a list, and `options` is a dict for `--option`.
            `labels` is the feeder's if it is a path, and the Loader's if it is a list. `classes` is the
            Loader's if it is a mapping.
    """
    return with_feeder(Loader, dataset, options, progress=progress)


def with_feeder(
    make: Callable[..., Made],
    dataset: str | os.PathLike[str] | None,
    options: dict[str, Any],
    *,
    progress: bool,
) -> Made:
    """Calls `make` with a new feeder's address, and with those options that it or a Loader takes."""
    forking.require_unforked()
    taken = {*inspect.signature(Loader).parameters, *inspect.signature(make).parameters} - {
        "address",
        "options",
    }
    if options.get("config") is None:
        taken -= {"recipe", "phase"}  # the feeder's may name a file, and choose the dataset's split
    if isinstance(options.get("labels"), str | os.PathLike):
        taken -= {"labels"}  # the feeder's is a path, and the Loader's a list of kinds
    if options.get("config") is None and not isinstance(options.get("classes"), Mapping):
        taken -= {"classes"}  # the feeder's may name a file, and name classes that have only numbers
    served = {name: value for name, value in options.items() if name not in taken}
    feeder = PrivateFeeder(
        {"dataset": None if dataset is None else os.fspath(dataset), **served}, user := object()
    )
    try:
        address = feeder.await_start(progress=progress)
        return make(address, **{name: value for name, value in options.items() if name in taken})
    finally:
        feeder.leave(user)
