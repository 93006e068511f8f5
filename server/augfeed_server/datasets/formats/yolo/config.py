"""What names a YOLO set's classes and splits: Ultralytics' YAML, Darknet's .data, or a bare list of names."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.locate.finding import forward_slashes
from augfeed_server.datasets.locate.splits import split_folder
from augfeed_server.datasets.problems import Fault, quoted, some
from augfeed_server.datasets.reader import Code, Request

NAME_FILES = ("classes.txt", "_darknet.labels")
_YAML = (".yaml", ".yml")
_SPLITS = ("train", "val", "valid", "test")
_CLASSES_KEY = re.compile(
    rb"""\bnames["']?\s*[:=]|\bclasses\s*=|\A(?=.*\bnc\s*:)(?=.*\btrain\s*:)""", re.DOTALL
)


@dataclass
class Config:
    file: Path
    names: list[str] | None = None
    splits: dict[str, list[str]] = field(default_factory=dict)  # folders of images, or lists of them
    base: str = ""
    numbers: list[str] | None = None  # the classes, if only their count is given
    kpt_shape: tuple[int, int] | None = None  # how many keypoints, and how many values each has
    flip_idx: object = None
    is_given: bool = False  # as the option yaml, in place of a file
    content: dict[str, Any] = field(default_factory=dict)  # all of a YAML

    def locate(self, written: str, request: Request) -> Path:
        """Paths are often another computer's, so ever shorter tails of one are tried."""
        parts = self._parts(written)
        homes = (self.file.parent, request.root)
        for tail in (parts[start:] for start in range(len(parts))):
            for place in (home.joinpath(*tail) for home in homes):
                if request.disk.is_file(place) or request.disk.is_folder(place):
                    return place
            if self._tells_splits_apart(tail):
                break
        if not parts:
            return self.file.parent
        raise Fault(self.file, f"names {quoted(written)}, which is not under {self.file.parent}")

    def _tells_splits_apart(self, tail: tuple[str, ...]) -> bool:
        """Without their first folders, train/images and val/images would be the same images."""
        if len(tail) < 2 or not split_folder(tail[:1]):
            return False
        others = (self._parts(path)[-len(tail) :] for paths in self.splits.values() for path in paths)
        return any(other != tail and other[1 - len(tail) :] == tail[1:] for other in others)

    def _parts(self, written: str) -> tuple[str, ...]:
        return (Path(forward_slashes(self.base)) / forward_slashes(written)).parts


def find_config(request: Request) -> list[Path]:
    """The YAML or .data files that were given, or else those nearest to the top."""
    for given in filter(None, (request.labels, request.path)):
        if given.suffix.lower() in (*_YAML, ".data") and request.disk.is_file(given):
            return [given]
    for folder in request.nearby_labels:
        files = [folder.path / name for name in folder.with_suffix(*_YAML, ".data")[:50]]
        heads = {file: request.disk.head(file, 1 << 16).replace(b"\0", b"") for file in files}
        if found := [file for file, head in heads.items() if _CLASSES_KEY.search(head)]:
            return found
    return []


def read_config(request: Request) -> Config:
    if text := request.options.given.get("yaml"):
        return replace(_from_yaml(request, request.root / "(option yaml)", str(text)), is_given=True)
    files = find_config(request) or _beside_images(request)
    files = [file for file in files if file.stem in ("data", "dataset", "obj")] or files
    if len(files) > 1:
        raise Fault(request.path, f"give one of these as the dataset: {some(map(str, files), 4)}")
    if files and files[0].suffix.lower() in _YAML:
        config = _from_yaml(request, files[0], request.disk.text(files[0], limits.CONFIG_FILE_BYTES))
    else:
        config = _from_data(request, files[0]) if files else Config(request.path)
    config.names = config.names or _nearby_names(request)
    if repeated := [name for name, count in Counter(config.names or ()).items() if count > 1]:
        request.note(config.file, f"classes of one name merged: {some(repeated)}", Code.ODD_CLASSES)
    return config


def _beside_images(request: Request) -> list[Path]:
    """With labels kept elsewhere, or a list as the dataset, the YAML may still lie at the top."""
    files = [request.root / name for name in request.disk.folder(request.root).with_suffix(*_YAML)]
    return [file for file in files if _CLASSES_KEY.search(request.disk.head(file, 1 << 16))]


def _from_yaml(request: Request, file: Path, text: str) -> Config:
    try:
        # BaseLoader builds only strings, lists and dicts, so a class called "no" or "010" stays that.
        content = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise Fault(file, f"not valid YAML: {' '.join(str(error).split())[:300]}") from None
    except RecursionError:
        raise Fault(file, "the YAML is nested too deeply") from None
    if not isinstance(content, dict):
        raise Fault(file, "expected a YAML mapping with names, train and val")
    splits = {key: _strings(content[key], file, key) for key in _SPLITS if _is_set(content.get(key))}
    base = _strings(content["path"], file, "path")[0] if _is_set(content.get("path")) else ""
    config = Config(
        file, None, splits, base, kpt_shape=kpt_shape_in(content), flip_idx=content.get("flip_idx")
    )
    config.content = content
    names, count = content.get("names"), content.get("nc")
    if isinstance(names, str) and names.lower().endswith((".txt", ".names")):
        config.names = _name_lines(request.disk, config.locate(names, request))
    elif _is_set(names):
        config.names = class_names(names, file)
    if _is_set(count) and not config.names:
        if not (
            isinstance(count, str) and count.isdecimal() and len(count) < 9 and int(count) <= limits.CLASSES
        ):
            raise Fault(file, f"nc is {quoted(count)}; give the number of classes, up to {limits.CLASSES:,}")
        config.numbers = [str(number) for number in range(int(count))] or None
    return config


def kpt_shape_in(content: dict[str, Any]) -> tuple[int, int] | None:
    """One that makes no sense still says that rows hold keypoints."""
    if "kpt_shape" not in content:
        return None
    match re.findall(r"\d{1,6}", str(content["kpt_shape"])):
        case [count, "2" | "3" as width]:
            return int(count), int(width)
    return 0, 0


def _is_set(value: object) -> bool:
    return bool(value) and value not in ("null", "~")


def _strings(value: object, file: Path, key: str) -> list[str]:
    values: list[Any] = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item.strip() for item in values):
        raise Fault(file, f"{key} must be a name or a list of names")
    return [item.strip() for item in values]


def class_names(names: object, file: Path) -> list[str]:
    if isinstance(names, dict):
        keys = [str(position) for position in range(len(names))]
        if set(keys) != set(names):
            raise Fault(file, f"names must be numbered from 0 to {len(names) - 1}")
        names = [names[key] for key in keys]
    if not isinstance(names, list) or not names:
        raise Fault(file, "names must be a list of classes, or a mapping from their numbers")
    return _strings(names, file, "names")


def _from_data(request: Request, file: Path) -> Config:
    pairs = (line.partition("=") for _, line in request.disk.lines(file, limits.CONFIG_FILE_BYTES))
    settings = {key.strip(): value.strip().strip("\"'") for key, _, value in pairs}
    config = Config(file, splits={key: [settings[key]] for key in _SPLITS if settings.get(key)})
    if settings.get("names"):
        config.names = _name_lines(request.disk, config.locate(settings["names"], request))
    return config


def _nearby_names(request: Request) -> list[str] | None:
    """From the file nearest to the top."""
    files: list[Path] = []
    for folder in (*request.nearby_labels, request.disk.folder(request.root)):
        names = [name for name in folder.files if name in NAME_FILES or name.endswith(".names")]
        if len(names) > 1 and not files:
            raise Fault(folder.path, f"several files name the classes, so keep one: {some(names)}")
        files += (folder.path / name for name in names)
        if files and folder.path == (request.labels or request.path):
            break
    return _agreed_names(request.disk, files) if files else None


def _agreed_names(disk: Disk, files: list[Path]) -> list[str]:
    """labelImg gives each folder a list of its own, and two of them may number the classes differently."""
    first, *others = (file for file in files if len(file.parts) == len(files[0].parts))
    names = _name_lines(disk, first)
    for other in others:
        for label, (ours, theirs) in enumerate(zip(names, _name_lines(disk, other), strict=False)):
            if ours.casefold() != theirs.casefold():
                cause = f"class {label} is {quoted(theirs)}, but {quoted(ours)} in {first}"
                raise Fault(other, f"{cause}; choose one folder with --labels")
    return names


def _name_lines(disk: Disk, file: Path) -> list[str]:
    # Not Disk.lines: "#" is a class to those who detect characters.
    return list(filter(None, map(str.strip, disk.text(file).splitlines())))
