"""Holds disparity and flow against the images of a few pairs, and refuses truth that is misread."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets import limits
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.decode.headers import FileHeader, FormatError, probe_file
from augfeed_server.datasets.decode.images import Wanted, decode_image
from augfeed_server.datasets.decode.records import decode_pair_record, open_records
from augfeed_server.datasets.decode.truth import (
    Planes,
    Scale,
    TruthRules,
    decode_truth,
    finish_truth,
    scale_of,
)
from augfeed_server.datasets.problems import Fault, counted
from augfeed_server.datasets.reader import Listing, Pair, Request

from .warping import Correction, Evidence, Warper

_PAIRS_SEEN = 5
_ENOUGH_AGREEING = 2
_PIXELS_SEEN = 1 << 24  # no pair is decoded after so many, nor one that has twice as many
_USUAL_SCALES = (1, 3, 4, 8, 16, 32, 64, 100, 128, 256, 512, 1000)
_RESIZED = (0.25, 0.5, 1, 2, 4)  # truth of the same images at another size

_SWAP_VIEWS = "the left and right images are swapped; exchange their folders, or their columns in the list"
_UPSIDE_DOWN = "the truth is upside down; save it with its rows in the other order"
# Each reading that is tried, with what it means and the way out.
_STEREO_MISTAKES = {
    Correction(of_second=True): _SWAP_VIEWS,
    Correction(signs=(-1, -1)): f"{_SWAP_VIEWS}, and give the disparity of the true left view",
    Correction(signs=(-1, -1), of_second=True): "the disparity is the right view's; give the left view's",
    Correction(upside_down=True): _UPSIDE_DOWN,
}
_FLOW_MISTAKES = {
    Correction(of_second=True): "the flow leads from the second frame to the first; exchange the two frames",
    Correction(signs=(-1, -1)): "the flow points backward; save it negated",
    Correction(signs=(-1, 1)): "u points left; save it negated",
    Correction(signs=(1, -1)): "v points up; save it negated",
    Correction(transposed=True): "u and v are swapped; save the horizontal flow first, or in a PNG as red",
    Correction(upside_down=True): _UPSIDE_DOWN,
}


class _Decoded(NamedTuple):
    file: str  # of the truth
    scale: Scale
    images: Sequence[NDArray[np.uint8]] = ()  # none if they are too large
    truth: Planes | None = None


class _Finding(NamedTuple):
    """Of one pair."""

    file: str
    scale: Scale
    confirmed: bool = False
    misfit: Evidence | None = None
    negative: bool = False  # most of its disparity would be served as negative


def check_truth(
    pairs: Sequence[Pair],
    trained: Sequence[Pair],
    listing: Listing,
    rules: TruthRules,
    bits: int,
    request: Request,
) -> None:
    """Where the `pairs` tell nothing, those that are `trained` on decide. Without evidence, all is served."""
    own = _findings(pairs, listing, rules, bits, request)
    findings, whose = own, ""
    if own and not any(found.confirmed or found.misfit for found in own):
        theirs = _findings(trained, listing, rules, bits, request)
        findings = [found for found in theirs if found.scale == own[0].scale]
        whose = " of the training split"
    confirmed = sum(found.confirmed for found in findings)
    misfits = [found for found in findings if found.misfit]
    if misfits:
        votes = Counter(found.misfit.reading for found in misfits if found.misfit)
        worst = max(misfits, key=lambda found: votes[found.misfit.reading] if found.misfit else 0)
        seen = f"{len(misfits)} of {counted(len(findings), 'pair')}{whose}"
        # One odd pair among good ones is no misreading of the dataset.
        report = request.refuse if len(misfits) > confirmed else request.note
        report(worst.file, _misfit_message(worst, seen, rules), Code.TRUTH_MISFIT)
    assumed = next((found for found in own if found.scale.is_assumed), None)
    if assumed and "truth_scale" not in request.guesses and len(misfits) <= confirmed:
        verdict = f"warping {counted(confirmed, 'pair')}{whose} confirms it"
        message = (
            f"16-bit {'flow' if rules.flow else 'disparity'} divided by {assumed.scale.divisor:g}, as "
            f"KITTI's is, unless {assumed.scale.option} says otherwise: "
            f"{verdict if confirmed else 'warping the images could not confirm it'}"
        )
        request.note(assumed.file, message, Code.TRUTH_SCALE)


def _findings(
    pairs: Sequence[Pair], listing: Listing, rules: TruthRules, bits: int, request: Request
) -> list[_Finding]:
    known = [pair for pair in pairs if pair.truth or listing.database]
    findings: list[_Finding] = []
    pixels = 0
    spread = [
        known[at] for at in np.unique(np.linspace(0, len(known) - 1, _PAIRS_SEEN * bool(known), dtype=int))
    ]
    # Both ends come first, since a dataset may have been put together from parts that are stored differently.
    for pair in [*spread[:1], *spread[:0:-1][:1], *spread[1:-1]]:
        with suppress(Fault, FormatError):  # met again when the sample is read
            decoded = _decoded(pair, listing, rules, bits, request)
            findings.append(_judged(decoded, rules))
            pixels += sum(image.size // 3 for image in decoded.images[:1])
        agree = sum(found.confirmed for found in findings) >= _ENOUGH_AGREEING
        if pixels >= _PIXELS_SEEN or (agree and not any(found.misfit for found in findings)):
            break
    return findings


def _decoded(pair: Pair, listing: Listing, rules: TruthRules, bits: int, request: Request) -> _Decoded:
    probe = pair.probe or probe_file(request.disk, pair.truth or "")
    if not isinstance(probe, FileHeader):
        raise probe
    size = probe.header.size
    if listing.database:
        records, key = open_records(listing.database.path), os.fspath(pair.image)
        try:
            record = records.read_one(key)
        except OSError as error:
            raise FormatError(str(error)) from None
        return _Decoded(records.place(key), Scale(1), *decode_pair_record(record, size, listing.database))
    assert pair.second
    assert pair.truth
    file = os.fspath(pair.truth)
    scale = scale_of(request.disk.head(Path(file)), probe.header, rules)
    if size[0] * size[1] > 2 * _PIXELS_SEEN:
        return _Decoded(file, scale)
    first, second, truth = (
        request.disk.read(Path(each), limits.SAMPLE_FILE_BYTES) for each in (pair.image, pair.second, file)
    )
    wanted = Wanted(size, size, 1, bits, lambda _: None)
    images = decode_image(first, wanted), decode_image(second, wanted)
    return _Decoded(file, scale, images, decode_truth(truth, size, rules, wanted.note))


def _judged(decoded: _Decoded, rules: TruthRules) -> _Finding:
    file, scale, images, truth = decoded
    if truth is None:
        return _Finding(file, scale)
    finish_truth(truth, rules)
    warper = Warper(images, truth)
    if misfit := warper.far_better(_other_readings(scale, rules)):
        negative = np.count_nonzero(truth < 0) > np.count_nonzero(truth > 0)
        return _Finding(file, scale, misfit=misfit, negative=bool(negative))
    return _Finding(file, scale, confirmed=warper.confirms())


def _other_readings(scale: Scale, rules: TruthRules) -> Iterator[Correction]:
    factors = sorted({*_RESIZED, *(scale.divisor / usual for usual in _USUAL_SCALES)})
    for mistake in (Correction(), *(_FLOW_MISTAKES if rules.flow else _STEREO_MISTAKES)):
        yield from (mistake._replace(factor=factor) for factor in factors)


def _misfit_message(found: _Finding, seen: str, rules: TruthRules) -> str:
    assert found.misfit
    reading, correlation, served = found.misfit
    mistake, scale, causes = reading._replace(factor=1), found.scale, []
    if reading.factor != 1:
        size = f"{1 / reading.factor:g} times too large"
        size = f"{reading.factor:g} times too small" if reading.factor > 1 else size
        option = f"set the option {scale.option}={scale.divisor / reading.factor:g}"
        causes.append(f"its values are {size}; {option if scale.option else 'save them in pixels'}")
    if (
        not rules.flow
        and found.negative
        and mistake in (Correction(signs=(-1, -1)), Correction(of_second=True))
    ):
        sign = "negative" if rules.sign == "positive" else "positive"
        causes.append(f"its sign is the opposite; set the option disparity_sign={sign}")
    elif mistake != Correction():
        causes.append((_FLOW_MISTAKES if rules.flow else _STEREO_MISTAKES)[mistake])
    return (
        f"the {'flow' if rules.flow else 'disparity'} of {seen} does not fit the images: warped by it, they "
        f"correlate by {served:.2f}, but by {correlation:.2f} if {'; and if '.join(causes)}"
    )
