"""Which reading of a pair's truth carries one of its images onto the other.

Small patches are compared by their correlation, so the brightness of the two images does not matter.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_PLACES_TRIED = 50_000
_PATCHES = 400
_FEWEST_PATCHES = 40
_PATCH = np.mgrid[-6:7:2, -6:7:2].reshape(2, 1, -1).astype(np.float32)
# Any two patches of a smooth image are slopes, and half of all slopes are alike, so those are left out.
_SLOPES = np.linalg.qr(np.vstack([np.ones_like(_PATCH[0]), *_PATCH]).T)[0]
_PIXELS_PER_STEP = 1000  # of the long side; a larger image is compared at a fraction of its size
_FLAT = 0.3  # grey levels, as a standard deviation
# A mismatch is 1 minus the correlation: 0 for equal patches, and about 1 for unrelated ones.
_FITS = 0.4
# A rival fits far worse if its mismatch is three times as large. The gap that this asks for has these bounds.
_GAPS = 0.03, 0.35
_MOST_PATCHES = 0.7
_NEARBY = np.array([(-3, 0), (3, 0), (0, -3), (0, 3)], np.float32)[..., None]


class Correction(NamedTuple):
    """How the served truth would have to change."""

    factor: float = 1
    signs: tuple[int, int] = (1, 1)  # of the motion across and down
    of_second: bool = False  # it leads from the second image to the first
    transposed: bool = False  # u and v are swapped
    upside_down: bool = False


class Evidence(NamedTuple):
    """Median correlations, where the two readings differ."""

    reading: Correction
    correlation: float
    served_correlation: float


class _Warp(NamedTuple):
    motion: Floats  # (2, patches), across and down
    mismatch: Floats  # NaN for a patch that is flat, or that leaves the image
    reading: Correction


class _Win(NamedTuple):
    """The medians, over the patches that tell two readings apart."""

    mismatch: float
    rival_mismatch: float
    judged: NDArray[np.bool_]


class Warper:
    """Of two BGR images and their truth, as they would be served."""

    def __init__(self, images: Iterable[NDArray[Any]], truth: Floats) -> None:
        self._height, self._width = truth.shape[1:]
        self._step = max(max(truth.shape[1:]) // _PIXELS_PER_STEP, 1)
        self._images = [self._smoothed(image) for image in images]
        # Every reading agrees on what stands still, so only places that move can tell them apart.
        places = np.random.default_rng(0).integers(truth[0].size, size=min(_PLACES_TRIED, truth[0].size))
        moves = np.abs(truth.reshape(len(truth), -1)[:, places]).sum(axis=0) > 0
        rows, columns = np.divmod(np.unique(places[moves][: 2 * _PATCHES]), self._width)
        points = np.array([columns, rows], np.float32)
        textured = np.argsort(-self._patches(0, points).std(axis=1), kind="stable")[:_PATCHES]
        self._points, values = points[:, textured], truth[:, rows[textured], columns[textured]]
        self._motion = values if len(truth) == 2 else np.concatenate([-values, 0 * values])
        self._sources: dict[tuple[bool, bool], Floats] = {}
        self._served, self._still = self._warp(Correction()), self._warp(Correction(0))

    def confirms(self) -> bool:
        """Whether the served truth fits far better than half or twice as much."""
        rivals = (self._warp(Correction(factor)) for factor in (0.5, 2))
        return all(_beats(self._served, rival) for rival in rivals)

    def far_better(self, readings: Iterable[Correction]) -> Evidence | None:
        """The best of the readings that fit far better than the served one; of equals, the first."""
        found = []
        for warp in map(self._warp, readings):
            win = _beats(warp, self._served)
            # Any reading that shrinks the truth to nothing would fit two images that are the same.
            if win and _beats(warp, self._still) and self._is_peak(warp, win.judged):
                evidence = Evidence(warp.reading, 1 - win.mismatch, 1 - win.rival_mismatch)
                found.append((float(np.nanmean(warp.mismatch)), evidence))
        best = min((mismatch for mismatch, _ in found), default=0)
        return next((evidence for mismatch, evidence in found if mismatch <= best + _GAPS[0]), None)

    def _is_peak(self, warp: _Warp, judged: NDArray[np.bool_]) -> bool:
        """In smooth images, one of many readings may correlate by luck. Places nearby then do better."""
        reading = warp.reading
        sources = self._sources[reading.of_second, reading.upside_down][judged]
        targets = (self._starts(reading) + warp.motion)[:, judged]
        nearby = [self._correlations(sources, reading, targets + self._step * shift) for shift in _NEARBY]
        return bool(np.mean(1 - warp.mismatch[judged] > np.max(nearby, axis=0)) > 0.5)

    def _smoothed(self, image: NDArray[Any]) -> NDArray[Any]:
        """Interpolation removes noise, which would otherwise favour readings that fall between pixels."""
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        if self._step > 1:
            padded = np.pad(grey, [(0, -side % self._step) for side in grey.shape], "edge")
            size = [side // self._step for side in padded.shape[::-1]]
            grey = cv2.resize(padded, size, interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 0.8)

    def _patches(self, image: int, points: Floats) -> Floats:
        if not points.size:
            return np.empty((0, _PATCH.shape[2]), np.float32)
        across, down = (points[..., None] + 0.5) / self._step - 0.5 + _PATCH
        patches = cv2.remap(self._images[image], across, down, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        return np.asarray(patches, np.float32)

    def _warp(self, reading: Correction) -> _Warp:
        motion = self._motion[::-1] if reading.transposed else self._motion
        with np.errstate(over="ignore"):
            motion = motion * np.array(reading.signs, np.float32)[:, None] * np.float32(reading.factor)
        points = self._starts(reading)
        if (key := (reading.of_second, reading.upside_down)) not in self._sources:
            self._sources[key] = _normalised(self._patches(reading.of_second, points))
        targets = points + motion
        inside = ((targets >= 0) & (targets < [[self._width], [self._height]])).all(axis=0)
        mismatch = np.full(targets.shape[1], np.nan, np.float32)
        mismatch[inside] = 1 - self._correlations(self._sources[key][inside], reading, targets[:, inside])
        return _Warp(motion, mismatch, reading)

    def _starts(self, reading: Correction) -> Floats:
        across, down = self._points
        return np.stack([across, self._height - 1 - down]) if reading.upside_down else self._points

    def _correlations(self, sources: Floats, reading: Correction, targets: Floats) -> Floats:
        found = _normalised(self._patches(not reading.of_second, targets))
        return np.asarray(np.einsum("ij,ij->i", sources, np.nan_to_num(found)))


def _normalised(patches: Floats) -> Floats:
    """Without their mean and slope, and with a length of 1, or NaN for a flat one."""
    centred = patches - np.einsum("ik,jk->ij", np.einsum("ij,jk->ik", patches, _SLOPES), _SLOPES)
    lengths = np.sqrt(np.einsum("ij,ij->i", centred, centred))
    lengths[lengths < _FLAT * _PATCH.shape[2] ** 0.5] = np.nan
    return np.asarray(centred / lengths[:, None], np.float32)


def _beats(warp: _Warp, rival: _Warp) -> _Win | None:
    """If the first fits, and the rival fits far worse."""
    starts_elsewhere = rival.reading.factor != 0 and (warp.reading.of_second or warp.reading.upside_down)
    with np.errstate(invalid="ignore"):
        differ = (np.abs(warp.motion - rival.motion).max(axis=0) >= 0.5) | starts_elsewhere
    judged = differ & ~np.isnan(warp.mismatch)
    # That patches leave the image speaks against a rival only if its values may be too large.
    if warp.reading.factor >= rival.reading.factor:
        judged &= ~np.isnan(rival.mismatch)
    # A reading that sends most patches out of the image is not believed for the few that stay.
    if judged.sum() < max(_FEWEST_PATCHES, differ.sum() / 3):
        return None
    ours, theirs = warp.mismatch[judged], np.nan_to_num(rival.mismatch[judged], nan=1)
    if (ours < theirs).mean() < _MOST_PATCHES:
        return None
    own, other = float(np.median(ours)), float(np.median(theirs))
    return _Win(own, other, judged) if own < _FITS and other - own > np.clip(2 * own, *_GAPS) else None
