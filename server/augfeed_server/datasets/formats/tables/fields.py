"""What the names of a table's columns, and of a JSON object's keys, stand for."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from augfeed_server.datasets.reader import CROWD

from .box_formats import USUAL_FORMATS

# The names of each role, the most telling first, in lower case and without punctuation.
_NAMES = {
    "image": "filename imagepath imgpath filepath imagefilename imagefile imagename imgname image img path "
    "file fname imageid imgid frame imageurl imagegcsuri patientid",
    "class": "classname labelname categoryname classnames labelnames class label category classes labels "
    "categories classlabel classlabels name names classid labelid categoryid "
    "classids labelids categoryids cls objectclass objectname displayname annotationtag tag species "
    "object type rectanglelabels",
    "split": "split subset set isvalid isval istest istrain",
    "image width": "imagewidth imgwidth imgw imagew",
    "image height": "imageheight imgheight imgh imageh",
    "percent width": "originalwidth",
    "percent height": "originalheight",
    "xmin": "xmin minx x1 x0 left xtl topx upperleftcornerx",
    "ymin": "ymin miny y1 y0 top ytl topy upperleftcornery",
    "xmax": "xmax maxx x2 right xbr bottomx lowerrightcornerx",
    "ymax": "ymax maxy y2 bottom ybr bottomy lowerrightcornery",
    "cx": "xcenter xcentre centerx centrex cx xc",
    "cy": "ycenter ycentre centery centrey cy yc",
    "x": "x",
    "y": "y",
    "w": "w",
    "h": "h",
    "width": "width",
    "height": "height",
    "box": "bbox bboxes box boxes boundingbox boundingboxes bndbox boxesstring",
    "area": "area areas",
    "difficult": "difficult isdifficult",
    "crowd": "iscrowd crowd isgroupof",
    "ignore": "ignore",
    "angle": "angle rotation",
    "score": "score scores confidence conf",
}
_RANKED = {role: names.split() for role, names in _NAMES.items()}
_PART_OF_A_BOX = re.compile(r"^(?:boundingbox|bndbox|bbox|box|roi)(?=[xywh]|left|top|right|bottom|c[xye])")
_OTHER_SHAPES = re.compile(r"segmentation|polygon|keypoint|landmark|mask|^rle|encodedpixels|box|^[xy][1-4]$")
_KNOWN = {name for names in _RANKED.values() for name in names}
_CLASS_IDS = {name for name in _RANKED["class"] if name.endswith(("id", "ids"))}
_NO_CLASS = re.compile(rf"ids?$|source|text|caption|note|comment|time|date|url|by$|{_OTHER_SHAPES.pattern}")
PERCENTAGES = "boxes read as percentages, as Label Studio writes them"
FLAGS = {"difficult": 1, "crowd": CROWD, "ignore": CROWD}  # what each makes of a box


@lru_cache(256)
def roles_of(names: tuple[str, ...]) -> dict[str, int]:
    """Each role's place among the names. Do not change the result, which is shared."""
    plain = [_plain(name) for name in names]
    if {"x0", "x1"} <= set(plain) and "x2" not in plain:
        plain = [{"x1": "x2", "y1": "y2"}.get(name, name) for name in plain]
    roles = {}
    for role, known in _RANKED.items():
        if name := next((name for name in known if name in plain), None):
            roles[role] = plain.index(name)
    if "image" not in roles and "name" in plain and roles["class"] != plain.index("name"):
        roles["image"] = plain.index("name")
    return roles


def _plain(name: str) -> str:
    name = re.sub(r"\(.*\)|\[.*\]|[\W_]+", "", name.lower())
    short = _PART_OF_A_BOX.sub("", name)
    return name if short == name else {"width": "w", "height": "h"}.get(short, short)


def box_roles(roles: Collection[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The roles that hold a box, and the formats that they allow; none if there is no box."""
    size = ("w", "h") if "w" in roles else ("width", "height")
    layouts = {
        ("xmin", "ymin", "xmax", "ymax"): ("xyxy",),
        ("xmin", "ymin", *size): ("xywh",),
        ("cx", "cy", *size): ("cxcywh",),
        ("x", "y", *size): ("xywh", "cxcywh"),
        ("x", "y", "xmax", "ymax"): ("xyxy",),
        ("box",): USUAL_FORMATS,
    }
    return next((item for item in layouts.items() if all(role in roles for role in item[0])), ((), ()))


def size_roles(roles: Collection[str]) -> tuple[str, ...]:
    """The roles of the image's height and width. Bare ones are its own, unless the box has them."""
    for pair in (("image height", "image width"), ("height", "width"), ("h", "w")):
        if all(role in roles and role not in box_roles(roles)[0] for role in pair):
            return pair
    return ()


def split_named(field: str, value: object) -> str:
    """From a split's name, or from a mark such as fastai's is_valid."""
    word, marked = str(value).strip(), _plain(field)
    if not marked.startswith("is"):
        return word if isinstance(value, str) else ""
    is_set = word.lower() in ("true", "1", "1.0", "yes")
    return marked[2:] if is_set else "val" if marked == "istrain" else "train"


def are_percentages(roles: Collection[str]) -> bool:
    """Label Studio writes the image's original size beside them."""
    return all(role in roles for role in ("percent width", "percent height", "x"))


def from_percentages(box: Sequence[float], size: tuple[int, int]) -> Iterator[float]:
    return (value * side / 100 for value, side in zip(box, size[::-1] * 2, strict=True))


def class_id_among(names: tuple[str, ...]) -> str | None:
    """The name that holds a class's number, such as category_id."""
    return next((name for name in names if _plain(name) in _CLASS_IDS), None)


def unknown_among(names: tuple[str, ...]) -> list[str]:
    """The names that have no role, and do not seem to be ids or shapes."""
    plain = ((name, _plain(name)) for name in names)
    return [name for name, own in plain if own not in _KNOWN and not _NO_CLASS.search(own)]


def unused_labels(names: tuple[str, ...]) -> list[str]:
    """The names that seem to hold other shapes, or a second class."""
    roles = roles_of(names)
    used = {roles.get(role) for role in ("image", "class", *box_roles(roles)[0])}
    others = ((name, _plain(name)) for at, name in enumerate(names) if at not in used)
    return [
        name
        for name, plain in others
        if (_OTHER_SHAPES.search(plain) or plain in _RANKED["class"]) and not plain.endswith(("id", "ids"))
    ]
