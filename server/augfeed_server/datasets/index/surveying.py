"""What only a dataset's pixels can tell, from a few of its files."""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from augfeed_server.datasets import limits
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.decode.bit_depth import bits_in_use, ppm_white
from augfeed_server.datasets.decode.headers import FormatError, probe_stream
from augfeed_server.datasets.decode.images import decode_deep
from augfeed_server.datasets.decode.truth import TruthRules, decode_truth
from augfeed_server.datasets.problems import Fault, counted
from augfeed_server.datasets.reader import Annotated, Listing, Pair, Request

_DEEP_IMAGES_SEEN = 12
_TRUTHS_SEEN = 3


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
    pairs = [entry for entry in entries if isinstance(entry, Pair)]
    return Survey(*guess_sparse(pairs, listing, rules, request), guess_image_bits(deep, request))


def guess_sparse(
    pairs: Sequence[Pair], listing: Listing, rules: TruthRules, request: Request
) -> tuple[bool, Sequence[str]]:
    """Whether the truth is sparse, and the listing's details, which say so if that is a guess."""
    if (choice := request.options.choice("sparse")) != "auto":
        return choice == "true", listing.details
    if listing.sparse is not None or listing.task == "detection" or listing.database:
        return bool(listing.sparse), listing.details
    known = [pair.truth for pair in pairs if pair.truth]
    unknown_shares = []
    for file in known[:: len(known) // _TRUTHS_SEEN + 1]:
        with suppress(Fault, FormatError):  # met again when the sample is read
            data = request.disk.read(Path(file), limits.SAMPLE_FILE_BYTES)
            size = probe_stream(io.BytesIO(data), len(data)).header.size
            unknown_shares.append(np.isnan(decode_truth(data, size, rules, lambda _: None)).mean())
    if unknown_shares and np.mean(unknown_shares) > 0.5:
        return True, [*listing.details, "taken as sparse, since most truth is unknown"]
    return False, listing.details


def guess_image_bits(deep: Sequence[str], request: Request) -> int:
    """One choice for all images, or a dark picture would be made as bright as the others."""
    if given := request.options.whole_number("image_bits"):
        return given
    peaks = []
    for file in deep[:: len(deep) // _DEEP_IMAGES_SEEN + 1]:
        with suppress(Fault, FormatError):  # met again when the sample is read
            data = request.disk.read(Path(file), limits.SAMPLE_FILE_BYTES)
            if ppm_white(data) is None:
                peaks.append(int(decode_deep(data).max()))
    if (bits := bits_in_use(peaks)) < 16:
        found = f"{counted(len(deep), 'image')}, whose values seem to end at {max(peaks):,}"
        request.note(
            deep[0],
            f"16-bit images scaled as {bits}-bit, unless image_bits says otherwise: {found}",
            Code.IMAGE_RANGE,
        )
    return bits
