"""Checks a Loader's options, and fills in those that have no fixed default."""

import operator
import os
from collections.abc import Mapping

from augfeed.errors import OptionError
from augfeed_protos import wire


def whole(option: str, value: object, least: int, most: int = 2**32 - 1) -> int:
    try:
        if least <= (number := operator.index(value)) <= most:  # type: ignore[arg-type]
            return number
    except TypeError:
        pass
    raise OptionError(f"{option} is {value!r}; it must be a whole number from {least} to {most}")


def ranks(
    rank: int | None, world_size: int | None, variables: Mapping[str, str], *, training: bool
) -> tuple[int, int]:
    if not training and None in (rank, world_size) and _variable(variables, "WORLD_SIZE", 1) != 1:
        raise OptionError(
            "this is a test feed in a distributed job (WORLD_SIZE), so give both rank and world_size: "
            "rank=0, world_size=1 for all samples, or this process's own for its part"
        )
    world = whole(
        "world_size", _variable(variables, "WORLD_SIZE", 1) if world_size is None else world_size, 1
    )
    if rank is None and world > 1 and "RANK" not in variables:
        raise OptionError(f"world_size is {world}, but there is no rank, and RANK is not set")
    if rank is None:
        return (whole("RANK", _variable(variables, "RANK", 0), 0, world - 1) if world > 1 else 0), world
    return whole("rank", rank, 0, world - 1), world


def max_boxes(value: object, task: str) -> int | None:
    if value is not None and task != "detection":
        raise OptionError(f"max_boxes is for detection, but this is a {task} feed")
    return None if value is None else whole("max_boxes", value, 1, 65536)


def default_connections(batch_size: int) -> int:
    """A connection does one thing at a time, so it needs CPUs of its own to add anything.

    Each also costs an Ack for every batch, so a small batch gets no more than four.
    """
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return wire.MOST_LANES if cpus >= 16 and batch_size >= 64 else min(max(cpus // 4, 1), 4)


def _variable(variables: Mapping[str, str], name: str, default: int) -> int | str:
    text = variables.get(name, "").strip()
    return int(text) if text.isdecimal() else text or default
