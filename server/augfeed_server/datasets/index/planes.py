"""Settles how a dataset's masks or files of depth are read."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from augfeed_server.datasets import limits
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.decode.headers import JPEG_MAGIC, FormatError
from augfeed_server.datasets.decode.planes import NEEDS_SCALE, PlaneRules, read_values
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Annotated, Listing, Request

from .classes import ClassList
from .mask_values import settle_masks

_DEPTHS_SEEN = 8
_FARTHEST = 300  # metres, for the middle of a picture's depths


def settle_planes(
    listing: Listing, training: Listing | None, request: Request
) -> tuple[ClassList, PlaneRules]:
    own = _label_files(listing)
    trained = (training and _label_files(training)) or own
    if listing.task == "semantic":
        return settle_masks(listing.legend, own, trained, request)
    given = request.options.number("depth_scale")
    rules = PlaneRules(
        integer_scale=given or listing.depth_scale,
        float_scale=given or 1,
        limit=request.options.number("max_truth"),
    )
    if not given:
        _require_unit(own, rules, request)
    return ClassList([]), rules


def _label_files(listing: Listing) -> list[str]:
    entries = (entry for entry in listing.entries if isinstance(entry, Annotated) and entry.labels)
    return [os.fspath(entry.label_file) for entry in entries]


def _require_unit(files: Sequence[str], rules: PlaneRules, request: Request) -> None:
    """Looks at a few files. One that does not decode is met again when its sample is read."""
    middles = {}
    for file in files[:: len(files) // _DEPTHS_SEEN + 1]:
        values = None
        with suppress(Fault, FormatError):
            values = read_values(data := request.disk.read(Path(file), limits.SAMPLE_FILE_BYTES))
        if values is None:
            continue
        if values.dtype.itemsize == 1:
            kind = "a JPEG" if data.startswith(JPEG_MAGIC) else "of 8 bits"
            raise Fault(
                file,
                f"this file is {kind}, so it may be only a picture of depth; if it is not, {NEEDS_SCALE}",
            )
        if values.dtype.kind != "f" and rules.integer_scale is None:
            raise Fault(file, f"{NEEDS_SCALE}; this file's values reach {values.max():,}")
        if values.dtype.kind == "f" and (known := values[np.isfinite(values) & (values > 0)]).size:
            middles[file] = float(np.median(known))
    if middles and (middle := np.median([*middles.values()])) > _FARTHEST:
        message = f"depth is typically {middle:,.0f}, which is hardly metres; set the option depth_scale"
        request.refuse(next(iter(middles)), f"{message}, to 1000 for millimetres", Code.TRUTH_SCALE)
