"""Keeps a verdict from flickering, since a job near a threshold keeps crossing it."""

import math
import time
from collections.abc import Callable, Collection
from typing import Any, TypeVar

_SECONDS = 5
_POINTS = 0.1

Shown = TypeVar("Shown")


class Steady:
    def __init__(self) -> None:
        self._shown: dict[str, tuple[Any, float]] = {}  # by topic, with the time when it last fitted

    def words(self, topic: str, best: str, plausible: Collection[str] = ()) -> str:
        return self._hold(topic, best, lambda shown: shown == best or shown in plausible)

    def share(self, topic: str, value: float) -> float:
        return self._hold(topic, value, lambda shown: abs(value - shown) <= _POINTS)

    def forget(self) -> None:
        self._shown.clear()

    def _hold(self, topic: str, best: Shown, fits: Callable[[Shown], bool]) -> Shown:
        """What is shown stays until it has not fitted for a while."""
        shown: Shown
        shown, fitted_at = self._shown.get(topic, (best, -math.inf))
        if fits(shown):
            fitted_at = time.monotonic()
        elif time.monotonic() - fitted_at > _SECONDS:
            shown, fitted_at = best, time.monotonic()
        self._shown[topic] = shown, fitted_at
        return shown
