"""What the status page knows of the stream that sent a feed's last block."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.feeds.feed import Feed
from augfeed_server.monitoring.jobs import choices_text


@dataclass
class Sender:
    feed: Feed | None  # None once the stream has ended, so that nothing keeps its feed alive
    request: pb.Open
    is_replaced: Callable[[], bool]  # by a reload

    @property
    def choices(self) -> str:
        return ", ".join(filter(None, [self._options, "from before a reload" * self.is_replaced()]))

    @functools.cached_property
    def _options(self) -> str:
        return choices_text(self.request.choices)
