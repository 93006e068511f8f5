"""Draws a feed's samples beside their sources."""

import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.datasets import DatasetError
from augfeed_server.drawing.sheet import Tile
from augfeed_server.drawing.tiles import DRAWINGS, block_tiles, source_tiles
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.feeds.deriving import derive
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.opening import Configured
from augfeed_server.feeds.rendering import render_block
from augfeed_server.system.errors import SetupError

log = logging.getLogger(__name__)


class Drawn(NamedTuple):
    name: str
    source: list[Tile]  # of a mosaic, the first
    served: list[Tile]


def has_one_tile(feed: Feed) -> bool:
    """Whether a sample's labels are drawn on its picture, and not beside it."""
    return feed.dataset.task in ("detection", "semantic")


def drawn_samples(feed: Feed, first: BlockKey) -> Iterator[Drawn]:
    """Endless, from that block on. Raises UnavailableError."""
    step = first.step_size or (feed.description.batch_size if feed.program.draws_per_step else 0)
    for number in itertools.count(first.number):
        key = first._replace(number=number)
        if step:  # such a feed's blocks have one sample
            position = number % feed.description.samples
            key = key._replace(
                step_start=max(position - (position - first.step_start) % step, 0), step_size=step
            )
        block = render_block(feed, key)
        for row, index in enumerate(block["ids"].tolist()):
            yield Drawn(feed.dataset.names[index], source_tiles(feed, index), block_tiles(feed, block, row))


def with_labels(origin: Configured) -> Feed:
    """The feed with those kinds of label that its dataset has, its recipe can serve, and we can draw."""
    feed, served = origin.feed, list[str]()
    for name in sorted(feed.dataset.kinds & DRAWINGS.keys()) if origin.design.recipe.steps else ():
        try:
            feed = derive(origin, pb.Choices(labels=[*served, name]))
            served.append(name)
        except (SetupError, DatasetError) as error:
            log.warning("%s are not drawn: %s", name, error)
    return feed
