"""Trains Ultralytics' YOLO models on batches from a feeder.

    train(YOLO("yolo26n.pt"), data="coco.yaml", epochs=100)

Nothing here imports Ultralytics: the trainer's class comes from the model.
"""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from augfeed.errors import OptionError
from augfeed.security import TlsOption
from augfeed.ultralytics.connection import TOKEN_VARIABLE, Connection
from augfeed.ultralytics.recipes import TASKS, recipe

__all__ = ["recipe", "train"]

_OLDEST = (8, 4, 190)


def train(
    model: Any,
    *,
    address: str | Sequence[str] | None = None,
    feed: str | None = None,
    token: str | None = None,
    tls: TlsOption = None,
    feeder: Mapping[str, Any] | None = None,
    trainer: type | None = None,
    **arguments: Any,
) -> Any:
    """Calls `model.train(**arguments)` with a feeder in place of its training loader, and returns its result.

    An argument that cannot be honoured raises OptionError. Validation stays Ultralytics' own.

    Args:
        model: a `YOLO` for any task but classification.
        address: of a shared feeder. By default, one private feeder is started for this machine's ranks.
        feed, token, tls: with `address`, as for `augfeed.Loader`.
        feeder: the private feeder's options as for `augfeed.local()`, such as {"cache": "20GiB"}.
        trainer: your own subclass of the task's trainer.
    """
    base = _trainer_of(model, trainer)
    if address is None and (feed, token, tls) != (None, None, None):
        raise OptionError("feed, token and tls are for a shared feeder: give its address too")
    if address is not None and feeder is not None:
        raise OptionError("feeder has the options of a private feeder: give either that or address")

    from augfeed.ultralytics.trainer import with_feeder  # it imports torch, which `recipe` does not need

    fed = with_feeder(base, Connection(address, feed, tls, feeder), model.task)
    if token is not None:
        os.environ[TOKEN_VARIABLE] = token
    try:
        return model.train(trainer=fed, **arguments)
    finally:
        os.environ.pop(TOKEN_VARIABLE, None)


def _trainer_of(model: Any, own: type | None) -> type:
    if not (hasattr(model, "task_map") and "ultralytics" in sys.modules):
        raise OptionError(f"model is a {type(model).__name__}; give one such as YOLO('yolo26n.pt')")
    version = sys.modules["ultralytics"].__version__
    if tuple(map(int, re.findall(r"\d+", version)[:3])) < _OLDEST:
        raise OptionError(f"Ultralytics is {version}; upgrade it to {'.'.join(map(str, _OLDEST))} or later")
    if model.task not in TASKS:
        raise OptionError(f"task is {model.task!r}; augfeed trains only {', '.join(TASKS)}")
    base = own or model.task_map[model.task].get("trainer")
    if not isinstance(base, type):
        raise OptionError(f"model is a {type(model).__name__}, for which Ultralytics has no trainer")
    # RT-DETR, YOLO-World and YOLOE have other recipes or labels, and so have these methods of their own.
    for name in ("build_dataset", "get_dataloader"):
        owner = next((each for each in base.__mro__ if name in vars(each)), object)
        if (owner.__module__.partition(".")[0], owner.__name__) != ("ultralytics", "DetectionTrainer"):
            what = f"trainer is {base.__name__}" if own else f"model is a {type(model).__name__}"
            raise OptionError(f"{what}, which has a {name} of its own; augfeed replaces only YOLO's")
    return base
