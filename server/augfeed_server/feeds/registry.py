"""The feeds of a running feeder: the configured ones, and those that only jobs keep alive."""

import contextlib
import hashlib
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.feeds.deriving import derive
from augfeed_server.feeds.explaining import explain
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.inference import export_test_phase
from augfeed_server.feeds.opening import Configured, naming_feed
from augfeed_server.system.errors import OneLineError

# A job has no stream for a moment when it seeks or connects again. A derived feed could be made again for
# it, but one that a reload has replaced could not.
_DERIVED_SECONDS, _REPLACED_SECONDS = 3, 30
_MOST_IDLE = 8  # derived feeds
_MOST_ANSWERS = 256
_MOST_TRIALS = 2  # at once; each takes a block's memory outside the queue


class NoSuchFeedError(OneLineError):
    pass


class ForbiddenError(OneLineError):
    pass


class TooManyFeedsError(OneLineError):
    pass


class Host(Protocol):
    """What the rest of the feeder does as feeds come and go."""

    def try_out(self, feed: Feed) -> None:
        """Raises DeviceError if a derived feed cannot be served."""

    def forget(self, feed: Feed) -> None: ...


@dataclass(eq=False)
class _Entry:
    feed: Feed
    origin: Configured
    users: int = 0
    idle_since: float = field(default_factory=time.monotonic)

    @property
    def is_derived(self) -> bool:
        return self.feed is not self.origin.feed


class Registry:
    def __init__(self, host: Host, *, most_derived: int, most_bytes: int, job_recipes: bool) -> None:
        """`most_bytes` limits one block of a derived feed."""
        self._most_bytes = most_bytes
        self._host, self._most_derived, self._job_recipes = host, most_derived, job_recipes
        self.configured: dict[str, Configured] = {}  # is replaced, never changed
        self._entries: list[_Entry] = []
        # Each rank and each stream of a job makes the same choices.
        self._answers: OrderedDict[tuple[Configured, bytes], tuple[_Entry, pb.Feed]] = OrderedDict()
        self._answering = weakref.WeakValueDictionary[tuple[Configured, bytes], threading.Lock]()
        self._trials = threading.Semaphore(_MOST_TRIALS)
        self._lock = threading.RLock()

    def feeds(self) -> list[Feed]:
        with self._lock:
            return [entry.feed for entry in self._entries]

    def used(self) -> list[Feed]:
        """Those that a job has now."""
        with self._lock:
            return [entry.feed for entry in self._entries if entry.users]

    def origins(self) -> set[Configured]:
        with self._lock:
            return {entry.origin for entry in self._entries}

    def configure(self, origins: Sequence[Configured]) -> None:
        with self._lock:
            known = self.feeds()
            for entry in self._entries:
                entry.idle_since = time.monotonic() if self._is_current(entry) else entry.idle_since
            self._entries += [_Entry(origin.feed, origin) for origin in origins if origin.feed not in known]
            self.configured = {origin.config.name: origin for origin in origins}

    @contextlib.contextmanager
    def using(
        self, name: str, choices: pb.Choices, fingerprint: str, revision: str = ""
    ) -> Iterator[tuple[Feed, pb.Feed]]:
        """The feed, and its description with the defaults of these choices.

        `fingerprint` and `revision` are a running job's. A reload may have changed only the second.
        Raises the errors of this module, SetupError for a choice that cannot work, or PendingError.
        """
        if (choices.recipe or choices.override) and not self._job_recipes:
            raise ForbiddenError(
                f"feed {name}: this feeder takes no override or recipe from jobs; start it with --job-recipes"
            )
        entry, description = self._hold(name, choices, fingerprint, revision)
        try:
            yield entry.feed, description
        finally:
            with self._lock:
                entry.users -= 1
                entry.idle_since = time.monotonic()
            self.tidy()

    def test_phase(self, feed: Feed, choices: pb.Choices) -> str:
        """Of a feed that is in use. Raises SetupError or PendingError."""
        origin = self._origin_of(feed)
        with naming_feed(feed.name), origin.deriving:
            return export_test_phase(origin, choices, self._most_bytes)

    def replacement_check(self, feed: Feed) -> Callable[[], bool]:
        """Tells whether a reload has since replaced a feed that is now in use. It keeps no feed alive."""
        name, origin = feed.name, weakref.ref(self._origin_of(feed))
        return lambda: self.configured.get(name) is not origin()

    def explain(self, feed: Feed, request: pb.ExplainRequest) -> str:
        phase = self._origin_of(feed).config.phase
        with self._trials:
            return explain(feed, request, phase)

    def tidy(self) -> None:
        """Lets go of the feeds that no job has used for a while."""
        with self._lock:
            idle = [entry for entry in self._entries if not entry.users]
            idle.sort(key=lambda entry: entry.idle_since, reverse=True)
            derived = [entry for entry in idle if entry.is_derived and self._is_current(entry)]
            replaced = [entry for entry in idle if not self._is_current(entry)]
            now = time.monotonic()
            gone = [entry for entry in derived[:_MOST_IDLE] if now - entry.idle_since > _DERIVED_SECONDS]
            gone += derived[_MOST_IDLE:]
            gone += [entry for entry in replaced if now - entry.idle_since > _REPLACED_SECONDS]
            for entry in gone:
                self._entries.remove(entry)
            for key in [key for key, (entry, _) in self._answers.items() if entry in gone] if gone else ():
                del self._answers[key]
        for entry in gone:
            self._host.forget(entry.feed)

    def _origin_of(self, feed: Feed) -> Configured:
        with self._lock:
            return next(entry.origin for entry in self._entries if entry.feed is feed)

    def _is_current(self, entry: _Entry) -> bool:
        return self.configured.get(entry.feed.name) is entry.origin

    def _hold(
        self, name: str, choices: pb.Choices, fingerprint: str, revision: str
    ) -> tuple[_Entry, pb.Feed]:
        asked = choices.SerializeToString(deterministic=True)
        digest = asked and hashlib.sha256(asked).digest()
        with self._lock:
            origin = self._origin(name, fingerprint, revision, digest)
            if not asked:
                return self._enter(origin, origin.feed), origin.feed.description
        if answer := self._recall(key := (origin, digest)):
            return answer
        with self._lock:
            answering = self._answering.setdefault(key, threading.Lock())
        with answering:  # a job's other ranks wait for this answer
            if answer := self._recall(key):
                return answer
            with naming_feed(name):
                with origin.deriving:  # one at a time, so that jobs cannot take every CPU this way
                    feed = derive(origin, choices, self._most_bytes)
                if not self._find(origin, feed):
                    self._require_room(name)
                    with self._trials:
                        self._host.try_out(feed)
            with self._lock:
                answer = self._answers[key] = self._enter(origin, feed), feed.description
                if len(self._answers) > _MOST_ANSWERS:
                    self._answers.popitem(last=False)
                return answer

    def _enter(self, origin: Configured, feed: Feed) -> _Entry:
        if not (entry := self._find(origin, feed)):
            self._entries.append(entry := _Entry(feed, origin))
        return self._use(entry)

    def _origin(self, name: str, fingerprint: str, revision: str, digest: bytes) -> Configured:
        """Other choices may make the same feed of another origin, where this job's would not."""

        def is_made_by_these_choices(entry: _Entry) -> bool:
            return (entry.origin, digest) in self._answers if digest else not entry.is_derived

        held = [
            e for e in self._entries if (e.feed.name, e.feed.description.fingerprint) == (name, fingerprint)
        ]
        held = [entry for entry in held if entry.feed.description.revision == revision] or held
        if held:
            return max(
                held, key=lambda entry: (is_made_by_these_choices(entry), self._is_current(entry))
            ).origin
        if name not in self.configured:
            raise NoSuchFeedError(f"there is no such feed; there are: {', '.join(self.configured)}")
        return self.configured[name]

    def _recall(self, key: tuple[Configured, bytes]) -> tuple[_Entry, pb.Feed] | None:
        with self._lock:
            if (answer := self._answers.get(key)) is None:
                return None
            return self._use(answer[0]), answer[1]

    def _find(self, origin: Configured, feed: Feed) -> _Entry | None:
        with self._lock:
            own = (entry for entry in self._entries if entry.origin is origin)
            return next(
                (e for e in own if e.feed.description.fingerprint == feed.description.fingerprint), None
            )

    def _use(self, entry: _Entry) -> _Entry:
        if entry.is_derived and not entry.users:
            self._require_room(entry.feed.name)
        entry.users += 1
        return entry

    def _require_room(self, name: str) -> None:
        with self._lock:
            if sum(entry.is_derived and entry.users > 0 for entry in self._entries) >= self._most_derived:
                raise TooManyFeedsError(
                    f"feed {name}: jobs already use {self._most_derived} different choices of recipe, "
                    "override or subset, the most that this feeder takes: raise --max-derived-feeds"
                )
