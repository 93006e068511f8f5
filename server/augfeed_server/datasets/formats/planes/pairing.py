"""Finds each picture's label file, by the words in the names of files and folders."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, Folder, stem
from augfeed_server.datasets.locate.no_photos import holds_no_photos
from augfeed_server.datasets.locate.splits import split_folder, split_kind
from augfeed_server.datasets.problems import folded

from .listing import LOSSY_SUFFIXES, SUFFIXES

_IMAGE_WORDS = "images?|imgs?|photos?|pictures?|frames?|rgb|colou?r|inputs?|sat"
_EMPTY_WORDS = "dir|data|maps?|jpe?g|png|raw|class"
_WORD = re.compile(
    r"(?i:ground[-_ ]?truths?|annot(?![a-z]))|[A-Z]+(?![a-z])|[A-Z]?[a-z]+?(?=annot|[^a-z]|$)|[^\W_]"
)


class Words:
    """Those that mark a folder or a file as one of labels."""

    def __init__(self, words: str) -> None:
        self.of_labels = re.compile(words)
        self.of_roles = re.compile(f"{words}|{_IMAGE_WORDS}|{_EMPTY_WORDS}")
        self.in_name = re.compile(f"^(?:{words})[-_. ]|[-_. ](?:{words})$")
        either = f"{words}|{_IMAGE_WORDS}"
        self.role_in_name = re.compile(
            rf"^(?:{either})[-_. ]?(?=\d)|^(?:{either})[-_. ]|[-_. ](?:{either}|l)$"
        )


class _File(NamedTuple):
    path: Path
    folders: tuple[str, ...]  # without the words that tell pictures from labels
    split: str | None
    stem: str
    unmarked_stem: str  # without the word that marks labels
    bare_stem: str  # nor that which marks pictures


# The first three keep scenes apart. The others are for trees of different shapes, and need unique names.
_KEYS: tuple[Callable[[_File], Hashable], ...] = (
    lambda file: (file.folders, file.stem),
    lambda file: (file.folders, file.unmarked_stem),
    lambda file: (file.folders, file.bare_stem),
    lambda file: (file.split, file.bare_stem),
    lambda file: file.bare_stem,
)


class Pairing(NamedTuple):
    labels_of: dict[Path, list[Path]]  # for every picture, the label files that fit it
    label_files: list[Path]


def pair_files(
    folders: Sequence[Folder], root: Path, words: Words, elsewhere: Sequence[Folder] = ()
) -> Pairing:
    """`elsewhere` is a tree of labels that the user has named, from its top. No others are then taken."""
    given = {folder.path for folder in elsewhere}
    sorted_names = [(each.path, *_sort(each, root, words)) for each in folders if each.path not in given]
    if elsewhere:
        own = ((each.path, each.with_suffix(*SUFFIXES)) for each in elsewhere)
        labels = _files(own, elsewhere[0].path, words)
    else:
        labels = _files(((path, names) for path, _, names in sorted_names), root, words)
    if not labels:
        return Pairing({}, [])
    images = _files(((path, names) for path, names, _ in sorted_names), root, words)
    found = max((_matched(images, labels, key) for key in _KEYS[:3]), key=len)
    are_both_split = all(any(file.split for file in files) for files in (images, labels))
    key = _KEYS[3 if are_both_split else 4]
    if not found and len(set(map(key, images))) == len(images):
        found = _matched(images, labels, key)
    return Pairing(
        {image.path: found.get(image.path, []) for image in images}, [each.path for each in labels]
    )


def _sort(folder: Folder, root: Path, words: Words) -> tuple[list[str], list[str]]:
    """The names of its pictures and of its label files. The nearest folder that has a role decides."""
    for name in reversed(folder.path.parts[len(root.parts) :]):
        own = _words_in(name)
        if any(map(words.of_labels.fullmatch, own)):
            return [], folder.with_suffix(*SUFFIXES)
        if holds_no_photos(name):
            return [], []
        if any(re.fullmatch(_IMAGE_WORDS, word) for word in own):
            break
    exact = (name for name in folder.with_suffix(*SUFFIXES) if not name.lower().endswith(LOSSY_SUFFIXES))
    marked = {name for name in exact if words.in_name.search(stem(name).lower())}
    images = [name for name in folder.with_suffix(*IMAGE_SUFFIXES) if name not in marked]
    # A picture may be called face_mask.png, so such names count only beside the pictures that they are of.
    bare = {_bare(_stem(name), words) for name in marked}
    if bare and any(_bare(_stem(name), words) in bare for name in images):
        return images, sorted(marked)
    return folder.with_suffix(*IMAGE_SUFFIXES), []


def _files(folders: Iterable[tuple[Path, list[str]]], root: Path, words: Words) -> list[_File]:
    files = []
    for path, names in folders:
        parts = path.parts[len(root.parts) :]
        plain = [
            "".join(word for word in _words_in(part) if not words.of_roles.fullmatch(word)) for part in parts
        ]
        key = tuple(filter(None, plain))
        split = split_kind(split_folder(key))
        for name in names:
            own = _stem(name)
            files.append(_File(path / name, key, split, own, words.in_name.sub("", own), _bare(own, words)))
    return files


def _matched(
    images: Sequence[_File], labels: Sequence[_File], key: Callable[[_File], Hashable]
) -> dict[Path, list[Path]]:
    by_key = defaultdict(list)
    for label in labels:
        by_key[key(label)].append(label.path)
    return {image.path: own for image in images if (own := by_key.get(key(image)))}


@lru_cache(4096)
def _words_in(folder: str) -> tuple[str, ...]:
    return tuple(map(folded, _WORD.findall(folder)))


def _stem(name: str) -> str:
    """Some tools call the mask of a.jpg a.jpg.png."""
    own = folded(stem(name))
    return stem(own) if own.endswith(IMAGE_SUFFIXES) else own


def _bare(own: str, words: Words) -> str:
    return words.role_in_name.sub("", own)
