"""What the page shows of feeds and their samples, as values for JSON."""

import base64
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

import cv2

from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.datasets.codes import BY_NAME
from augfeed_server.datasets.problems import counted
from augfeed_server.drawing.labels import class_colour
from augfeed_server.drawing.sheet import Tile
from augfeed_server.drawing.text import Image
from augfeed_server.feeds.opening import Configured
from augfeed_server.rpc.listening import Access
from augfeed_server.status.gallery import Pictures
from augfeed_server.storage.urls import shown
from augfeed_server.system.text import printable

_OUTCOMES = ("dropped", "guessed", "noted", "repaired")


def reachable_address(listen: str, host: str) -> str:
    """For a feeder that listens everywhere, by the name in the request's Host header."""
    own, _, port = listen.rpartition(":")
    if own not in ("0.0.0.0", "[::]"):
        return listen
    try:
        name = urlsplit(f"//{host}").hostname or "localhost"
    except ValueError:
        name = "localhost"
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def describe_feed(origin: Configured, address: str, access: Access) -> dict[str, Any]:
    """With only the last part of each path, since --insecure may open the page to more than the feeds."""
    feed, options = origin.feed, [repr(address), f"feed={origin.feed.name!r}"]
    options += ["token=token"] * bool(access.token_file)
    if access.tls_cert:
        options.append("tls=augfeed.Tls(ca, cert, key)" if access.tls_ca else "tls=ca")
    *_, height, width = feed.program.outputs[0].shape
    paths = [shown(str(source.path)) for source in origin.config.sources] or [
        origin.design.recipe.data_param.source
    ]
    titles = ", ".join(PurePath(path.partition("?")[0]).name for path in paths)
    facts = (
        f"{feed.dataset.task.capitalize()} data from {titles or 'its folder'}: {feed.dataset.summary}.",
        f"Recipe {PurePath(origin.config.recipe).name}, {origin.config.phase} phase:",
        f"{'up to ' * (feed.program.block_size == 1)}{width} \N{MULTIPLICATION SIGN} {height} pixels,",
        f"{counted(feed.description.samples, 'sample')} an epoch,",
        f"in batches of {feed.description.batch_size}.",
    )
    return {
        "name": feed.name,
        "title": printable(feed.name),
        "facts": printable(" ".join(facts)),
        "loader": f"import augfeed\nloader = augfeed.Loader({', '.join(options)})",
        "problems": _problems(feed.description.problems),
    }


def _problems(problems: Sequence[pb.Problem]) -> list[dict[str, Any]]:
    """The gravest first. Their messages name files and classes, so only fixed words are shown."""
    return [
        {
            "code": each.code,
            "outcome": each.outcome,
            "count": each.count,
            "counted": counted(each.count, BY_NAME[each.code].unit),
            "meaning": BY_NAME[each.code].meaning,
        }
        for each in sorted(problems, key=lambda each: (_OUTCOMES.index(each.outcome), -each.count))
    ]


def describe_pictures(pictures: Pictures) -> dict[str, Any]:
    samples = [
        {"name": printable(name), "source": [*map(_tile, source)], "served": [*map(_tile, served)]}
        for name, source, served, *_ in pictures.samples
    ]
    return {"caption": printable(pictures.caption), "samples": samples}


def _tile(tile: Tile) -> dict[str, Any]:
    return {
        "url": _url(tile.image),
        "caption": tile.caption,
        "scale": None if tile.scale is None else _url(tile.scale),
        "tags": [
            {"name": printable(name), "colour": "#" + bytes(class_colour(label)[::-1]).hex(), "x": x, "y": y}
            for name, label, x, y in tile.tags
        ],
    }


def _url(image: Image) -> str:
    jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()
