"""Settles which label each value or colour of a dataset's masks becomes, and what the classes are called.

All splits go by the masks of the training split.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from augfeed_augment.labels import SEMANTIC
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.decode.planes import COLOUR, PlaneRules, key_text
from augfeed_server.datasets.entries import Legend
from augfeed_server.datasets.problems import DatasetError, Fault, counted, folded, quoted, some
from augfeed_server.datasets.reader import Request

from .classes import ClassList
from .mask_survey import MaskSurvey

IGNORED = int(SEMANTIC.fill)
CITYSCAPES = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light"},
    **{20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car"},
    **{27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"},
}
_CITYSCAPES_IDS = 34
_WORDS = ("auto", "stored", "binary", "reduce-zero", "cityscapes")
_NO_CLASS = re.compile(r"_*(background|bg|unlabell?ed|void)_*")
_KEY = re.compile(r"#[0-9a-f]{6}|[0-9]{1,7}")
_FEWEST_BLANK = 3

Table = dict[int, int]  # the label of each stored value or colour


def settle_masks(
    legend: Legend, own: Sequence[str], trained: Sequence[str], request: Request
) -> tuple[ClassList, PlaneRules]:
    """`own` are this split's masks, and `trained` the training split's."""
    choice, listed = _choice(legend, request)
    palette = "colour" if any(key >= COLOUR for key in listed) else legend.palette
    survey = MaskSurvey(request.disk, palette, palette == "colour" or bool(legend.colours))
    survey.look_at_few(trained)
    if len(survey.keys) <= 1 or (choice == "auto" and survey.keys.keys() == {0, IGNORED}):
        survey.look_at(trained)
    if survey.fault and not survey.keys:
        raise survey.fault
    if choice != "stored" and _is_reindexed(survey, legend):
        survey = MaskSurvey(request.disk, "colour", True)
    elif choice in ("auto", "reduce-zero"):
        _refuse_unclear(survey, legend)
    names = list(legend.names or request.class_names)
    if choice == "auto" and IGNORED in survey.keys and survey.keys.keys() <= {0, IGNORED} and len(names) <= 2:
        message = "masks of 0 and 255 taken for two classes; mask_values=stored ignores the pixels of 255"
        request.note(survey.keys[IGNORED], message, Code.MASK_VALUES)
        table, names = {0: 0, IGNORED: 1}, _two(names)
    elif choice == "binary":
        table, names = {value: int(value >= 128) for value in range(256)}, _two(names)
    elif choice == "cityscapes":
        table = dict.fromkeys([*range(_CITYSCAPES_IDS), IGNORED], IGNORED)
        table, names = table | {key: at for at, key in enumerate(CITYSCAPES)}, list(CITYSCAPES.values())
    elif listed:
        table = {IGNORED: IGNORED} | {key: label for label, key in enumerate(listed)}
        names = names or [*map(key_text, listed)]
        if len(names) != len(listed):
            raise DatasetError(
                f"option mask_values has {len(listed)} values, but there are {len(names)} classes"
            )
    else:
        if not (legend.is_numbered and legend.names):
            survey.look_at([*trained, *own])
            if choice != "stored":
                _refuse_unclear(survey, legend)
            names = _names_of_values(names, survey, choice, request)
        elif choice == "reduce-zero" and not _NO_CLASS.fullmatch(folded(names[0])):
            survey.look_at([*trained, *own])
            if len(names) in survey.keys:  # as in a model's id2label, the names are those after the fall
                names = ["", *names]
        table = {value: value for value in (*range(len(names)), IGNORED)} | dict(legend.mapping)
        table |= {COLOUR + colour: value for colour, value in legend.colours.items()}
        if choice == "reduce-zero":
            table = {key: label - 1 if 0 < label < IGNORED else IGNORED for key, label in table.items()}
            names = names[1:]
    if (
        request.class_names
        and list(request.class_names) != names
        and (legend.names or choice == "cityscapes")
    ):
        table, names = _renumbered(table, names, request), list(request.class_names)
    if len(names) > IGNORED:
        raise Fault(
            request.path, f"{len(names):,} classes is over the limit of {IGNORED} for semantic labels"
        )
    survey.look_at_few(own)
    if choice in ("auto", "reduce-zero"):  # this split's masks may be saved in another way
        if _is_reindexed(survey, legend):
            survey = MaskSurvey(request.disk, "colour", True)
            survey.look_at_few(own)
        _refuse_unclear(survey, legend)
    if choice == "auto" and len(names) <= 2:
        _refuse_two_foregrounds(survey, [*trained, *own])
    skips = request.options.choice("unknown_classes") == "skip"
    _require_fit(table, names, survey, len(trained), request)
    stored, labels = zip(*sorted(table.items()), strict=True)
    rules = PlaneRules(stored, labels, palette=survey.palette)
    return ClassList(names), replace(rules, others=IGNORED) if skips else rules


def _choice(legend: Legend, request: Request) -> tuple[str, list[int]]:
    """The option's word, or else the values or colours that it lists."""
    given = request.options.given.get("mask_values", "auto")
    text = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    if text in _WORDS:
        return legend.values if text == "auto" else text, []
    items = re.split(r"[\s,]+", text.strip().lower())
    if not all(map(_KEY.fullmatch, items)) or len(set(items)) < len(items):
        rule = (
            f"use {', '.join(_WORDS)}, or each class's value or colour, such as 0,128,255 or #000000,#ff0000"
        )
        raise DatasetError(f"option mask_values is {quoted(given)}; {rule}")
    return "", [COLOUR + int(item[1:], 16) if item[0] == "#" else int(item) for item in items]


def _is_reindexed(survey: MaskSurvey, legend: Legend) -> bool:
    """Programs that save a picture of colours with a palette number them as they like."""
    entries, colours = survey.palette_entries, survey.palette_colours
    if not colours <= legend.colours.keys():
        return False
    # A short palette leaves 255 black, and colours cannot tell apart two indices that share one.
    differs = any(index not in (legend.colours[colour], IGNORED) for index, colour in entries)
    return bool(survey.recoloured) or (differs and len(entries) == len(colours))


def _refuse_two_foregrounds(survey: MaskSurvey, files: Sequence[str]) -> None:
    """Masks from two sources may have the same class as 1 and as 255, which would then be ignored."""
    if {1, IGNORED} <= survey.keys.keys() and not survey.has_255_beside_1:
        survey.look_at(files)
        if not survey.has_255_beside_1:
            cause = f"it has 255 where {survey.keys[1]} has 1, and no mask has both, so they may be one class"
            raise Fault(survey.keys[IGNORED], f"{cause}; save them alike, or mask_values=stored ignores 255")


def _refuse_unclear(survey: MaskSurvey, legend: Legend) -> None:
    halves = "for two classes, the option mask_values=binary parts them at 128"
    if survey.lossy:
        raise Fault(survey.lossy, f"a JPEG changes a mask's values, so save the masks as PNG; {halves}")
    if survey.soft:
        raise Fault(survey.soft, f"this mask has soft edges, whose values are no classes; {halves}")
    if survey.recoloured:
        file, other = survey.recoloured
        cause = f"its palette has other colours than that of {other}, so an index may not mean one class"
        colours = [COLOUR + colour for colour in survey.palette_colours]
        raise Fault(file, f"{cause}; {_listing_advice(colours)}, or mask_values=stored takes the indices")
    if not legend.colours and (colours := [key for key in survey.keys if key >= COLOUR]):
        greys = [COLOUR + 0x010101 * key for key in survey.keys if 0 <= key <= 255]
        cause = (
            f"this mask has colours, and no file says whose they are; {_listing_advice([*colours, *greys])}"
        )
        raise Fault(survey.keys[colours[0]], cause)


def _listing_advice(keys: Sequence[int]) -> str:
    shown = some(map(key_text, sorted(set(keys))), 40).replace(", ", ",")
    return f"list them in the order of the classes, as in --option 'mask_values={shown}'"


def _two(names: list[str]) -> list[str]:
    if len(names) > 2:
        raise DatasetError(f"option mask_values is binary, but there are {len(names)} classes: {some(names)}")
    return names if len(names) == 2 else ["background", *(names or ["foreground"])]


def _names_of_values(names: list[str], survey: MaskSurvey, choice: str, request: Request) -> list[str]:
    """From 0, where the classes are only listed or not named at all. Every mask has been looked at."""
    values = [key for key in survey.keys if 0 <= key < IGNORED]
    top = max(values, default=0)
    has_zero = bool(names and _NO_CLASS.fullmatch(folded(names[0])))
    if choice == "reduce-zero":
        return names if has_zero else ["", *(names or map(str, range(top)))]
    if names and top == len(names) and not has_zero and choice == "auto":
        message = (
            f"0 taken for a background before the {counted(len(names), 'class')}, as masks go up to {top}"
        )
        request.note(survey.keys[top], f"{message}; mask_values=reduce-zero ignores it", Code.MASK_VALUES)
        return ["background", *names]
    if names or not values:
        return names
    if choice == "auto" and top > 32 and 8 * len(values) < top:
        cause = f"the masks have only {counted(len(survey.keys), 'value')}, far apart, as if they were shades"
        advice = f"{_listing_advice([*survey.keys])}, or mask_values=stored takes them as they are"
        raise Fault(survey.keys[top], f"{cause}; {advice}")
    message = "classes named by their numbers, as neither a classes.txt nor --classes names them"
    request.note(request.root, message, Code.CLASS_NUMBERS)
    return [str(value) for value in range(top + 1)]


def _renumbered(table: Table, names: list[str], request: Request) -> Table:
    """The feed's `classes` give each of the dataset's its number, by name."""
    fixed = ClassList(request.class_names)
    labels = {at: label - 1 for at, name in enumerate(names) if (label := fixed.label_of(name))}
    lacking = [name for at, name in enumerate(names) if at not in labels and not name.startswith("unused ")]
    if lacking and request.options.choice("unknown_classes") != "skip":
        cause = f"classes lacks {some(lacking, 12)}; the option unknown_classes=skip ignores their pixels"
        raise Fault(request.path, cause)
    return {key: labels.get(label, IGNORED) for key, label in table.items()}


def _require_fit(table: Table, names: list[str], survey: MaskSurvey, masks: int, request: Request) -> None:
    unknown = sorted(survey.keys.keys() - table.keys())
    is_lenient = "skip" in map(request.options.choice, ("unknown_classes", "faulty_samples"))
    if unknown and not is_lenient:
        cause = (
            f"masks have {some(map(key_text, unknown))}, which none of the {counted(len(names), 'class')} has"
        )
        advice = "the option mask_values says what the values mean, and unknown_classes=skip ignores these"
        advice += "; if they are depth, say so with the option task=depth" * (IGNORED < unknown[-1] < COLOUR)
        raise Fault(survey.keys[unknown[0]], f"{cause}; {advice}")
    labels = {table.get(key, IGNORED) for key in survey.keys}
    if len(labels) == 1 and masks >= _FEWEST_BLANK:
        message = (
            f"every pixel has the label {labels.pop()}, so the classes may be in a channel that is not read"
        )
        request.refuse(
            next(iter(survey.keys.values())), f"{message}, or mask_values may be wrong", Code.MASK_VALUES
        )
