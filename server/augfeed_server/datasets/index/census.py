"""Holds a listing against the files that are there, so that no reader can leave one out in silence."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from pathlib import Path

from augfeed_augment.labels import PLANE_OF, TRUTH_OF
from augfeed_server.datasets.codes import Code, Unit
from augfeed_server.datasets.disk import IMAGE_SUFFIXES, plain_path, stem
from augfeed_server.datasets.entries import Annotated, Entry, Faulty, Listing, Pair
from augfeed_server.datasets.locate.finding import RARE_SUFFIXES, UNREAD_SUFFIXES
from augfeed_server.datasets.locate.no_photos import holds_no_photos, photo_stem
from augfeed_server.datasets.locate.split_lists import names_in_other_lists
from augfeed_server.datasets.locate.splits import split_folder, split_kind
from augfeed_server.datasets.problems import Fault, Problem, StrPath, counted, folded
from augfeed_server.datasets.reader import Reader, Request

PHOTO_SUFFIXES = (*IMAGE_SUFFIXES, *RARE_SUFFIXES, *UNREAD_SUFFIXES)
_CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
_TOP = re.compile(r"(jpeg)?(images?|imgs?|photos?|pictures?|labels?|annotations?)[-_\d]*", re.IGNORECASE)
_UNLABELLED = re.compile(r"unlabel|unannot|background|negative", re.IGNORECASE)
_TOP_LEVELS = 3
_DIGITS = re.compile(r"\d+")

Key = tuple[str | None, str]  # the kind of split whose folder a file lies in, and its stem


@dataclass
class _Files:
    """The images or the label files, and those of them that no entry has."""

    unit: Unit
    near_code: Code  # for one that lies among the served ones
    far_code: Code
    used: Counter[str]  # how many the entries have in each folder
    left: list[str] = field(default_factory=list)
    elsewhere: Counter[str] = field(default_factory=Counter)  # how many other splits have in each folder

    def set_aside(self, is_theirs: Callable[[str], bool]) -> None:
        self.elsewhere.update(map(_folder, filter(is_theirs, self.left)))
        self.left = [file for file in self.left if not is_theirs(file)]


def take_census(reader: Reader, listing: Listing, request: Request) -> None:
    """Every image and label file is some entry's, or another split's, or is reported as dropped."""
    if listing.database:
        return
    census = _Census(reader, listing, request)
    groups = [census.images(), census.label_files()]
    for keys in census.keys_of_other_splits():
        for group in groups:
            group.set_aside(partial(_has_key, keys))
        if not any(group.left for group in groups):
            break
    pictured = {_key_of(file)[1] for file in groups[0].left}
    for group in groups:
        census.report(group, pictured)


class _Census:
    def __init__(self, reader: Reader, listing: Listing, request: Request) -> None:
        self._reader, self._listing, self._request, self._disk = reader, listing, request, request.disk
        faulty = [entry for entry in listing.entries if isinstance(entry, Faulty)]
        self._faulty_stems = {folded(entry.name.rpartition("/")[2]) for entry in faulty}
        self._named = {plain_path(file) for entry in faulty for file in entry.files}
        self._named.update(map(plain_path, request.passed_over))
        self._planes = set(map(plain_path, listing.label_files))  # they have the suffixes of images
        self._root = request.root if request.path.suffix.lower() in _CONFIG_SUFFIXES else request.path

    def images(self) -> _Files:
        """A stereo or flow set has many images that no sample needs, so its truth is what is counted."""
        files = [entry.image for entry in self._listing.entries if isinstance(entry, Annotated)]
        images = _Files("image", Code.UNLISTED_IMAGE, Code.OTHER_IMAGE, Counter())
        if self._listing.task not in TRUTH_OF:
            self._find(images, files, self._root, lambda name: name.lower().endswith(PHOTO_SUFFIXES))
            stems = {stem(_name(plain_path(file))) for file in files} if images.left else set()
            images.left = [file for file in images.left if _is_photo(file, images.used, stems)]
        return images

    def label_files(self) -> _Files:
        labels = _Files("label file", Code.UNUSED_LABEL_FILE, Code.OTHER_LABEL_FILE, Counter())
        entries, count = self._listing.entries, self._reader.count_objects
        if self._listing.task in PLANE_OF:
            used = set(map(plain_path, label_files_of(entries)))
            labels.used.update(map(_folder, used))
            labels.left = sorted(self._planes - used - self._named)
            self._set_aside_by_folder(labels)
        elif self._listing.task in TRUTH_OF:
            files = [file for entry in entries for file in own_label_files(entry)]
            forms = {_form(_name(plain_path(file))) for file in files}
            self._find(labels, files, None, lambda name: _form(name) in forms)
        elif (count or any(map(own_label_files, entries[:100]))) and (files := [*label_files_of(entries)]):
            suffixes = tuple({plain_path(file).rpartition(".")[2].lower() for file in files})
            root = (self._request.labels or self._root) if count else None
            self._find(labels, files, root, lambda name: name.rpartition(".")[2].lower() in suffixes)
        return labels

    def _find(
        self, group: _Files, used: Sequence[StrPath], root: Path | None, is_one: Callable[[str], bool]
    ) -> None:
        """Looks in the folders of the used files, and in all under the root."""
        paths = set(map(plain_path, used))
        group.used.update(map(_folder, paths))
        folders = {folder: self._disk.folder(Path(folder)) for folder in sorted(group.used)}
        # The members of a pattern of shards are served under their shards' own paths.
        is_home = root and any(f"{folder}/".startswith(f"{plain_path(root)}/") for folder in folders)
        with suppress(Fault):  # a folder that no sample needs must not stop the dataset
            for listed in self._disk.walk(root) if root and is_home else ():
                folders.setdefault(plain_path(listed.path), listed)
        for folder, listed in folders.items():
            for name in listed.files:
                if (file := f"{folder}/{name}") not in paths and is_one(name) and not self._is_named(file):
                    group.left.append(file)
        self._set_aside_by_folder(group)

    def _set_aside_by_folder(self, group: _Files) -> None:
        own = self._own_kinds | set(map(_kind, group.used))
        group.set_aside(lambda file: _kind(_folder(file)) not in own)

    def _is_named(self, file: str) -> bool:
        is_faulty = self._faulty_stems and folded(stem(_name(file))) in self._faulty_stems
        return (
            file in self._named
            or file in self._planes
            or bool(is_faulty and _kind(_folder(file)) in self._own_kinds)
        )

    @cached_property
    def _own_kinds(self) -> set[str | None]:
        request = self._request
        return {None, _kind(plain_path(request.path)), *map(split_kind, request.splits[:1])}

    def keys_of_other_splits(self) -> Iterator[set[Key]]:
        """As the reader has named them, or else as it lists them when it is asked for each in turn."""
        request = self._request
        yield set(map(_key_of, request.set_aside))
        asked = [request.afresh(split=split, skimming=True) for split in request.splits[1:] if split]
        if not request.splits and request.split is None:  # a plug-in's reader may pick its split by itself
            asked = [request.afresh(training=not request.training, skimming=True)]
        for each in () if request.set_aside else asked:
            with suppress(Fault):
                entries = self._reader.read(each).entries
                yield {_key_of(file) for entry in entries for file in _all_files(entry)}
        # A test set may be published as a list of images without labels.
        if not request.splits[1:]:
            yield {(None, folded(name)) for name in names_in_other_lists(request)}

    def report(self, group: _Files, pictured: set[str]) -> None:
        """`pictured` are the stems of the images that are left, whose labels are another set's."""
        account, by_folder = self._request.account, defaultdict(list)
        account.other_splits[group.unit] += sum(
            n for f, n in group.elsewhere.items() if self._holds(group, f)
        )
        counts = self._count_objects(group)
        for file in counts:
            by_folder[_folder(file)].append(file)
        is_near = _nearness(group.used)
        near = [folder for folder in {*group.used, *by_folder, *group.elsewhere} if is_near(folder)]
        # A pair counts as one image, and its reader reports those that it leaves out.
        pairs = len(self._listing.entries) * (group.unit == "image" and self._listing.task in TRUTH_OF)
        account.wholes[group.near_code] = (
            account.amount(group.near_code)
            + pairs
            + sum(
                group.used[folder] + group.elsewhere[folder] + len(by_folder.get(folder, ()))
                for folder in near
            )
        )
        for folder, files in by_folder.items():
            if group.unit == "image":
                is_own = folder in group.used or not self._listing.selects
            else:
                is_own = folder in group.used or _key_of(files[0])[1] not in pictured
            is_loss = is_near(folder) and is_own and not self._is_selection()
            code = group.near_code if is_loss else group.far_code
            objects = sum(counts[file] for file in files)
            message = f"{_WHY[code]}: {counted(len(files), group.unit)} such as this"
            account.add(Problem(files[0], message, code, len(files)), with_it={"object": objects})

    def _holds(self, group: _Files, folder: str) -> bool:
        """Whether another split's folder has this group's files, and not others of their suffix."""
        if folder in group.used or self._listing.task in TRUTH_OF:
            return True
        if group.unit == "image":
            return _is_photo(f"{folder}/", group.used, set())
        count, names = self._reader.count_objects, self._disk.folder(Path(folder)).files
        heads = (self._disk.head(Path(folder, name), 1 << 16) for name in names[:: len(names) // 8 + 1])
        with suppress(Fault):
            return count is None or any(count(head.replace(b"\0", b"")) for head in heads)
        return False

    def _count_objects(self, group: _Files) -> dict[str, int]:
        """For each file that is left, but for those that turn out to hold no labels."""
        count = self._reader.count_objects
        if group.unit == "image" or count is None:
            return dict.fromkeys(group.left, 0)

        def objects_in(file: str) -> int:
            with suppress(Fault):
                return count(self._disk.read(Path(file)).replace(b"\0", b""))
            return 0

        counts = zip(group.left, self._disk.reads.map("label files", objects_in, group.left), strict=True)
        return {file: objects for file, objects in counts if objects}

    def _is_selection(self) -> bool:
        """Whether the user has named the very file that says which samples to serve."""
        request = self._request
        given = (path for path in (request.path, request.labels) if path and self._disk.is_file(path))
        is_listed = request.has_include or self._listing.selects == "files"
        return is_listed or any(path.suffix.lower() not in _CONFIG_SUFFIXES for path in given)


_WHY = {
    Code.UNLISTED_IMAGE: "images that the labels do not name left out",
    Code.OTHER_IMAGE: "images outside the labelled set left out",
    Code.UNUSED_LABEL_FILE: "label files without an image, or that no list names, left unused",
    Code.OTHER_LABEL_FILE: "label files outside the served set left unused",
}


def label_files_of(entries: Iterable[Entry]) -> set[StrPath]:
    """Samples may share one, as the clean and the final pass do their truth."""
    files = set[StrPath]()
    for entry in entries:
        if isinstance(entry, Pair):
            files.update(own_label_files(entry))
        elif isinstance(entry, Annotated) and entry.label_file != entry.image:
            files.add(entry.label_file)
    return files


def own_label_files(entry: Entry) -> list[StrPath]:
    """Those that are about this sample alone."""
    if isinstance(entry, Pair):
        return [file for file in (entry.truth, entry.right_truth) if file]
    if isinstance(entry, Faulty) or entry.label_file == entry.image:
        return []
    if entry.labels and not PLANE_OF.keys().isdisjoint(entry.labels):
        return [entry.label_file]
    image, file = (folded(_name(os.fspath(path))) for path in (entry.image, entry.label_file))
    return [entry.label_file] if stem(file) in (image, stem(image), image.partition(".")[0]) else []


def _all_files(entry: Entry) -> Iterable[StrPath]:
    if isinstance(entry, Faulty):
        return entry.files
    return entry.image, *own_label_files(entry)


def _is_photo(file: str, used: Counter[str], used_stems: set[str]) -> bool:
    """Masks, thumbnails and the like are named after a photo, or lie in a folder that is named for them."""
    folder = _folder(file)
    if folder in used:
        return photo_stem(_name(file)) not in used_stems
    return not any(map(holds_no_photos, folder.split("/")[-2:]))


def _nearness(used: Counter[str]) -> Callable[[str], bool]:
    """A folder is near if it holds served files, or lies in the same images/, labels/ or train/ as they."""
    tops = set(map(_top_of, used)) - {""}
    return lambda folder: (
        folder in used or (_top_of(folder) in tops and not _UNLABELLED.search(_name(folder)))
    )


def _top_of(folder: str) -> str:
    for _ in range(_TOP_LEVELS):
        if _TOP.fullmatch(_name(folder)) or split_folder([_name(folder)]):
            return folder
        folder = _folder(folder)
    return ""


def _key_of(file: StrPath) -> Key:
    path = plain_path(file)
    return _kind(_folder(path)), folded(stem(_name(path)))


def _has_key(keys: set[Key], file: str) -> bool:
    """An image in train/ goes with a label in train/, or with one that lies in no split's folder."""
    kind, own_stem = _key_of(file)
    return (kind, own_stem) in keys or (None, own_stem) in keys


@lru_cache(1024)
def _kind(folder: str) -> str | None:
    return split_kind(split_folder(folder.split("/")))


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _form(name: str) -> str:
    return _DIGITS.sub("0", name)
