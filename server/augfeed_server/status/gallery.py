"""Pictures of the samples that each feed sent last."""

import dataclasses
import functools
import itertools
import threading
import time
from collections.abc import Hashable, Mapping
from concurrent.futures import Future
from pathlib import PurePath
from typing import NamedTuple

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.datasets import DecodedSource
from augfeed_server.drawing.samples import Drawn, drawn_samples, has_one_tile, with_labels
from augfeed_server.drawing.sheet import Tile, resized
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.feeds.data import FeedData
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.opening import Configured
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.errors import UnavailableError
from augfeed_server.system.threads import DaemonPool

_FRESH_SECONDS = 4  # however many look, a feed is drawn no more often
_SINGLES, _PAIRS = 6, 2
_MOST_HEIGHT = 800
_STOP_SECONDS = 1
# Reading masks takes time and memory. For a larger dataset they are drawn only while a job asks for them.
_MOST_WITH_INSTANCES = 10_000


class Pictures(NamedTuple):
    caption: str  # is made with them, so that the two always agree
    samples: list[Drawn]


class Gallery:
    def __init__(self) -> None:
        self._painters: Mapping[str, _Painter] = {}

    @property
    def feeds(self) -> list[Configured]:
        return [painter.origin for painter in self._painters.values()]

    def close(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        for painter in self._painters.values():
            painter.thread.close(max(0, deadline - time.monotonic()))

    def show(self, feeds: Mapping[str, Configured]) -> None:
        kept = {painter.origin: painter for painter in self._painters.values()}
        self._painters = {name: kept.get(feed) or _Painter(feed) for name, feed in sorted(feeds.items())}

    def samples(self, name: str, seconds: float) -> Pictures | None:
        """None if there is no such feed. Raises UnavailableError, also once drawing has taken this long."""
        return painter.samples(seconds) if (painter := self._painters.get(name)) else None


class _BorrowedCache(DecodedCache):
    """Finds what the feeder has cached, and keeps nothing."""

    def __init__(self, lender: DecodedCache) -> None:
        super().__init__(capacity=1)  # one of 0 is never asked
        self._lender = lender

    def get(self, key: Hashable) -> DecodedSource | None:
        return self._lender.get(key)


class _Painter:
    """Renders one feed's blocks again, on the CPU and with metrics of its own that nobody reads.

    Each feed has its own thread, so one that hangs takes no other's pictures away.
    """

    def __init__(self, origin: Configured) -> None:
        self.origin, self.thread = origin, DaemonPool(1, "gallery")
        self._drawing: Future[Pictures] | None = None
        self._started, self._lock = 0.0, threading.Lock()
        self._labelled: tuple[pb.Choices, Feed] | None = None  # the last that was drawn
        self._is_unseen = False  # a slow drawing is shown before the next one starts

    def samples(self, seconds: float) -> Pictures:
        with self._lock:
            is_old = time.monotonic() - self._started > _FRESH_SECONDS
            if self._drawing is None or (self._drawing.done() and is_old and not self._is_unseen):
                self._drawing, self._started = self.thread.submit(self._draw), time.monotonic()
            drawing, started = self._drawing, self._started
        try:
            error = drawing.exception(max(0, started + seconds - time.monotonic()))
        except TimeoutError:
            error = UnavailableError(f"Still drawing, after {time.monotonic() - started:.0f} s.")
        self._is_unseen = not drawing.done()
        if error:
            raise UnavailableError(str(error))
        return drawing.result()

    @functools.cached_property
    def _data(self) -> FeedData:
        data = self.origin.data
        return FeedData(data.name, data.dataset, _BorrowedCache(data.cache), Metrics())

    def _with_labels(self, feed: Feed, choices: pb.Choices) -> Feed:
        if len(feed.dataset.sizes) > _MOST_WITH_INSTANCES:
            return feed
        if not self._labelled or self._labelled[0] != choices:
            self._labelled = choices, with_labels(self.origin, choices)
        return self._labelled[1]

    def _last_sent(self) -> tuple[Feed, BlockKey, str]:
        """Only a job that is still there, and on this feed's data, gives pictures under its own choices."""
        own = self.origin.feed
        sender, key = own.metrics.last_sent.get(own.name, (None, None))
        recipe = f"recipe {PurePath(self.origin.config.recipe).name}"
        if not (sender and (feed := sender.feed) and feed.dataset is own.dataset):
            first = BlockKey(0, own.description.shuffle, 0)
            return self._with_labels(own, pb.Choices()), first, f"The feed's first samples, under {recipe}."
        if not sender.is_replaced():
            feed = self._with_labels(feed, sender.request.choices)
        how = f"with its own feed: {choices}" if (choices := sender.choices) else f"under {recipe}"
        return feed, key, f"The last samples of {sender.request.trainer}, {how}."

    def _draw(self) -> Pictures:
        feed, key, caption = self._last_sent()
        feed = dataclasses.replace(
            feed, loader=self._data.loader(feed.program.needs), metrics=self._data.metrics
        )
        count = _SINGLES if has_one_tile(feed) else _PAIRS
        samples = [
            Drawn(name, [*map(_small, source)], [*map(_small, served)])
            for name, source, served, *_ in itertools.islice(drawn_samples(feed, key), count)
        ]
        return Pictures(caption, samples)


def _small(tile: Tile) -> Tile:
    return tile._replace(image=resized(tile.image, _MOST_HEIGHT)) if len(tile.image) > _MOST_HEIGHT else tile
