"""Finds damage inside a JPEG, which decoders paint over.

OpenCV and Pillow keep libjpeg's warnings to themselves. Those would not settle it anyway, since a block of
zeros mostly gives the warning of harmless padding: "extraneous bytes before marker". So the picture is
decoded again with other bytes at the end of its data, which shows whether the decoder ends where that does.
"""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from PIL import Image

from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.problems import Problem

from .headers import JPEG_MAGIC, FormatError

_MARKER = re.compile(rb"\xff[^\x00\xff]")
_SCAN, _END, _PROGRESSIVE = 0xDA, 0xD9, 0xC2
_SEQUENTIAL, _RESTARTS = (0xC0, 0xC1), range(0xD0, 0xD8)
_FILLER = bytes(range(1, 255)) * 16  # enough for several blocks, and without a marker
_LAST_BYTES = 8
_LOST_BLOCK = bytes(256)


class _Scans(NamedTuple):
    frame: int  # the marker that says how they are coded, if that is by Huffman's code
    stretches: list[tuple[int, int]]  # where coded data starts and ends, between two markers
    skips_restarts: bool


def damaged_jpegs(files: Sequence[bytes], place: Callable[[int], str]) -> Iterator[Problem]:
    """Among a sample's files. `place` names one by its position."""
    for role, data in enumerate(files):
        try:
            check_jpeg(data)
        except FormatError as error:
            yield Problem(place(role), str(error), Code.UNREADABLE)


def check_jpeg(data: bytes) -> None:
    """Raises a FormatError for a JPEG that is damaged inside. It takes about as long as decoding does."""
    if not data.startswith(JPEG_MAGIC) or not (scans := _scans(data)).frame:
        return
    if scans.skips_restarts or _runs_out(data, scans):
        raise FormatError("the JPEG is damaged inside: its data ends before its picture does; replace it")
    if (zeros := _lost_block(data, scans)) is not None:
        raise FormatError(f"the JPEG is damaged inside: it has zeros from byte {zeros:,}; replace it")


def _lost_block(data: bytes, scans: _Scans) -> int | None:
    """Where zeros start that the decoder takes for data, so that it ends before the data does.

    A flat part of a sound picture may be coded as zeros too, but then all that follows is needed.
    """
    for start, end in scans.stretches:
        stop = start + len(data[start:end].rstrip(b"\0"))
        if (zeros := data.find(_LOST_BLOCK, start, stop)) >= 0:
            whole, without_zeros, without_last = (
                _pixels(data),
                *(
                    _pixels(data[:cut].rstrip(b"\xff") + _FILLER + data[end:])
                    for cut in (zeros + _LAST_BYTES, stop - _LAST_BYTES)
                ),
            )
            return zeros if without_zeros != whole == without_last else None
    return None


def _scans(data: bytes) -> _Scans:
    frame, stretches, skips_restarts = 0, [], False
    at, in_scan, restarts = 2, False, 0
    while found := _MARKER.search(data, at):
        marker = found[0][1]
        if in_scan:
            stretches.append((at, at + len(data[at : found.start()].rstrip(b"\xff"))))
        at = found.end()
        if marker == _END:
            break
        if marker in _RESTARTS:
            skips_restarts |= in_scan and marker != _RESTARTS[restarts % len(_RESTARTS)]
            restarts += 1
            continue
        if not frame and marker in (*_SEQUENTIAL, _PROGRESSIVE):
            frame = marker
        at, in_scan, restarts = at + int.from_bytes(data[at : at + 2]), marker == _SCAN, 0
    return _Scans(frame, stretches, skips_restarts)


def _runs_out(data: bytes, scans: _Scans) -> bool:
    """Bytes that are put after the coded data change only a picture that lacks some."""
    ends = [end for _, end in scans.stretches]
    filler = _FILLER[: max(len(_FILLER) // max(len(ends), 1), 64)]
    padded = filler.join(data[start:end] for start, end in zip([0, *ends], [*ends, len(data)], strict=True))
    small = scans.frame in _SEQUENTIAL  # a thumbnail does not need the later scans of a progressive JPEG
    return _pixels(data, small=small) != _pixels(padded, small=small)


def _pixels(jpeg: bytes, *, small: bool = False) -> bytes:
    """Nothing if Pillow refuses it."""
    try:
        with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as image:
            if small:
                image.draft("L", (1, 1))
            return image.tobytes()
    except (OSError, ValueError):
        return b""
