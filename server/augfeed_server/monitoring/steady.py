"""Keeps a verdict from flickering, since a job near a threshold keeps crossing it."""

import math
import time
from collections.abc import Collection

_SECONDS = 5
_POINTS = 0.1


class Steady:
    def __init__(self) -> None:
        self._words: dict[str, tuple[str, float]] = {}  # what is shown, and when it last fitted
        self._shares: dict[str, tuple[float, float]] = {}

    def words(self, topic: str, best: str, plausible: Collection[str] = ()) -> str:
        """What was said stays until it has been neither best nor plausible for a while."""
        shown, fitted_at = self._words.get(topic, (best, -math.inf))
        if shown == best or shown in plausible:
            self._words[topic] = shown, time.monotonic()
        elif time.monotonic() - fitted_at > _SECONDS:
            self._words[topic] = best, time.monotonic()
        return self._words[topic][0]

    def share(self, topic: str, value: float) -> float:
        """A figure stays until the true one, which the tables have, has been far from it for a while."""
        shown, fitted_at = self._shares.get(topic, (value, -math.inf))
        if abs(value - shown) <= _POINTS:
            self._shares[topic] = shown, time.monotonic()
        elif time.monotonic() - fitted_at > _SECONDS:
            self._shares[topic] = value, time.monotonic()
        return self._shares[topic][0]

    def forget(self) -> None:
        self._words.clear()
        self._shares.clear()
