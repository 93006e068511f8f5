"""Draws a feed's samples beside their sources."""

import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from augfeed_augment.steps.program import OUT_SIZES
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.datasets import DatasetError
from augfeed_server.drawing.sheet import Tile
from augfeed_server.drawing.text import Image
from augfeed_server.drawing.tiles import DRAWINGS, block_pictures, source_tiles
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.feeds.deriving import derive
from augfeed_server.feeds.explaining import partners_in
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.opening import Configured
from augfeed_server.feeds.rendering import render_block
from augfeed_server.system.errors import SetupError

log = logging.getLogger(__name__)

_MOST_BYTES = 1 << 30  # of a block under a job's choices


class Drawn(NamedTuple):
    name: str
    source: list[Tile]  # of a mosaic, the first
    served: list[Tile]
    views: Sequence[Image] = ()  # as they are served, with nothing drawn on them
    partners: Sequence[int] = ()


def has_one_tile(feed: Feed) -> bool:
    """Whether a sample's labels are drawn on its picture, and not beside it."""
    return feed.dataset.task in ("detection", "semantic")


def drawn_samples(feed: Feed, first: BlockKey) -> Iterator[Drawn]:
    """Endless, from that block on. Raises UnavailableError."""
    step = first.step_size or (feed.description.batch_size if feed.program.draws_per_step else 0)
    for number in itertools.count(first.number):
        key = first._replace(number=number)
        if step and not (first.step_size and number == first.number):  # such blocks have one sample
            position = number % feed.description.samples
            key = key._replace(
                step_start=max(position - (position - first.step_start) % step, 0), step_size=step
            )
        block = render_block(feed, key)
        for row, index in enumerate(block["ids"].tolist()):
            served, views = block_pictures(feed, block, row)
            yield Drawn(
                feed.dataset.names[index], source_tiles(feed, index), served, views, partners_in(block, row)
            )


def under_choices(origin: Configured, choices: pb.Choices) -> Feed:
    return derive(origin, choices, _MOST_BYTES) if choices.ByteSize() else origin.feed


def with_labels(origin: Configured, choices: pb.Choices | None = None) -> Feed:
    """The feed with those kinds of label that its dataset has, its recipe can serve, and we can draw."""
    choices = choices or pb.Choices()
    feed, served = under_choices(origin, choices), list[str]()
    has_steps = any(spec.name == OUT_SIZES.name for spec in feed.description.tensors)
    for name in sorted(feed.dataset.kinds & DRAWINGS.keys()) if has_steps else ():
        try:
            (more := pb.Choices(labels=[*served, name])).MergeFrom(choices)
            feed = derive(origin, more, _MOST_BYTES)
            served.append(name)
        except (SetupError, DatasetError) as error:
            log.warning("%s are not drawn: %s", name, error)
    return feed
