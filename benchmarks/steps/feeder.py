"""augfeed as a contender: a feeder and a Loader that takes uint8 over shared memory."""

import contextlib
from pathlib import Path

from benchmarks.contenders import served, skipping
from benchmarks.steps.data import BATCH_SIZES, LABELS, SAMPLES
from benchmarks.timing import Stream


def augfeed(folder: Path, *, preset: str, cached: bool = False) -> contextlib.AbstractContextManager[Stream]:
    """Without multi_scale, which the peers leave to the trainer."""
    recipe = folder.with_name(f"{preset}.yaml")
    recipe.write_text(f"preset: {preset}\n" + "train: {steps: {multi_scale: null}}" * (preset != "lsj"))
    return stream_from(folder / LABELS, str(recipe), preset=preset, cached=cached)


def stream_from(
    dataset: Path, recipe: str, *, preset: str, cached: bool
) -> contextlib.AbstractContextManager[Stream]:
    # An epoch fills the cache, and half of one touches every page of the queue.
    warm_up = skipping(SAMPLES[preset] // BATCH_SIZES[preset] // (1 if cached else 2))
    job = {"batch_size": BATCH_SIZES[preset], "dtype": "uint8", "masks": preset == "lsj"}
    return served([dataset, "--recipe", recipe], 2 << 30 if cached else 0, warm_up, **job)
