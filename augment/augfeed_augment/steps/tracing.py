"""Tells in words what each step of a plan did to one sample, by comparing the draft before and after it."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.steps import layers as kinds
from augfeed_augment.steps.draft import Draft, Shared

# Formats of a layer's values. Sources, padding and stencils follow from the geometry, and are not told.
_PAINTED = {
    kinds.FILL: "a patch of BGR {0:.0f}, {1:.0f}, {2:.0f}",
    kinds.MEAN_FILL: "a patch of the mean colour",
    kinds.MIX: "the partner's share {0:.3g}",
    kinds.BRIGHTNESS: "brightness x {0:.3g}",
    kinds.CONTRAST: "contrast x {0:.3g}",
    kinds.SATURATION: "saturation x {0:.3g}",
    kinds.HSV: "hue {0:+z.3g} of {3:.0f}, saturation {1:+z.3g}, value {2:+z.3g}",
    kinds.GAMMA: "gamma {0:.3g}, gains {1:.3g}, {2:.3g}, {3:.3g}",
    kinds.LINEAR: "levels x {0:.3g} {1:+z.3g}",
    kinds.SHUFFLE: "channels {0:.0f}, {1:.0f}, {2:.0f}",
    kinds.NOISE: "noise of deviation {0:.3g}",
    kinds.HSV_GAIN: "hue {turn:+z.0f} degrees, saturation x {1:.3g}, value x {2:.3g}",
}
_SAME = 1e-6


class Trace:
    """Is for plans of one sample."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._shared: Shared | None = None
        self._depth = 0
        self.notes: list[str] = []  # from the step that runs, on what the draft does not show

    @contextlib.contextmanager
    def step(self, draft: Draft, name: str) -> Iterator[None]:
        if draft.shared is not self._shared:  # the planner has started again
            self._shared, self.lines = draft.shared, []
        size, layers, boxes = draft.sizes[0].copy(), draft.layers.copy(), int(draft.boxes["kept"].sum())
        line = len(self.lines)
        self.lines.append(f"{'  ' * self._depth}{name}")
        self._depth += 1
        yield
        self._depth -= 1
        changes = _geometry(size, layers, draft) + _colours(layers, draft.layers) + self.notes
        self.notes = []
        if (kept := int(draft.boxes["kept"].sum())) != boxes:
            changes.append(f"boxes from {boxes} to {kept}")
        self.lines[line] += f": {'; '.join(changes) or 'no change'}"


# Every plan on this thread is told to the trace, if there is one.
TRACE = ContextVar[Trace | None]("trace", default=None)


@contextlib.contextmanager
def traced() -> Iterator[Trace]:
    token = TRACE.set(trace := Trace())
    try:
        yield trace
    finally:
        TRACE.reset(token)


def _geometry(size: Array, layers: Array, draft: Draft) -> list[str]:
    changes = []
    if (size != draft.sizes[0]).any():
        changes.append("{:.0f}x{:.0f} to {:.0f}x{:.0f}".format(*size, *draft.sizes[0]))
    before, after = (each[each["kind"] == kinds.SOURCE] for each in (layers, draft.layers))
    if not len(before) or not len(after := after[after["tile"] == before["tile"][0]]):
        return changes
    move = after["matrix"][0].reshape(3, 3) @ np.linalg.inv(before["matrix"][0].reshape(3, 3))
    (a, b, x), (c, d, y), tilt = move / move[2, 2]
    if mirrored := a * d < b * c:
        changes.append("mirrored left to right" if a < 0 else "mirrored top to bottom")
        a, c = (-a, -c) if a < 0 else (a, c)
    if abs(turn := math.degrees(math.atan2(c, a))) > _SAME:
        changes.append(f"turned {abs(turn):.3g} degrees {'clockwise' if turn > 0 else 'anticlockwise'}")
    across, down = math.hypot(a, c), math.hypot(b, d)
    if abs(across - 1) + abs(down - 1) > _SAME:
        changes.append(f"scaled {across:.3g} x {down:.3g}")
    if np.abs(tilt[:2]).max() > _SAME:
        changes.append(f"perspective {tilt[0]:.3g}, {tilt[1]:.3g}")
    if abs(x) + abs(y) > _SAME and not mirrored:
        changes.append(f"top left corner moved to {x:.5g}, {y:.5g}")
    return changes


def _colours(before: Array, after: Array) -> list[str]:
    old, new = (
        Counter(
            _PAINTED[kind].format(*values, turn=(values[0] / 65536 * 360 + 180) % 360 - 180)
            for kind, values in zip(each["kind"].tolist(), each["values"].tolist(), strict=True)
            if kind in _PAINTED
        )
        for each in (before, after)
    )
    return list(new - old)
