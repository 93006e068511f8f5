"""The process that runs a plug-in's steps. It answers each sample of a call with a result or a failure."""

import contextlib
import inspect
import pickle
import random
import socket
import sys
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import LabelKind
from augfeed_augment.plugins import packing, picture
from augfeed_augment.plugins.own_modules import File, KeptModules
from augfeed_augment.plugins.picture import WrongResultError
from augfeed_augment.plugins.registry import OwnStep, PluginError, described, find_step, load_file, modules_of


class Call(NamedTuple):
    """What is the same for all samples of a step in a recipe."""

    name: str
    identity: str
    options: dict[str, float | str]
    max_size: tuple[int, int] | None
    rgb: bool
    flipped_keypoints: NDArray[np.int64] | None
    kinds: list[LabelKind]  # those that the job asked for
    allowed_labels: NDArray[np.int64] | None
    sources: int  # of the dataset


class Item(NamedTuple):
    key: int
    epoch: int
    content: Any  # a Packed for a pixel step; a size, boxes, labels and other kinds for a plan step


class Failure(NamedTuple):
    reason: str  # goes on from "the step"


def main() -> None:
    cv2.setNumThreads(0)  # the processes are the parallelism
    with (
        contextlib.suppress(EOFError, ConnectionError),
        socket.socket(fileno=int(sys.argv[1])).makefile("rwb") as stream,
    ):
        file, modules = pickle.load(stream)
        sys.meta_path.insert(0, KeptModules(modules))
        if file:
            modules_of[file] = modules
        while True:
            call, items = pickle.load(stream)
            step = _load(file, call)
            if isinstance(step, Failure):
                return _send(stream, step)
            _send(stream, None)
            for item in items:
                _send(stream, _answer(step, call, item))


def _send(stream: Any, message: object) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def _load(file: File | None, call: Call) -> OwnStep | Failure:
    try:
        if file:
            load_file(file)
        plugin = find_step(call.name)
    except PluginError as error:
        return Failure(f"cannot start, as {error}")
    except KeyError:
        plugin = None
    if plugin is None or plugin.identity != call.identity:
        return Failure("has changed since the feeder started: restart the feeder")
    return plugin.step


def _answer(step: OwnStep, call: Call, item: Item) -> object:
    try:
        return (_edit_pixels if step.edits_pixels else _edit_plan)(step, call, item)
    except WrongResultError as error:
        return Failure(str(error))
    except Exception as error:
        code = getattr(inspect.unwrap(step.function), "__code__", None)
        return Failure(f"raised {described(error, code.co_filename if code else '')}")


def _edit_pixels(step: OwnStep, call: Call, item: Item) -> packing.Packed:
    given = packing.unpack(item.content, call.kinds, call.rgb, call.flipped_keypoints, item.epoch)
    result = step(given, _seeded(item.key), **call.options)
    packed = packing.pack(result, item.content, call.kinds, call.rgb, call.max_size)
    labels, sources = packed.labels["labels"], packed.labels["box_source"]
    if call.allowed_labels is not None and len(stray := labels[~np.isin(labels, call.allowed_labels)]):
        raise WrongResultError(
            f"returned {stray[0]} in labels, which is none of the job's classes: use the dataset's numbers"
        )
    if len(stray := sources[(sources < 0) | (sources >= call.sources)]):
        raise WrongResultError(f"returned {stray[0]} in box_source: use 0 to {call.sources - 1}")
    return packed


def _edit_plan(step: OwnStep, call: Call, item: Item) -> picture.Edits:
    ((width, height), boxes, labels, others), most = item.content, call.max_size or (0, 0)
    given = picture.Picture((width, height), boxes, labels, item.epoch, others, call.flipped_keypoints)
    result = step(given, _seeded(item.key), **call.options)
    return picture.edits_of(result, given, (max(width, most[0]), max(height, most[1])))


def _seeded(key: int) -> np.random.Generator:
    """Seeds the global generators too, which libraries draw from unasked."""
    random.seed(key)
    np.random.seed(divmod(key, 2**32))
    cv2.setRNGSeed(key >> 33)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(key)
    return np.random.default_rng(key)
