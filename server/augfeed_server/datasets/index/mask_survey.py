"""Which values a dataset's masks have."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from augfeed_server.datasets import limits
from augfeed_server.datasets.decode.headers import JPEG_MAGIC, FormatError
from augfeed_server.datasets.decode.planes import Palette, as_keys, read_values
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.problems import Fault

_FEW = 32
_MOST_KEYS = 1000  # a photo in a mask's place has millions


@dataclass
class MaskSurvey:
    """A file that does not decode is passed over, and met again when its sample is read."""

    disk: Disk
    palette: Palette
    by_colour: bool
    keys: dict[int, str] = field(default_factory=dict)  # each value or colour, with a file that has it
    fault: Fault | None = None  # of the first that does not decode
    lossy: str = ""  # a JPEG
    soft: str = ""  # a mask of 0 and 255 with other values along its edges
    recoloured: tuple[str, str] | None = None  # two masks whose palettes give one index different colours
    palette_entries: set[tuple[int, int]] = field(default_factory=set)  # the indices in use, with colours
    has_255_beside_1: bool = False  # in one mask
    _colours: dict[int, tuple[int, str]] = field(default_factory=dict)
    _seen: set[str] = field(default_factory=set)

    @property
    def palette_colours(self) -> set[int]:
        return {colour for _, colour in self.palette_entries}

    def look_at_few(self, files: Sequence[str]) -> None:
        self.look_at(files[:: len(files) // _FEW + 1])

    def look_at(self, files: Sequence[str]) -> None:
        new = [file for file in dict.fromkeys(files) if file not in self._seen]
        self._seen.update(new)
        for start in range(0, len(new), _FEW):  # only so many files are in memory at once
            part = new[start : start + _FEW]
            contents = self.disk.reads.map("masks", self._read, part, (start, len(new)))
            for file, data in zip(part, contents, strict=True):
                try:
                    self._add(file, data)
                except FormatError as error:
                    self.fault = self.fault or Fault(file, str(error))

    def _read(self, file: str) -> bytes:
        with suppress(Fault):
            return self.disk.read(Path(file), limits.SAMPLE_FILE_BYTES)
        return b""

    def _add(self, file: str, data: bytes) -> None:
        flat = as_keys(read_values(data, self.palette), by_colour=self.by_colour).reshape(-1)
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        runs, lengths = flat[starts], np.diff(starts, append=len(flat))
        keys = np.unique(runs)[:_MOST_KEYS].tolist()
        for key in keys if len(self.keys) < _MOST_KEYS else ():
            self.keys.setdefault(key, file)
        self.has_255_beside_1 |= {1, 255} <= {*keys}
        if data.startswith(JPEG_MAGIC):
            self.lossy = self.lossy or file
        between = (runs != 0) & (runs != 255)
        is_mostly_plain = 2 * lengths[between].sum() < len(flat) and any(128 <= key < 255 for key in keys)
        if is_mostly_plain and np.median(lengths[between]) <= 2:
            self.soft = self.soft or file
        if self.palette == "index":
            self._add_palette(file, data, keys)

    def _add_palette(self, file: str, data: bytes, indices: list[int]) -> None:
        with suppress(OSError), Image.open(io.BytesIO(data)) as image:  # Pillow opens no array
            palette = bytes(image.getpalette() or ()) if image.mode == "P" else b""
            for index in indices if any(palette) else ():
                colour = int.from_bytes(palette[3 * index : 3 * index + 3])
                self.palette_entries.add((index, colour))
                known, other = self._colours.setdefault(index, (colour, file))
                if known != colour:
                    self.recoloured = self.recoloured or (file, other)
