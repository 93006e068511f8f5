"""A job's test phase, kept with the trained model, for photos that no feeder has."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from augfeed.adapters import coco
from augfeed.batch import Array, Batch
from augfeed.batches.finishing import Finish
from augfeed.errors import OptionError

VERSION = 1
_KEYS = {"version", "task", "classes", "background", "max_side", "image_bits", "recipe", "images"}

StrPath = str | os.PathLike[str]


class Preprocessor:
    """Get one from `loader.preprocessor()` or `load`. Calling it needs the whole package, but no feeder."""

    def __init__(self, fields: dict[str, Any], plugins: Sequence[StrPath] = ()) -> None:
        self.fields, self._plugins = fields, plugins
        self.classes: list[str] = fields["classes"]
        self.background: bool = fields["background"]
        self._renderer: Any = None

    @classmethod
    def load(cls, path: StrPath, *, plugins: StrPath | Sequence[StrPath] = ()) -> Self:
        """`plugins` are the files of any steps of your own that the test phase has."""
        try:
            fields = json.loads(Path(path).read_bytes())
            version = int(fields["version"])
        except (ValueError, TypeError, KeyError):
            raise OptionError(f"{path} is not a file that Preprocessor.save wrote") from None
        if version > VERSION:
            raise OptionError(
                f"{path} has version {version}, and this augfeed reads up to {VERSION}: upgrade it"
            )
        if missing := sorted(_KEYS - fields.keys()):
            raise OptionError(f"{path} is not a file that Preprocessor.save wrote: it has no {missing[0]}")
        if wrong := next((key for key, is_right in _checks(fields) if not is_right), None):
            raise OptionError(f"{path}: {wrong} has a value that Preprocessor.save never writes")
        return cls(fields, [plugins] if isinstance(plugins, str | os.PathLike) else plugins)

    def save(self, path: StrPath) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(json.dumps(self.fields, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")

    def __call__(self, photos: Sequence[Any]) -> Batch:
        """A batch without labels, with the bytes that the test phase would give these photos.

        Args:
            photos: each is a path, a file's bytes, a Pillow image, or uint8 RGB of (H, W, 3). For stereo
                and flow, each is a tuple of two of those.
        """
        if isinstance(photos, str | bytes) or not isinstance(photos, Sequence) or not photos:
            raise OptionError("give a list of one or more photos, as in prepare(['photo.jpg'])")
        if self._renderer is None:
            try:
                from augfeed_server.preprocessing import PhotoRenderer
            except ModuleNotFoundError as error:
                raise OptionError(
                    f"a Preprocessor needs the whole of augfeed, and not only its client ({error})"
                ) from None
            self._renderer = PhotoRenderer(self.fields, self._plugins)
        images = self.fields["images"]
        offset, factor = (_from_numbers(images[name]) for name in ("offset", "factor"))
        batch: Batch = self._renderer.batch(
            photos, Finish(np.dtype(images["dtype"]), images["channels"] == "rgb", offset, factor)
        )
        if multiple := images.get("pad_to_multiple"):
            below, right = (-side % multiple for side in batch["images"].shape[2:])
            batch["images"] = np.pad(batch["images"], ((0, 0), (0, 0), (0, below), (0, right)))
            batch.pop("pixel_mask", None)  # such padding counts as a part of the picture
        return batch

    @staticmethod
    def boxes_in_photo(boxes: Any, batch: Batch, row: int) -> Array:
        """From (M, 4) corners in the pixels of that row's image to those of its photo."""
        return coco.boxes_in_source(boxes, batch["to_source"][row])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.fields, self._plugins)


def image_fields(finish: Finish) -> dict[str, Any]:
    """Images are (pixel - offset) * factor in float32, and then `dtype`."""
    fields: dict[str, Any] = {"dtype": finish.dtype.name, "channels": "rgb" if finish.reverse else "bgr"}
    for name, values in {"offset": finish.offset, "factor": finish.factor}.items():
        is_per_channel = values is not None and values.shape[1:] == (1, 1)
        fields[name] = None if values is None else (values.ravel() if is_per_channel else values).tolist()
    return fields


def _checks(fields: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    """Keys that people edit, and whether each is sound. The recipe has checks of its own."""

    def is_whole(value: object, low: int, high: int) -> bool:
        return type(value) is int and low <= value <= high

    yield "max_side", fields["max_side"] is None or is_whole(fields["max_side"], 1, 1 << 27)
    yield "image_bits", is_whole(fields["image_bits"], 8, 16)
    yield "images", isinstance(images := fields["images"], dict)
    yield "images.channels", images.get("channels") in ("rgb", "bgr")
    yield "images.pad_to_multiple", is_whole(images.get("pad_to_multiple", 1), 1, 1024)
    for name in ("offset", "factor"):
        try:
            values = _from_numbers(images[name])
        except (KeyError, ValueError, TypeError, IndexError):
            values = np.empty(0)
        yield f"images.{name}", values is None or (values.ndim == 3 and len(values) in (1, 3))
    is_plain = images["offset"] is images["factor"] is None
    yield "images.dtype", images.get("dtype") in ("float32", "float16", *["uint8"] * is_plain)


def _from_numbers(numbers: list[Any] | None) -> Array | None:
    if numbers is None:
        return None
    values = np.array(numbers, np.float32)
    return values[:, None, None] if values.ndim == 1 else values
