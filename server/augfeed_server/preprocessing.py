"""Runs a test phase on photos that are in no dataset, with the code that a feeder runs."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from augfeed.batch import Batch
from augfeed.batches.buffers import HostBuffers
from augfeed.batches.finishing import Finish
from augfeed.batches.partial_batch import Form, PartialBatch
from augfeed.batches.tensors import Tensors
from augfeed.errors import OptionError
from augfeed_augment.cpu.jit import Array
from augfeed_augment.draws import sample_keys
from augfeed_augment.family import VIEWS, own_sources
from augfeed_augment.plugins.registry import PluginError, load_path
from augfeed_augment.program import Annotations, PixelTable, Positions, Program, UnfitError
from augfeed_augment.programs import build_program
from augfeed_augment.recipes import RecipeError
from augfeed_augment.recipes.loading import load_preset, phase_of
from augfeed_augment.recipes.yaml_format import from_fields
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.datasets.decode.headers import FormatError, check_size, probe_stream
from augfeed_server.datasets.decode.images import Wanted, decode_image
from augfeed_server.datasets.decode.shrinking import grown, shrink_image, shrunk_sizes
from augfeed_server.datasets.labels.boxes import Boxes
from augfeed_server.feeds.blocks import Layout
from augfeed_server.feeds.description import describe_tensors

_NO_ROWS = np.zeros(0, np.int32)
_NO_BOXES = Boxes(
    np.zeros(2, np.int64), np.zeros((0, 4), np.float32), _NO_ROWS, np.zeros(0, bool), _NO_ROWS, _NO_ROWS
)
_LABELS = ("to_source", "out_sizes", "windows")


class PhotoRenderer:
    """Raises OptionError."""

    def __init__(self, fields: Mapping[str, Any], plugins: Sequence[str | os.PathLike[str]]) -> None:
        try:
            for path in plugins:
                load_path(Path(path))
            self._recipe = phase_of(from_fields(fields["recipe"], load_preset), "test")
        except (PluginError, RecipeError) as error:
            raise OptionError(f"the preprocessor's recipe cannot run here: {error}") from None
        self._max_side, self._bits = fields["max_side"], fields["image_bits"]
        # A photo has no labels, so all tasks with one view are alike.
        self._task = fields["task"] if fields["task"] in VIEWS else "detection"

    def batch(self, samples: Sequence[Any], finish: Finish) -> Batch:
        """Each sample is a piece, which the client's own code finishes and pads."""
        partial = None
        for row, sample in enumerate(samples):
            try:
                program, planes, labels = self._render(sample)
            except (FormatError, UnfitError) as error:
                name = os.fspath(sample) if isinstance(sample, str | os.PathLike) else f"sample {row}"
                raise OptionError(f"{name}: {error}") from None
            if partial is None:
                task = pb.Task.Value(f"TASK_{self._task.upper()}")
                feed = pb.Feed(task=task, tensors=describe_tensors(program, is_joined=False))
                partial = PartialBatch(
                    Form(Tensors(feed), finish, None), HostBuffers(), expects_padding=False
                )
            if not program.batchable and len(samples) > 1:
                raise OptionError("this recipe's images differ in size, so give it one photo at a time")
            piece = pb.Piece(first_row=row, rows=1, batch_rows=len(samples))
            piece.labels.extend(wire.to_tensor(name, array) for name, array in labels.items())
            for name, plane in planes.items():
                piece.planes.add(name=name, type=wire.DATA_TYPES[plane.dtype], shape=plane.shape)
            for target, plane in zip(partial.targets(piece), planes.values(), strict=True):
                target.finish.apply(plane, target.rows)
            partial.pieces.append(piece)
            partial.rows += 1
        assert partial
        batch = partial.join(HostBuffers())
        for name in Tensors(feed).per_box & batch.keys():
            del batch[name]
        return batch

    def _render(self, sample: Any) -> tuple[Program, dict[str, Array], dict[str, Array]]:
        size, images = self._views(sample)
        decoded = np.array([images[0].shape[:2]], np.int32)
        annotations = Annotations(self._task, ["the photo"], decoded, _NO_BOXES)
        program = build_program(self._recipe, annotations, training=False)
        count = program.block_size if program.pools_block else 1
        zeros = np.zeros(count, np.int64)
        at = Positions(sample_keys(0, zeros, zeros), zeros, zeros)
        plan = program.plan(at, own_sources(zeros), annotations)
        addresses = [[*(image.ctypes.data for image in images), *[0] * len(program.needs)]] * count
        layout = Layout(program.outputs, count, program.most_pixels)
        buffer = np.empty(layout.nbytes, np.uint8)
        out = layout.addresses(zeros + buffer.ctypes.data, np.arange(count), plan.sizes)
        pixels = PixelTable(np.array(addresses, np.int64), decoded.repeat(count, axis=0))
        program.render(plan, pixels, PixelTable(out, plan.sizes), None)
        if plan.failures:
            raise UnfitError(plan.failures[0])
        views = layout.views(buffer, tuple(plan.sizes[0].tolist()))
        planes = {spec.name: views[spec.name][:1] for spec in layout.planes if spec.role == "image"}
        labels = {spec.name: plan.labels[spec.name] for spec in program.outputs if spec.per_box}
        labels |= {name: plan.labels[name][:1] for name in _LABELS if name in plan.labels}
        if (size != decoded).any():
            labels["to_source"] = grown(labels["to_source"], size, decoded)
        return program, planes, labels | {"sizes": size}

    def _views(self, sample: Any) -> tuple[Array, list[Array]]:
        """The sample's own size, (1, 2), and its images as a feeder would hold them."""
        is_pair = self._task in VIEWS
        if is_pair and not (isinstance(sample, tuple | list) and len(sample) == 2):
            raise FormatError(f"a {self._task} sample is a tuple of two photos")
        sizes, images = zip(*map(self._decode, sample if is_pair else [sample]), strict=True)
        if len(set(sizes)) > 1:
            raise FormatError("its two photos differ in size")
        return np.array(sizes[:1], np.int32), list(images)

    def _decode(self, photo: Any) -> tuple[tuple[int, int], Array]:
        if isinstance(photo, str | os.PathLike | bytes):
            data = photo if isinstance(photo, bytes) else Path(photo).read_bytes()
            header = probe_stream(io.BytesIO(data), len(data)).header
            turn = 1 if self._task in VIEWS else header.orientation  # as for a dataset's pairs
            size = header.size[::-1] if turn >= 5 else header.size
            wanted = Wanted(size, self._shrunk(size), turn, self._bits, lambda _: None)
            return size, np.ascontiguousarray(decode_image(data, wanted))
        if isinstance(photo, Image.Image):
            if photo.mode.startswith(("I", "F")):  # Pillow would clip their levels at 255
                raise FormatError(f"a Pillow image of mode {photo.mode} has over 8 bits: give its file")
            photo = ImageOps.exif_transpose(photo).convert("RGB")
        pixels = np.asarray(photo)
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
            raise FormatError(
                f"give a path, or uint8 RGB of (H, W, 3), and not {pixels.dtype} of {pixels.shape}"
            )
        check_size(*(size := (pixels.shape[0], pixels.shape[1])))
        bgr = np.ascontiguousarray(pixels[..., ::-1] if pixels.ndim == 3 else np.dstack([pixels] * 3))
        return size, shrink_image(bgr, size, 1, self._shrunk(size))

    def _shrunk(self, size: tuple[int, int]) -> tuple[int, int]:
        height, width = shrunk_sizes(np.array([size], np.int32), self._max_side)[0].tolist()
        return height, width
