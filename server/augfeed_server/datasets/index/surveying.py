"""What only a dataset's pixels can tell, from a few of its files.

All splits look at the same files: those of the training split, before `include` takes a part of it.
"""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import TRUTH_OF
from augfeed_server.datasets import limits
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.decode.bit_depth import bits_in_use, ppm_white
from augfeed_server.datasets.decode.headers import FileHeader, FormatError, probe_file, probe_stream
from augfeed_server.datasets.decode.images import decode_deep
from augfeed_server.datasets.decode.truth import TruthRules, decode_truth
from augfeed_server.datasets.problems import Fault, counted
from augfeed_server.datasets.reader import Annotated, Faulty, Listing, Pair, Request

from .truth_fit import check_truth

_DEEP_IMAGES_SEEN = 12
_TRUTHS_SEEN = 3
_HOT_PIXELS = 0.001  # the share of an image's values that may lie beyond its range
_BLACK_BITS = 6  # an image that leaves so many of its upper bits unused comes out black
_OTHER_KIND_OF_TRUTH = 0.4  # a difference between two shares of unknown truth


class Survey(NamedTuple):
    sparse: bool
    details: Sequence[str]  # for the summary
    image_bits: int


def survey(
    entries: Sequence[Annotated | Pair],
    deep: Sequence[str],
    listing: Listing,
    rules: TruthRules,
    request: Request,
) -> Survey:
    """Of the readable entries. `deep` are those of their first images that have 16 bits."""
    if listing.task not in TRUTH_OF and not deep:
        return Survey(False, listing.details, request.options.whole_number("image_bits") or 16)
    trained = _trained_entries(listing, request)
    bits = guess_image_bits(deep, trained, request)
    if listing.task not in TRUTH_OF:
        return Survey(False, listing.details, bits)
    pairs, trained_pairs = ([each for each in own if isinstance(each, Pair)] for own in (entries, trained))
    check_truth(pairs, trained_pairs, listing, rules, bits, request)
    return Survey(*guess_sparse(pairs, trained_pairs, listing, rules, request), bits)


def _trained_entries(listing: Listing, request: Request) -> list[Annotated | Pair]:
    """All of the training split's, or none if those are the very ones that are served."""
    own = [entry for entry in listing.entries if not isinstance(entry, Faulty)]
    training = request.training_split()
    if training and training.task == listing.task and not (training.database or listing.database):
        theirs = [entry for entry in training.entries if not isinstance(entry, Faulty)]
        if [entry.image for entry in theirs] != [entry.image for entry in own]:
            return theirs
    return own if request.has_include else []


def guess_sparse(
    pairs: Sequence[Pair], trained: Sequence[Pair], listing: Listing, rules: TruthRules, request: Request
) -> tuple[bool, Sequence[str]]:
    """Whether the truth is sparse, and the listing's details, which say so if that is a guess."""
    if (choice := request.options.choice("sparse")) != "auto":
        return choice == "true", listing.details
    if listing.sparse is not None or listing.database:
        return bool(listing.sparse), listing.details
    if (own := _unknown_share(pairs, rules, request)) is None:
        return False, listing.details
    theirs = _unknown_share(trained, rules, request)
    # It is usual to train on rendered truth and to validate on measured truth, and each is served as it is.
    if theirs is None or abs(own - theirs) > _OTHER_KIND_OF_TRUTH:
        theirs = own
    if theirs > 0.5:
        return True, [*listing.details, "taken as sparse, since most truth is unknown"]
    return False, listing.details


def _unknown_share(pairs: Sequence[Pair], rules: TruthRules, request: Request) -> float | None:
    known = [pair.truth for pair in pairs if pair.truth]
    shares = []
    for file in known[:: len(known) // _TRUTHS_SEEN + 1]:
        with suppress(Fault, FormatError):  # met again when the sample is read
            data = request.disk.read(Path(file), limits.SAMPLE_FILE_BYTES)
            size = probe_stream(io.BytesIO(data), len(data)).header.size
            shares.append(np.isnan(decode_truth(data, size, rules, lambda _: None)).mean())
    return float(np.mean(shares)) if shares else None


def guess_image_bits(deep: Sequence[str], trained: Sequence[Annotated | Pair], request: Request) -> int:
    """One choice for all images, or a dark picture would be made as bright as the others."""
    if (given := request.options.whole_number("image_bits")) or not deep:
        return given or 16
    theirs = [int(values.max()) for _, values in _some_values(_deep_images(trained, request), request)]
    peaks = theirs or [int(values.max()) for _, values in _some_values(deep, request)]
    bits, whose = bits_in_use(peaks), "the training split's values" if theirs else "their values"
    if theirs and (clash := _contradiction(deep, bits, request)):
        message = (
            f"{clash[1]}, but the training split's 16-bit images are scaled as {bits}-bit, since theirs "
            f"seem to end at {max(peaks):,}; set the option image_bits for every split"
        )
        request.refuse(clash[0], message, Code.IMAGE_RANGE)
    elif bits < 16:
        found = f"{counted(len(deep), 'image')}, as {whose} seem to end at {max(peaks):,}"
        message = f"16-bit images scaled as {bits}-bit, unless image_bits says otherwise: {found}"
        request.note(deep[0], message, Code.IMAGE_RANGE)
    return bits


def _deep_images(entries: Sequence[Annotated | Pair], request: Request) -> list[str]:
    files = [os.fspath(entry.image) for entry in entries]
    probes = request.disk.reads.map("training images' headers", partial(probe_file, request.disk), files)
    return [
        file
        for file, probe in zip(files, probes, strict=True)
        if isinstance(probe, FileHeader) and probe.header.bits == 16
    ]


def _some_values(deep: Sequence[str], request: Request) -> Iterator[tuple[str, NDArray[Any]]]:
    for file in deep[:: len(deep) // _DEEP_IMAGES_SEEN + 1]:
        with suppress(Fault, FormatError):  # met again when the sample is read
            data = request.disk.read(Path(file), limits.SAMPLE_FILE_BYTES)
            if ppm_white(data) is None:
                yield file, decode_deep(data)


def _contradiction(deep: Sequence[str], bits: int, request: Request) -> tuple[str, str] | None:
    """A file and its values, if so many bits would saturate that image, or would leave all of them black."""
    peak = 0
    for file, values in _some_values(deep, request):
        peak = max(peak, int(values.max()))
        if np.mean(values > (1 << bits) - 1) > _HOT_PIXELS:
            return file, f"its values reach {int(values.max()):,}"
    if bits > 8 and 0 < peak < 1 << bits - _BLACK_BITS:
        return deep[0], f"the values of this split seem to end at {peak:,}"
    return None
