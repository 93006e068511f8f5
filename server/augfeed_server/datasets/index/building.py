"""From a reader's listing to an index."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from augfeed_server.datasets.decode.images import ImageRules
from augfeed_server.datasets.decode.truth import TruthRules
from augfeed_server.datasets.labels.boxes import all_fractions, find_crowds, flatten_boxes
from augfeed_server.datasets.labels.collecting import collect_keypoints, collect_masks
from augfeed_server.datasets.problems import Fault, Problem, folded, some
from augfeed_server.datasets.reader import Annotated, Entry, Faulty, Listing, Request
from augfeed_server.storage.texts import Texts
from augfeed_server.system.text import printable

from .classes import ClassList
from .including import included
from .index import Index
from .surveying import guess_image_bits, guess_sparse
from .vetting import Probes, Vetted, probe_entries, vet_annotated, vet_pair


def build_index(
    title: str, listing: Listing, training: Listing | None, request: Request, include: Path | None
) -> Index:
    """Faulty samples are left out, and listed among the problems. `training` is the training split's."""
    classes, training_classes = _choose_classes(listing, training, request)
    rules = _truth_rules(listing, request)
    if listing.task == "detection" and not listing.fractions and all_fractions(listing.entries):
        listing.fractions = True
        file = next(entry.label_file for entry in listing.entries if isinstance(entry, Annotated))
        request.note(file, "boxes taken as fractions of the image, since none reaches past its first pixel")
    entries: list[Entry] = []
    samples: list[Vetted] = []
    unreadable = {}
    wanted = included(listing.entries, include, request) if include else listing.entries
    for entry, probes in zip(wanted, probe_entries(request.disk, wanted), strict=True):
        try:
            sample = _vet(entry, probes, listing, classes, rules, request)
        except Fault as fault:
            _leave_out(fault, request)
            continue
        if sample.unreadable:
            unreadable[len(samples)] = len(request.problems)
            request.problems.append(Problem(sample.unreadable.file, sample.unreadable.cause, "unreadable"))
        entries.append(entry)
        samples.append(sample)
    numbering = [numbers for sample in samples for numbers in sample.numbering]
    stamps = np.array([number for sample in samples for number in sample.stamps or (0, 0)], np.uint32)
    boxes = flatten_boxes([s.rows for s in samples], [s.frame for s in samples], numbering)
    sparse, details = guess_sparse(samples, listing, rules, request)
    wanted_extras = set(request.extras) & set(listing.extras)
    return Index(
        task=listing.task,
        title=printable(f"{title} ({', '.join(details)})" if details else title),
        names=Texts.of(printable(entry.name) for entry in entries),
        source_ids=Texts.of(printable(entry.source_id or entry.name) for entry in entries),
        files=Texts.of(file for sample in samples for file in sample.files),
        file_lengths=stamps[0::2].copy(),
        file_checksums=stamps[1::2].copy(),
        plain_jpegs=np.array([sample.plain_jpeg for sample in samples], bool),
        sizes=np.array(_sizes(samples), np.int32).reshape(-1, 2),
        orientations=np.array([sample.orientation for sample in samples], np.uint8),
        checksums=np.array([sample.checksum for sample in samples], np.uint32),
        boxes=boxes,
        crowds=find_crowds([sample.rows for sample in samples]),
        extras=list(listing.extras),
        masks=collect_masks(entries, samples, boxes, request) if "masks" in wanted_extras else None,
        keypoints=collect_keypoints(samples, boxes, listing, request)
        if "keypoints" in wanted_extras
        else None,
        keypoint_names=list(listing.keypoint_names),
        sparse=sparse,
        classes=classes.names,
        source_class_ids=classes.source_ids_in(listing.classes or classes),
        training_classes=training_classes,
        rules=rules,
        image_rules=ImageRules(
            guess_image_bits(samples, listing, request), request.options.whole_number("max_side")
        ),
        database=listing.database,
        problems=request.problems,
        unreadable=unreadable,
    )


def _vet(
    entry: Entry, probes: Probes, listing: Listing, classes: ClassList, rules: TruthRules, request: Request
) -> Vetted:
    if isinstance(probes, Fault):
        raise probes
    assert not isinstance(entry, Faulty)
    if isinstance(entry, Annotated):
        return vet_annotated(entry, probes[0], listing, classes, request)
    return vet_pair(entry, probes, rules, request)


def _leave_out(fault: Fault, request: Request) -> None:
    if request.options.choice("faulty_samples") == "skip":
        request.note(fault.file, f"faulty sample left out: {fault.cause}")
    else:
        request.problems.append(Problem(fault.file, fault.cause, "error"))


def _sizes(samples: Sequence[Vetted]) -> list[tuple[int, int]]:
    """A sample of unknown size is never decoded. It gets the commonest, so that no crop is refused for it."""
    commonest = Counter(sample.size for sample in samples if sample.size).most_common(1)
    stand_in = commonest[0][0] if commonest else (1, 1)
    return [sample.size or stand_in for sample in samples]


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
        request.note(request.path, f"classes that differ only in case or form kept apart: {some(alike)}")
    trained = training.own_classes() if training else own
    classes = trained.followed_by(own)
    if len(classes.names) == len(trained.names) + len(own.names) and own.names and len(request.splits) < 2:
        return own, len(own.names)  # what lies beside it under the name of a training split is another set
    if added := classes.names[len(trained.names) :]:
        request.note(request.path, f"classes that the training split lacks numbered last: {some(added)}")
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
