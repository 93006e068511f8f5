"""Says why no reader recognises a dataset, and what it seems to be instead."""

import re
from collections.abc import Iterator
from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES
from augfeed_server.datasets.locate.lists import ARCHIVE_START
from augfeed_server.datasets.locate.no_photos import masks_among
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Request

_EXPORT = "export it as COCO, VOC or YOLO"
_COLUMNS = "if it holds boxes, name its columns with --option columns=image,class,xmin,ymin,xmax,ymax"
_ONE_RECORD = "write both into one .json for each image, under bbox and category"
# By a file's suffix and its first bytes: what it is, and what to do.
_FOREIGN = (
    (".json", rb'"shapes"\s*:', "LabelMe's JSON", _EXPORT),
    (".json", rb'"(rectanglelabels|completed_by)"', "Label Studio's own JSON", _EXPORT),
    (".json", rb'"(shape_attributes|_via_\w+)"', "VIA's JSON", _EXPORT),
    (".json", rb'"coordinates"\s*:\s*\{', "CreateML's JSON", _EXPORT),
    (".json", rb'"box2d"', "BDD's JSON", _EXPORT),
    (".json", rb'"objects"\s*:', "a JSON of one image's objects, as Supervisely's is", _EXPORT),
    (".json", rb'\A\W*\[\s*\{[^}]*"score"', "a list of predictions", "give the annotations' file"),
    (".json", rb'"(annotations|images)"\s*:\s*\[', "a JSON without COCO's images or categories", _EXPORT),
    (".jsonl", rb"", "JSON Lines without boxes", "each line needs a file_name, and objects with a bbox"),
    (".odgt", rb"", "CrowdHuman's JSON Lines", _EXPORT),
    (".xml", rb"<box\s+top=", "dlib's XML", _EXPORT),
    (".csv", rb"region_shape_attributes", "VIA's CSV", _EXPORT),
    (".csv", rb"""[{]["']+(x|bbox)["']+:""", "a table with JSON in its cells", "write it as JSON Lines"),
    ((".csv", ".tsv"), rb"(?i)\A.*(x_?min|box|\bx1\b)|([,;\t ]+[-\d.]+){4}", "a table of numbers", _COLUMNS),
    (".txt", rb"\A\d+ -?\d+ [A-Za-z_]+( [-\d.]+){14}", "KITTI's tracking labels", _EXPORT),
    ((".xlsx", ".xls", ".ods"), rb"", "a spreadsheet", "save it as CSV"),
    (".txt", rb"\A\S+\.\w+ ([\d.]+,){4}\d", "a list of images with their boxes", _EXPORT),
    (".txt", rb"\A\S+\.\w+\r?\n\d+\r?\n(\d+ ){4}", "WIDER FACE's list", _EXPORT),
    (".txt", rb"\A\S+\.[a-zA-Z]\w+([,;\t ][-\d.]+){4}", "a table", f"give it with --labels; {_COLUMNS}"),
    (".txt", rb"\A[A-Za-z][\w -]*( [\d.]+){4}\s", "text with a class's name and a box in each row", _EXPORT),
    ("", rb"\A\s*<annotation>", "VOC's XML without its suffix", "add .xml to the files' names"),
    ((".boxes.json", ".bbox.json", ".boxes.npy", ".bbox.npy"), rb"", "boxes without classes", _ONE_RECORD),
    (("labeled.mat", ".h5", ".hdf5"), rb"", "HDF5", "write its pictures and labels out as PNG files"),
    (".tfrecord", rb"", "a TFRecord", _EXPORT),
    (".parquet", rb"", "Parquet without boxes", "it needs a column image, and objects with a bbox"),
    (".arrow", rb"", "Arrow", "write it out with the dataset's to_parquet()"),
    ((".zip", ".tar"), rb"", "an archive", "give it as the dataset, or several as '*.zip' or '*.tar'"),
    ((".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"), rb"", "an archive", "unpack it"),
)
_LIST = "give a list file of 'image1 image2 truth' lines as the dataset"
_PAIR_FOLDER = re.compile(r"left|right|disp|flow", re.IGNORECASE)
_TRUTH_FILE = re.compile(r"disp(arity)?(?![a-z])|\.(flo|pfm)$", re.IGNORECASE)


def nothing_found(request: Request, formats: str) -> Fault:
    for file in _some_files(request):
        if cause := _why_broken(file, request):
            return Fault(file, cause)
        for suffix, pattern, what, advice in _FOREIGN:
            if file.name.lower().endswith(suffix) and re.search(pattern, request.disk.head(file, 1 << 16)):
                return Fault(file, f"no labels in a known format ({formats}): this is {what}; {advice}")
    if request.labels:
        return Fault(request.labels, f"no labels found there in a known format ({formats})")
    if ARCHIVE_START.match(request.disk.head(request.path)):
        return Fault(request.path, "this is an archive, which is read only if its name ends in .zip or .tar")
    if request.disk.is_file(request.path):
        return Fault(request.path, f"not a list or annotation file of a known format ({formats})")
    folders = request.nearby
    if not any(folder.files for folder in folders):
        return Fault(request.path, "no dataset found: the folder is empty, or its files lie too deep")
    if not any(folder.with_suffix(*IMAGE_SUFFIXES) for folder in folders):
        return Fault(request.path, f"no dataset found: it holds no images and no known layout ({formats})")
    for file in _some_files(request):
        if file.suffix.lower() in (".txt", ".csv", ".list") and _lists_pairs(request.disk.head(file)):
            return Fault(file, "this looks like a list file; give it as the dataset, instead of its folder")
    if any(_TRUTH_FILE.search(name) for f in folders for name in f.files) or any(
        _PAIR_FOLDER.search(name) for f in folders for name in f.folders
    ):
        return Fault(request.path, f"holds stereo or flow in no known layout ({formats}); {_LIST}")
    images = [f.path / name for f in folders for name in f.with_suffix(*IMAGE_SUFFIXES)]
    if masks := masks_among(images, request.path, request):
        cause = f"holds images and their masks, such as {masks[0]}, but not in a known layout"
        return Fault(request.path, f"{cause}; give the images' folder, and the masks' with --labels")
    advice = "see --labels, or serve them without any by --format images"
    return Fault(request.path, f"holds images, but no labels in a known format ({formats}); {advice}")


def _why_broken(file: Path, request: Request) -> str | None:
    """For a file that would have been recognised if it were whole."""
    is_given = file in (request.path, request.labels)
    if not is_given and file.suffix.lower() not in (".json", ".xml"):
        return None
    head = request.disk.head(file).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    if not head:
        return "the file is empty"
    if file.suffix.lower() == ".json" and not head.startswith((b"{", b"[")):
        return f"not valid JSON: it starts with {quoted(head[:30].decode(errors='replace'))}"
    return None


def _lists_pairs(head: bytes) -> bool:
    return bool(re.search(rb"\.[a-zA-Z]{3,4}\"?[ \t,;]+\S+\.[a-zA-Z]{3,4}\b", head.partition(b"\n")[0]))


def _some_files(request: Request) -> Iterator[Path]:
    """Two of each suffix from each of the first folders."""
    given = request.labels or request.path
    if request.disk.is_file(given):
        yield given
    for folder in request.nearby_labels[:50]:
        by_suffix: dict[str, list[str]] = {}
        for name in folder.files:
            by_suffix.setdefault(Path(name).suffix.lower(), []).append(name)
        yield from (folder.path / name for names in by_suffix.values() for name in names[:2])
