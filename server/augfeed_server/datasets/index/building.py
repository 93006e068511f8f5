"""From a reader's listing to an index."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import FIELDS, PLANE_OF, RIGHT_DISPARITY, TRUTH_OF, LabelKind, kinds_named
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.decode.images import ImageRules
from augfeed_server.datasets.decode.planes import PlaneRules
from augfeed_server.datasets.decode.truth import TruthRules
from augfeed_server.datasets.entries import group_of
from augfeed_server.datasets.formats.packed_boxes import PackedBoxes
from augfeed_server.datasets.labels.boxes import BoxColumns, all_fractions
from augfeed_server.datasets.labels.collecting import LabelColumns
from augfeed_server.datasets.problems import Fault, Problem, folded, some
from augfeed_server.datasets.reader import CROWD, Annotated, Entry, Faulty, Listing, Pair, Request
from augfeed_server.storage.store import number_of
from augfeed_server.storage.texts import Texts
from augfeed_server.system.text import printable

from .booking import book_faulty, book_others, book_served, close_books
from .classes import ClassList
from .including import included
from .index import RIGHT_TRUTH, Index
from .merging import merge_repeats
from .planes import settle_planes
from .surveying import survey
from .vetting import Probes, Vetted, probe_entries, vet_annotated, vet_pair, vet_with_plane


def build_index(
    title: str, listing: Listing, training: Listing | None, request: Request, include: Path | None
) -> Index:
    """Faulty samples are left out, and listed among the problems. `training` is the training split's."""
    classes, training_classes = _choose_classes(listing, training, request)
    rules, plane_rules = _truth_rules(listing, request), PlaneRules()
    if listing.task in PLANE_OF:
        classes, plane_rules = settle_planes(listing, training, request)
    if listing.task == "detection" and not listing.fractions and all_fractions(listing.entries):
        listing.fractions = True
        file = next(entry.label_file for entry in listing.entries if isinstance(entry, Annotated))
        message = "boxes taken as fractions of the image, since none reaches past its first pixel"
        request.note(file, message, Code.BOX_FORMAT)
    wanted = included(listing.entries, include, request) if include else listing.entries
    book_others(listing.entries, wanted, request)
    wanted = wanted if listing.database else merge_repeats(wanted, request)
    # Each of a joined dataset's indexes has a role for a per-pixel kind, so that all are read alike.
    asked = [kind for kind in kinds_named(request.kinds) if kind.moves != "vectors"]
    kinds = [kind for kind in asked if kind.per == "pixel" or kind.name in (*listing.kinds, FIELDS.name)]
    kinds = [PLANE_OF[listing.task]] if listing.task in PLANE_OF else kinds
    planes = [kind.name for kind in kinds if kind.per == "pixel"]
    columns = _Columns(listing, kinds, request)
    for listed, probes in zip(_used_up(wanted), probe_entries(request.disk, wanted, planes), strict=True):
        entry = _unpacked(listed, request)
        try:
            sample = _vet(entry, probes, listing, classes, rules, kinds, request)
        except Fault as fault:
            book_faulty(entry, fault, request)
        else:
            assert not isinstance(entry, Faulty)
            assert not isinstance(listed, Faulty)
            book_served(entry, sample, request)
            columns.add(listed, sample)
    entries, (boxes, crowds) = columns.entries, columns.boxes.finish()
    close_books(listing, entries, boxes, crowds, classes, request)
    readable = [entry for at, entry in enumerate(entries) if at not in columns.unreadable]
    found = survey(readable, columns.deep, listing, rules, request)
    stamps = np.frombuffer(columns.stamps, np.uint32)
    labels = columns.labels.finish(entries, boxes, listing, request)
    roles, files = _roles(listing, planes), Texts.of(columns.files)
    return Index(
        task=listing.task,
        title=printable(f"{title} ({', '.join(found.details)})" if found.details else title),
        names=Texts.of(printable(entry.name) for entry in entries),
        source_ids=Texts.of(printable(entry.source_id or entry.name) for entry in entries),
        roles=roles,
        files=files,
        file_lengths=stamps[0::2].copy(),
        file_checksums=stamps[1::2].copy(),
        plain_jpegs=np.frombuffer(columns.plain_jpegs, np.bool_),
        sizes=columns.sizes(),
        orientations=np.frombuffer(columns.orientations, np.uint8),
        checksums=np.frombuffer(columns.checksums, np.uint32),
        versions=np.frombuffer(columns.versions, np.int64),
        groups=np.fromiter(map(_group_number, entries), np.int64, len(entries)),
        boxes=boxes,
        crowds=crowds,
        kinds=_kinds(listing, files, len(roles)),
        labels=labels,
        fields=columns.labels.fields(entries, boxes, request),
        keypoint_names=list(listing.keypoint_names),
        sparse=found.sparse,
        classes=classes.names,
        source_class_ids=classes.source_ids_in(listing.classes or classes),
        training_classes=training_classes,
        rules=rules,
        image_rules=ImageRules(found.image_bits, request.options.whole_number("max_side")),
        plane_rules=plane_rules,
        database=listing.database,
        problems=request.account.problems(),
        books=request.account.books(),
        unreadable=columns.unreadable,
    )


class _Columns:
    """Vetted samples, with no Python object for each but its entry: a dataset may have millions."""

    def __init__(self, listing: Listing, kinds: list[LabelKind], request: Request) -> None:
        self._database, self._request = listing.database, request
        self.entries: list[Annotated | Pair] = []
        self.files: list[str] = []  # mostly the entries' own strings
        self.unreadable: dict[int, Problem] = {}
        self.deep: list[str] = []  # the first images that have 16 bits
        self.boxes, self.labels = BoxColumns(), LabelColumns(kinds)
        self.stamps, self.checksums, self.versions = array("I"), array("I"), array("q")
        self.plain_jpegs, self.orientations, self._sizes = bytearray(), bytearray(), array("i")

    def add(self, entry: Annotated | Pair, sample: Vetted) -> None:
        if fault := sample.unreadable:
            self.unreadable[len(self.entries)] = Problem(fault.file, fault.cause, Code.UNREADABLE)
            self._request.account.add(self.unreadable[len(self.entries)])
        self.entries.append(entry)
        self.boxes.add(sample.rows, sample.frame, sample.numbering)
        self.labels.add(sample)
        self.files += sample.files
        self.stamps.extend(sample.stamps or (0, 0))
        self.checksums.append(sample.checksum)
        files = [self._database.path] if self._database else filter(None, sample.files)
        self.versions.append(hash(tuple(map(self._request.disk.version, files))))
        self.plain_jpegs.append(sample.plain_jpeg)
        self.orientations.append(sample.orientation)
        self._sizes.extend(sample.size or (0, 0))
        if sample.deep and not self._database:
            self.deep.append(sample.files[0])

    def sizes(self) -> NDArray[np.int32]:
        """A sample of unknown size is never decoded. It gets the commonest, so no crop is refused for it."""
        sizes = np.frombuffer(self._sizes, np.int32).reshape(-1, 2)
        if not (is_known := sizes[:, 0] > 0).all():
            commonest = Counter(map(tuple, sizes[is_known].tolist())).most_common(1)
            sizes[~is_known] = commonest[0][0] if commonest else (1, 1)
        return sizes


def _roles(listing: Listing, planes: list[str]) -> list[str]:
    if listing.task not in TRUTH_OF:
        return ["image", *planes]
    return ["image", "second", TRUTH_OF[listing.task].name, RIGHT_DISPARITY.name, "mask"]


def _kinds(listing: Listing, files: Texts, files_per_sample: int) -> list[str]:
    if listing.task not in TRUTH_OF:
        return [listing.task] if listing.task in PLANE_OF else list(listing.kinds)
    has_right = listing.task == "stereo" and files.lengths()[RIGHT_TRUTH::files_per_sample].all()
    return [TRUTH_OF[listing.task].name, *[RIGHT_DISPARITY.name] * bool(has_right)]


def _used_up(entries: Sequence[Entry]) -> Iterator[Entry]:
    """Packed boxes are a list for their entry's turn, and then gone: the index grows into their memory."""
    for entry in entries:
        if isinstance(entry, Annotated) and type(entry.boxes) is PackedBoxes:
            entry.boxes = list(entry.boxes)
            yield entry
            entry.boxes = ()
        else:
            yield entry


def _unpacked(entry: Entry, request: Request) -> Entry:
    """With its boxes as a list, which is made for one entry at a time."""
    if not isinstance(entry, Annotated):
        return entry
    if request.options.choice("crowds") == "none":
        return replace(entry, boxes=[(*box[:5], box[5] != CROWD and box[5]) for box in entry.boxes])
    return entry if isinstance(entry.boxes, list) else replace(entry, boxes=list(entry.boxes))


def _vet(
    entry: Entry,
    probes: Probes,
    listing: Listing,
    classes: ClassList,
    rules: TruthRules,
    kinds: list[LabelKind],
    request: Request,
) -> Vetted:
    if isinstance(probes, Fault):
        raise probes
    assert not isinstance(entry, Faulty)
    if isinstance(entry, Annotated) and listing.task in PLANE_OF:
        return vet_with_plane(entry, probes, listing, request)
    if isinstance(entry, Annotated):
        return vet_annotated(entry, probes, listing, classes, kinds, request)
    return vet_pair(entry, probes, rules, request)


def _group_number(entry: Annotated | Pair) -> int:
    group = group_of(entry)
    return number_of(group) if group else 0


def _choose_classes(listing: Listing, training: Listing | None, request: Request) -> tuple[ClassList, int]:
    """The classes, and how many of them the training split has.

    They are chosen before `include` is applied, so that two parts of one dataset number them alike.
    """
    if listing.task != "detection":
        return ClassList([]), 0
    if fixed := request.classes or request.label_map:
        return fixed, len(fixed.names)
    own = listing.own_classes()
    plain = {name: folded(name).rstrip(".") for name in own.names}
    spellings = Counter(plain.values())
    if not listing.classes and (alike := [name for name in own.names if spellings[plain[name]] > 1]):
        request.note(
            request.path,
            f"classes that differ only in case or form kept apart: {some(alike)}",
            Code.ODD_CLASSES,
        )
    trained = training.own_classes() if training else own
    classes = trained.followed_by(own)
    if len(classes.names) == len(trained.names) + len(own.names) and own.names and len(request.splits) < 2:
        return own, len(own.names)  # what lies beside it under the name of a training split is another set
    if added := classes.names[len(trained.names) :]:
        request.note(
            request.path,
            f"classes that the training split lacks numbered last: {some(added)}",
            Code.ODD_CLASSES,
        )
    return classes, len(trained.names)


def _truth_rules(listing: Listing, request: Request) -> TruthRules:
    return TruthRules(
        flow=listing.task == "flow",
        packed=listing.packed_disparity,
        scale=request.options.number("disparity_scale") or listing.disparity_scale,
        sign=request.options.choice("disparity_sign"),
        written_negated=listing.negated_disparity,
        limit=request.options.number("max_truth"),
        visible=listing.visible,
        flow_scale=request.options.number("flow_scale"),
    )
