"""Which samples a percentage keeps together."""

import numpy as np
import pytest

from augfeed_server.datasets import Source
from augfeed_server.feeds.opening import FeedConfig, FeedOpener
from augfeed_server.feeds.subsets import subset_of
from augfeed_server.sources.cache import DecodedCache
from tests.server.datasets.helpers import HEIGHT, WIDTH, flo, write, write_image


def held_out(root, scenes, frames, subset):
    """Of a set in Sintel's layout: the pass, scene and frame of each sample."""
    for number, (scene, frame) in enumerate(np.ndindex(scenes, frames + 1)):
        stem = f"scene_{scene}/frame_{frame + 1:04}"
        for offset, name in enumerate(("clean", "final")):
            write_image(root / f"set/training/{name}/{stem}.png", seed=2 * number + offset)
        if frame < frames:
            write(root / f"set/training/flow/{stem}.flo", flo(np.zeros((2, HEIGHT, WIDTH), np.float32)))
    config = FeedConfig("flow", "raft-sintel", [Source(root / "set", options={"pass": "both"})], "test")
    data = FeedOpener(root / "state", DecodedCache(0)).configure(config).data
    return [data.dataset.names[at].split("/") for at in np.flatnonzero(subset_of(data, subset, ()))]


def test_a_scene_stays_on_one_side_with_both_passes(tmp_path):
    scenes = [scene for _, scene, _ in held_out(tmp_path, 10, 3, ":50%")]
    assert {scenes.count(scene) for scene in scenes} == {6}
    assert len(set(scenes)) < 10


@pytest.mark.parametrize("scenes", [1, 3])
def test_few_scenes_are_cut_into_runs_of_frames(tmp_path, scenes):
    assert sorted(held_out(tmp_path, scenes, 10, "20%:50%")) == [
        [name, f"scene_{scene}", f"frame_{frame:04}"]
        for name in ("clean", "final")
        for scene in range(scenes)
        for frame in (3, 4, 5)
    ]
