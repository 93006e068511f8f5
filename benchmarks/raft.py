"""Races RAFT's presets against the same steps in NumPy, OpenCV and Pillow, in pairs per CPU-second."""

import argparse
import contextlib
import functools
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from augfeed_augment.recipes import load_recipe
from augfeed_server.demo import scenes
from benchmarks import raft_peers, report
from benchmarks.contenders import served, skipping
from benchmarks.counters import require_work
from benchmarks.short import sized
from benchmarks.timing import Contender, Stream, race

# Decoded, the copies are more than a CPU's caches hold. Every preset's batch size divides the entries.
COPIES, ENTRIES = sized((40, 120), (2, 24))
_SOURCES = ("cached", "from files")
_PEERS = {"plain": raft_peers.plain, "tuned": raft_peers.tuned}
Files = Sequence[Path]  # two views and their truth


def generate(preset: str, folder: Path) -> Files:
    if preset == "raft-stereo":
        scenes.write_stereo(folder, 1)
        return [*sorted(folder.rglob("*.png")), min(folder.rglob("*.pfm"))]
    scenes.write_flow(folder, 1, size=(375, 1242) if preset == "raft-kitti" else (384, 512))
    files = [folder / f"data/00001_{name}" for name in ("img1.ppm", "img2.ppm", "flow.flo")]
    if preset == "raft-chairs":
        return files
    first, second, flow, _ = raft_peers.read(*files)
    measured = np.random.default_rng(0).random((*flow.shape[:2], 1)) < 0.16
    stored = np.dstack((measured, (flow[..., ::-1] * 64 + 2**15) * measured)).astype(np.uint16)
    for file, image in zip(files, (first, second, stored), strict=True):
        cv2.imwrite(str(file.with_suffix(".png")), image)
    return [file.with_suffix(".png") for file in files]


def write_list(files: Files, folder: Path) -> Path:
    lines = []
    for copy in range(COPIES):
        names = [f"{copy}-{role}{file.suffix}" for role, file in enumerate(files)]
        for file, name in zip(files, names, strict=True):
            shutil.copyfile(file, folder / name)
        lines.append(" ".join(names) + "\n")
    (folder / "entries.txt").write_text("".join(lines) * (ENTRIES // COPIES))
    return folder / "entries.txt"


def augfeed(listing: Path, preset: str, cached: bool) -> contextlib.AbstractContextManager[Stream]:
    arguments = [listing, "--recipe", preset, "--option", f"sparse={raft_peers.SETTINGS[preset].sparse}"]
    # An epoch fills the cache, and touches the queue's pages.
    return served(arguments, 1 << 30 if cached else 0, skipping(ENTRIES // load_recipe(preset).batch_size))


@contextlib.contextmanager
def peer(
    augment: Callable[..., raft_peers.Pair], listing: Path, preset: str, cached: bool
) -> Iterator[Stream]:
    """In the trainer's own thread and into one reused batch: it pays for no transport."""
    settings, rng = raft_peers.SETTINGS[preset], np.random.default_rng()
    files = [[listing.parent / name for name in line.split()] for line in listing.read_text().splitlines()]
    decoded = [raft_peers.read(*each) for each in files[: COPIES * cached]]
    rows, shape = load_recipe(preset).batch_size, settings.crop[::-1]
    planes = [
        np.zeros((rows, count, *shape), np.float32) for count in (3, 3, 1 if preset == "raft-stereo" else 2)
    ]
    valid = np.zeros((rows, *shape), bool)

    def batches() -> Iterator[int]:
        while True:
            for row, copy in enumerate(rng.integers(COPIES, size=rows)):
                pair = decoded[copy] if cached else raft_peers.read(*files[copy])
                *arrays, valid[row] = augment(settings, pair, raft_peers.draw(settings, pair, rng))
                for plane, array in zip(planes, arrays, strict=True):
                    plane[row] = array.transpose(2, 0, 1)
            yield rows

    yield Stream(batches())


def measure(listing: Path, preset: str, source: str, rounds: int, seconds: float) -> list[str]:
    """A row of the table."""
    arguments = listing, preset, source == "cached"
    contenders: dict[str, Contender] = {"augfeed": functools.partial(augfeed, *arguments)}
    contenders |= {name: functools.partial(peer, each, *arguments) for name, each in _PEERS.items()}
    with contextlib.redirect_stdout(sys.stderr):
        results = race(contenders, rounds, seconds)
    ours = results.pop("augfeed")
    require_work(ours.counted, ours.samples, cached=source == "cached", least=0.9)
    rate, trainer = ours.per_cpu_second, sum(turn.own_seconds for turn in ours.turns) / ours.samples
    peers = [f"{each.per_cpu_second:.0f} ({rate / each.per_cpu_second:.1f}x)" for each in results.values()]
    return [f"`{preset}`, {source}", f"{rate:.0f}", *peers, f"{1000 * trainer:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for preset, truth in zip(raft_peers.SETTINGS, (".flo", "flow PNG", "little-endian PFM"), strict=True):
        flag, usage = f"--{preset.removeprefix('raft-')}", f"two views and a {truth}; otherwise generated"
        parser.add_argument(flag, dest=preset, nargs=3, type=Path, metavar="FILE", help=usage)
    parser.add_argument("--only", choices=list(raft_peers.SETTINGS))
    parser.add_argument("--page", type=Path, default=report.PAGE)
    options = parser.parse_args()
    rounds, rows, given = 5, [], vars(options)
    for preset in [options.only] if options.only else raft_peers.SETTINGS:
        with tempfile.TemporaryDirectory() as folder:
            listing = write_list(given[preset] or generate(preset, Path(folder, "scenes")), Path(folder))
            pair = "real" if given[preset] else "generated"
            rows += [[*measure(listing, preset, source, rounds, 1), pair] for source in _SOURCES]
    header = "Pairs per CPU-second", "augfeed", "Plain", "Tuned", "augfeed's trainer, CPU ms a pair", "Pair"
    setting = f"{report.machine()}. Medians of {rounds} rounds."
    print(text := f"{report.table(header, rows)}\n\n{setting}")
    if not options.only:
        report.rewrite(options.page, {"raft": text})


if __name__ == "__main__":
    main()
