"""Keeps indexes in the state directory. One that is stale, damaged or of another version is not found."""

import hashlib
import json
import logging
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from augfeed_augment.labels import LABEL_KINDS
from augfeed_server.datasets.codes import BY_NAME
from augfeed_server.datasets.decode.images import ImageRules
from augfeed_server.datasets.decode.planes import PlaneRules
from augfeed_server.datasets.decode.truth import TruthRules
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.entries import Database
from augfeed_server.datasets.labels.boxes import Boxes
from augfeed_server.datasets.labels.columns import FORMS
from augfeed_server.datasets.problems import Problem
from augfeed_server.storage.private import create_file, make_folder
from augfeed_server.storage.spans import ByteRanges
from augfeed_server.storage.store import Stamp, StorageError
from augfeed_server.storage.texts import Texts
from augfeed_server.system.text import printable

from .index import Index

logger = logging.getLogger(__name__)

# Raise it when the stored form changes, or when a reader would give other results for the same files.
FORMAT_VERSION = 10

_ARRAYS = (
    "sizes",
    "orientations",
    "checksums",
    "versions",
    "groups",
    "file_lengths",
    "file_checksums",
    "plain_jpegs",
    "crowds",
)
_COLUMNS = ("names", "source_ids", "files")
_TEXTS = (
    "task",
    "title",
    "classes",
    "source_class_ids",
    "training_classes",
    "roles",
    "kinds",
    "keypoint_names",
    "sparse",
    "books",
)


def index_path(state_dir: Path, question: object) -> Path:
    """`question` is everything but the files that decides what the index holds."""
    return state_dir / "index" / f"{hashlib.sha256(ascii(question).encode()).hexdigest()[:32]}.npz"


def load_index(path: Path, disk: Disk) -> Index | None:
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
            if stored["version"] != FORMAT_VERSION:
                return None
            texts = json.loads(stored["texts"].tobytes())
            if _digest_of(_stamps_now(_column(stored, "watched"), disk)) != texts["digest"]:
                return None
            return _restore(stored, texts)
    except (FileNotFoundError, NotADirectoryError, StorageError):  # the last is met again, and reported
        return None
    except CancelledError:
        raise
    except Exception as error:  # the archive's checksums find damage, which surfaces as many kinds
        logger.info("rebuilding the index %s: %s", printable(str(path)), printable(str(error)))
        return None


def _digest_of(stamps: Iterable[Stamp]) -> str:
    digest = hashlib.sha256()
    for stamp in stamps:
        digest.update(b"%d %d %d %d\n" % stamp)
    return digest.hexdigest()


def _stamps_now(watched: Texts, disk: Disk) -> Iterator[Stamp]:
    done, reads, look = 0, disk.reads, disk.tree.look
    for page in watched.pages():
        what = "files compared with the index"
        yield from reads.map(what, lambda file: reads.call(look, file), page, (done, len(watched)))
        done += len(page)


def _column(stored: Any, name: str) -> Texts:
    return Texts(stored[name], stored[f"{name}_offsets"])


def _restore(stored: Any, texts: dict[str, Any]) -> Index:
    database = texts["database"]
    columns: dict[str, Any] = {name: _column(stored, name) for name in _COLUMNS}
    forms = {name: FORMS[LABEL_KINDS[name].moves] for name in texts["labels"]}
    columns["labels"] = {
        name: form(*(stored[f"labels.{name}.{field}"] for field in form._fields))
        for name, form in forms.items()
    }
    columns["fields"] = {name: why or stored[f"field.{at}"] for at, (name, why) in enumerate(texts["fields"])}
    return Index(
        **{name: stored[name] for name in _ARRAYS},
        **columns,
        **{name: texts[name] for name in _TEXTS},
        boxes=Boxes(**{name: stored[f"box_{name}"] for name in Boxes.__dataclass_fields__}),
        rules=TruthRules(**texts["rules"]),
        image_rules=ImageRules(*texts["image_rules"]),
        plane_rules=PlaneRules(**texts["plane_rules"]),
        database=database and Database(database[0], tuple(database[1]), tuple(database[2])),
        problems=[*map(_problem_from, texts["problems"])],
        unreadable={at: _problem_from(stored) for at, stored in texts["unreadable"]},
        spans=ByteRanges(_column(stored, "holders"), stored["spans"]) if "spans" in stored else None,
    )


def _problem_as_json(problem: Problem) -> dict[str, Any]:
    return problem._asdict() | {"code": str(problem.code)}


def _problem_from(fields: dict[str, Any]) -> Problem:
    return Problem(**fields)._replace(code=BY_NAME[fields["code"]])


def save_index(path: Path, index: Index, disk: Disk) -> None:
    database = index.database
    texts = {name: getattr(index, name) for name in _TEXTS} | {
        "labels": list(index.labels),
        "fields": [(name, own if isinstance(own, str) else "") for name, own in index.fields.items()],
        "rules": asdict(index.rules),
        "image_rules": index.image_rules,
        "plane_rules": asdict(index.plane_rules),
        "database": database and (database.path, database.channels, database.encodings),
        "problems": [*map(_problem_as_json, index.problems)],
        "unreadable": [(at, _problem_as_json(problem)) for at, problem in index.unreadable.items()],
        "digest": _digest_of(disk.tree.stamps.values()),
    }
    arrays = {name: getattr(index, name) for name in _ARRAYS}
    columns = {name: getattr(index, name) for name in _COLUMNS} | {"watched": Texts.of(disk.tree.stamps)}
    if index.spans:
        columns["holders"], arrays["spans"] = index.spans
    for name, column in columns.items():
        arrays |= {name: column.data, f"{name}_offsets": column.offsets}
    arrays |= {f"box_{name}": array for name, array in vars(index.boxes).items()}
    for name, labels in index.labels.items():
        arrays |= {f"labels.{name}.{field}": array for field, array in labels._asdict().items()}
    arrays |= {f"field.{at}": own for at, own in enumerate(index.fields.values()) if not isinstance(own, str)}
    arrays |= {"version": FORMAT_VERSION, "texts": np.frombuffer(json.dumps(texts).encode(), np.uint8)}
    # Renamed into place, so that feeders that share the directory never see half a file.
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        make_folder(path.parent)
        with create_file(partial) as stream:
            np.savez(stream, **arrays)
        partial.replace(path)
    except OSError as error:
        place = printable(str(path.parent))
        logger.warning("cannot keep the index in %s (%s), so each start rebuilds it", place, error.strerror)
    finally:
        with suppress(OSError):
            partial.unlink()
