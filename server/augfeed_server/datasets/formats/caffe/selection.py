"""Which records a CustomData layer's `data_param` keeps."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from augfeed_protos.v1.recipe_pb2 import DataParameter
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.formats.parsing import fields_of
from augfeed_server.datasets.problems import DatasetError, Fault, quoted


def read_preselection(disk: Disk, file: Path, samples: int) -> list[int]:
    labels: list[int] = []
    for number, line in disk.lines(file):
        try:
            labels += (
                int(re.sub(r"\.0*(e\+0+)?$", "", field)) for field in fields_of(line)
            )  # np.savetxt's too
        except ValueError:
            raise Fault(file, f"line {number}: expected a whole number, found {quoted(line)}") from None
    if len(labels) != samples:
        raise Fault(file, f"has {len(labels):,} labels for {samples:,} samples; it needs one for each")
    return labels


def select_records(disk: Disk, param: DataParameter, count: int) -> list[int]:
    """In the database's order: the feed does its own shuffling."""
    kept = list(range(count))
    if param.preselection_file:
        file = Path(param.preselection_file).absolute()
        if not param.HasField("preselection_label"):
            raise DatasetError("data_param has a preselection_file, so it needs a preselection_label")
        labels = read_preselection(disk, file, count)
        kept = [record for record in kept if labels[record] == param.preselection_label]
        if not kept:
            raise Fault(file, f"no record has the preselection_label {param.preselection_label}")
    start, last = param.range_start, len(kept) - 1
    end = last if param.range_end < 0 else min(param.range_end, last)
    if not 0 <= start <= end:
        given = f"range_start {start} and range_end {param.range_end}"
        raise DatasetError(f"data_param's {given} select none of the {len(kept):,} records")
    shuffled_first = param.rand_permute and param.rand_permute_order == DataParameter.FIRST_PERMUTE_THEN_RANGE
    if shuffled_first and end - start + 1 < len(kept):
        _shuffle_as_caffe(kept, param.rand_permute_seed, param.block_size)
    return sorted(kept[start : end + 1])


def _shuffle_as_caffe(items: list[int], seed: int, block_size: int) -> None:
    """A range of the shuffled list is a train or validation set, so it must be the one that Caffe drew.

    That was libstdc++'s random_shuffle over glibc's rand. The last entry of a block stays where it is.
    """
    draws = glibc_rand(seed)
    for start in range(0, len(items), block_size or len(items)):
        stop = min(start + block_size, len(items)) - 1 if block_size else len(items)
        for position in range(start + 1, stop):
            other = start + next(draws) % (position - start + 1)
            items[position], items[other] = items[other], items[position]


def glibc_rand(seed: int) -> Iterator[int]:
    """What rand() returns after srand(seed): a lagged Fibonacci sequence, with its first 310 terms unused."""
    state = [seed or 1]
    for _ in range(30):
        state.append(16807 * state[-1] % 2147483647)

    def terms(recent: deque[int]) -> Iterator[int]:
        while True:
            recent.append((recent[0] + recent[-3]) & 0xFFFFFFFF)
            yield recent[-1] >> 1

    return islice(terms(deque(state + state[:3], maxlen=31)), 310, None)
