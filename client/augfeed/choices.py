"""A job's own choices: as they travel, and as a state records them."""

import hashlib
import json
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from augfeed import options
from augfeed.classes import Classes, names_by_label
from augfeed.errors import OptionError
from augfeed_protos.v1 import feeder_pb2 as pb

_MOST_BYTES = 8_000_000  # a feeder takes requests of 8 MiB


def choose(
    *,
    recipe: str | Mapping[str, Any] | None,
    override: Mapping[str, Any] | None,
    phase: str | None,
    subset: str | Iterable[str] | None,
    masks: bool,
    keypoints: bool,
    oriented_boxes: bool,
    labels: Iterable[str] | None,
    fields: Iterable[str],
    epochs: int | None,
    classes: Classes | None,
    background: bool | None,
    balance: float | None,
) -> pb.Choices:
    """Only the form is checked here. The feeder knows the fields and their values."""
    if phase not in (None, "train", "test"):
        raise OptionError(f"phase is {phase!r}; use 'train' or 'test'")
    if not (balance is None or (isinstance(balance, numbers.Real) and 0 <= balance <= 1)):
        raise OptionError(f"balance is {balance!r}; give a share of images, such as 0.001")
    kinds = _kinds(labels) | ({"oriented_boxes"} if oriented_boxes else set())
    names, has_background = names_by_label(classes, background)
    # These two have fields of their own, which released clients send and stored states record.
    choices = pb.Choices(
        phase=phase or "",
        masks=bool(masks) or "masks" in kinds,
        keypoints=bool(keypoints) or "keypoints" in kinds,
        labels=sorted(kinds - {"masks", "keypoints"}),
        fields=sorted(set(fields)),
        epochs=0 if epochs is None else options.whole("epochs", epochs, 1),
        classes=names,
        without_background=not has_background,
        balance=None if balance is None else float(balance),
    )
    if _is_text(recipe) and not str(recipe).startswith("{"):
        choices.recipe = str(recipe)
    elif recipe is not None:
        choices.recipe = _as_json(
            "recipe", recipe, "a preset's name, or a dict in the form of a recipe's YAML"
        )
    if override is not None and not (isinstance(override, Mapping) and not override):
        choices.override = _as_json("override", override, "a dict such as {'size': 512}")
    if _is_text(subset):
        choices.subset = str(subset)
    elif subset is not None:
        choices.sample_names.extend(_names(subset))
    if choices.ByteSize() > _MOST_BYTES:
        raise OptionError(
            f"subset, recipe and override take {choices.ByteSize():,} bytes, and the limit is "
            f"{_MOST_BYTES:,}: choose by percentages, or give the feeder a feed with `include`"
        )
    return choices


def validating(own: pb.Choices, training: pb.Choices, feed: str) -> pb.Choices:
    """A job's own choices, as those that validate a training job on that feed."""
    choices = pb.Choices()
    choices.CopyFrom(own)
    choices.validates.CopyFrom(
        pb.TrainingJob(feed=feed, subset=training.subset, sample_names=training.sample_names)
    )
    # Training's override names the fields of training's recipe.
    choices.recipe, inherited = (own.recipe, "") if own.recipe else (training.recipe, training.override)
    overrides = {"train": inherited, "test": own.override}
    if fields := {phase: json.loads(text) for phase, text in overrides.items() if text}:
        choices.override = json.dumps(fields)
    return choices


def recorded(choices: pb.Choices) -> dict[str, Any]:
    """Those that were made, as the Loader's options. A list is cut to a digest."""
    made = {
        "recipe": json.loads(choices.recipe) if choices.recipe.startswith("{") else choices.recipe,
        "override": json.loads(choices.override or "{}"),
        "phase": choices.phase,
        "subset": _subset(choices),
        "masks": choices.masks,
        "keypoints": choices.keypoints,
        "labels": list(choices.labels),
        "fields": list(choices.fields),
        "validation": choices.HasField("validates") and (_subset(choices.validates) or True),
        "epochs": choices.epochs,
        "classes": _summary(list(choices.classes)),
    }
    made = {option: value for option, value in made.items() if value}
    if choices.without_background:
        made["background"] = False
    if choices.HasField("balance"):
        made["balance"] = choices.balance
    return made


def _subset(job: pb.Choices | pb.TrainingJob) -> str:
    return job.subset or _summary(sorted(job.sample_names))


def _summary(names: list[str]) -> str:
    digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()
    return f"{len(names)} names ({digest[:12]})" if names else ""


def _kinds(labels: object) -> set[str]:
    if labels is None:
        return set()
    if (
        isinstance(labels, Iterable)
        and not isinstance(labels, str)
        and all(map(_is_text, names := list(labels)))
    ):
        return set(names)
    raise OptionError(f"labels is {labels!r}; give a list of kinds of label, such as ['masks']")


def _is_text(value: object) -> bool:
    """Protobuf takes no lone surrogate, and an empty field would be no choice at all."""
    return isinstance(value, str) and value != "" and value.encode(errors="replace").decode() == value


def _as_json(option: str, fields: object, wanted: str) -> str:
    if not (isinstance(fields, Mapping) and fields):
        raise OptionError(f"{option} is {fields!r}; give {wanted}")
    try:
        return json.dumps(fields, allow_nan=False, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise OptionError(f"{option} may hold only dicts, lists, finite numbers and text: {error}") from None


def _plain(value: Any) -> object:
    """Takes NumPy's numbers, and the containers of configuration libraries."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes | set | frozenset):
        return list(value)
    raise TypeError(f"it has {value!r}")


def _names(subset: object) -> list[str]:
    names = list(subset) if isinstance(subset, Iterable) else []
    if not (names and all(map(_is_text, names))):
        found = f"has {next(name for name in names if not _is_text(name))!r}" if names else f"is {subset!r}"
        raise OptionError(f"subset {found}; give a range such as ':10%', or a list of sample names")
    return names
