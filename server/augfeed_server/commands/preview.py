"""`augfeed preview`: a picture of the first samples that a Loader gets."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from google.protobuf import json_format

from augfeed.state import differing_parts
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.commands import options
from augfeed_server.commands.options import PhaseName, option
from augfeed_server.datasets import default_state_dir
from augfeed_server.datasets.problems import quoted
from augfeed_server.drawing.samples import Drawn, drawn_samples, has_one_tile, under_choices, with_labels
from augfeed_server.drawing.sheet import Tile, check_picture_path, contact_sheet, save_picture
from augfeed_server.drawing.tiles import source_tiles
from augfeed_server.feeds.config import read_config
from augfeed_server.feeds.explaining import locate_sample
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.opening import Configured, FeedConfig, FeedOpener
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.errors import UnavailableError
from augfeed_server.storage.private import make_private
from augfeed_server.system.errors import SetupError
from augfeed_server.system.text import printable

_SAMPLES_IN_A_ROW = 6


def preview(
    dataset: options.Dataset = None,
    recipe: Annotated[str | None, option("--recipe", options.RECIPE_HELP)] = None,
    config: Annotated[
        Path | None, option("--config", "A YAML file of feeds, instead of DATASET and --recipe.")
    ] = None,
    feed_name: Annotated[str | None, option("--feed", "Which of its feeds.")] = None,
    output: Annotated[Path, option("--output", "A .png or .jpg file.", "-o")] = Path("sheet.png"),
    labels: options.Labels = None,
    split: options.Split = None,
    format_name: options.Format = None,
    include: options.Include = None,
    classes: options.Classes = None,
    dataset_options: options.DatasetOptions = None,
    plugins: options.Plugins = None,
    phase: options.Phase = PhaseName.train,
    seed: Annotated[int, option("--seed", "As a Loader's.", min=0, max=2**64 - 1)] = 0,
    count: Annotated[
        int | None, option("--count", "By default, 12; for pairs and depth, 3.", min=1, max=64)
    ] = None,
    sample: Annotated[str | None, option("--sample", "Draw only the sample of this name.")] = None,
    position: Annotated[
        int | None, option("--position", "In the epoch, if a mix has that sample several times.", min=0)
    ] = None,
    plain: Annotated[
        bool, option("--plain", "Write one served picture, or a pair's two, unscaled and without labels.")
    ] = False,
    epoch: Annotated[int, option("--epoch", "Counted from 0.", min=0, max=2**31 - 1)] = 0,
    job: Annotated[str, option("--job", "A job's own choices, as loader.explain() prints them.")] = "{}",
    fingerprint: Annotated[str, option("--fingerprint", "Refuse to draw a feed that has another.")] = "",
    state_dir: options.StateDir = None,
) -> None:
    """Draw samples as they are stored, and as a Loader with this seed gets them first."""
    check_picture_path(output)
    if position is not None and sample is None:
        raise SetupError("--position needs --sample")
    if plain and count:
        raise SetupError("--plain writes one sample, so it takes no --count")
    options.load_plugins(plugins)
    source = options.source(dataset, labels, split, format_name, include, dataset_options)
    make_private(state_dir := state_dir or default_state_dir())
    opener = FeedOpener(state_dir, DecodedCache(256 << 20))
    if recipe is not None:
        sources, names = [source] if source else [], options.class_names(classes)
        configured = opener.configure(FeedConfig(feed_name or "preview", recipe, sources, phase.value, names))
    elif config is not None and source is None:
        configured = _open_from(read_config(config), feed_name, opener)
    else:
        raise SetupError(f"give --config alone, or --recipe: {options.RECIPE_HELP}")
    request = _job(job)
    if fingerprint and fingerprint != (
        own := under_choices(configured, request.choices).description.fingerprint
    ):
        cause = differing_parts(own, fingerprint)
        raise SetupError(
            f"this is not the job's feed ({cause}): give the feeder's --config, or all its options"
        )
    feed = with_labels(configured, request.choices)
    request.at.epoch = epoch
    try:
        if plain:
            first, *others = _samples(feed, seed, 1 if sample is None else 2, request, sample, position)
            if others:
                raise SetupError(
                    f"epoch {epoch} has the sample {quoted(first.name)} several times: give --position"
                )
            picture = np.hstack(first.views)
        else:
            count = count or (12 if has_one_tile(feed) else 3)
            picture = contact_sheet(preview_rows(feed, seed, count, request, sample, position))
    except UnavailableError as error:
        raise SetupError(str(error)) from None
    save_picture(output, picture)
    print(printable(f"{feed.dataset.summary}: wrote {output}"))


def _open_from(configs: Sequence[FeedConfig], name: str | None, opener: FeedOpener) -> Configured:
    chosen = [each for each in configs if name in (None, each.name)]
    if len(chosen) != 1:
        raise SetupError(f"give --feed, which is one of {', '.join(each.name for each in configs)}")
    # A test feed takes its class numbers and its mean from the training feeds.
    training = [each for each in configs if each.phase == "train" and chosen[0].phase == "test"]
    return opener.open_all([*training, *chosen], ())[-1]


def _job(text: str) -> pb.ExplainRequest:
    try:
        return json_format.Parse(text, pb.ExplainRequest())
    except json_format.ParseError as error:
        raise SetupError(f"--job takes what loader.explain() prints: {error}") from None


def _positions(feed: Feed, name: str, request: pb.ExplainRequest, only: int | None) -> list[int]:
    """A mix can have a sample several times in an epoch."""
    index = next((index for index, each in enumerate(feed.dataset.names) if each == name), None)
    if index is None:
        raise SetupError(f"there is no sample {quoted(name)}; the first is {quoted(feed.dataset.names[0])}")
    if not (positions := feed.positions_of(index, request.seed, request.at.epoch, shuffle=request.shuffle)):
        raise SetupError(f"epoch {request.at.epoch} leaves out the sample {quoted(name)}")
    if only is not None and only not in positions:
        raise SetupError(
            f"the sample {quoted(name)} is not at --position {only}; it is first at {positions[0]}"
        )
    return positions if only is None else [only]


def _drawn_from(feed: Feed, request: pb.ExplainRequest, position: int) -> Iterator[Drawn]:
    request.at.position = position
    key, row = locate_sample(feed, request)
    return itertools.islice(drawn_samples(feed, key), row, None)


def _samples(
    feed: Feed, seed: int, count: int, job: pb.ExplainRequest | None, sample: str | None, position: int | None
) -> list[Drawn]:
    """A small dataset goes on into further epochs."""
    request = pb.ExplainRequest(seed=seed, shuffle=feed.description.shuffle)
    request.MergeFrom(job or pb.ExplainRequest())
    if sample is None:
        return list(itertools.islice(_drawn_from(feed, request, 0), count))
    return [
        next(_drawn_from(feed, request, at)) for at in _positions(feed, sample, request, position)[:count]
    ]


def _named(tiles: Sequence[Tile], name: str) -> Tile:
    return tiles[0]._replace(caption=name[-24:])  # the end of a name says most


def preview_rows(
    feed: Feed,
    seed: int,
    count: int,
    job: pb.ExplainRequest | None = None,
    sample: str | None = None,
    position: int | None = None,
) -> list[tuple[str, list[Tile]]]:
    """Rows of sources, each above what became of it. A named sample also has its partners below."""
    samples = _samples(feed, seed, count, job, sample, position)
    rows, is_single = [], has_one_tile(feed)
    width = _SAMPLES_IN_A_ROW if is_single and sample is None else 1
    for first in range(0, len(samples), width):
        row = samples[first : first + width]
        if is_single:
            rows.append(("Source", [_named(each.source, each.name) for each in row]))
        else:
            rows.append((f"Source: {row[0].name[-150:]}", row[0].source))
        rows.append((f"Augmented, seed {seed}", [tile for each in row for tile in each.served]))
        if sample is not None and (partners := row[0].partners):
            names = feed.dataset.names
            rows.append(("Partners", [_named(source_tiles(feed, index), names[index]) for index in partners]))
    return rows
