"""Writes a set of pictures in each format that lists many of them, without the product's code."""

import io
import json
import tarfile
from typing import NamedTuple
from xml.sax.saxutils import quoteattr

import numpy as np
import pyarrow
import pyarrow.parquet

from augfeed_protos.v1.records_pb2 import AnnotatedDatum
from tests.server.datasets.helpers import voc_xml, write, write_lmdb


class Picture(NamedTuple):
    name: str
    data: bytes
    height: int
    width: int
    boxes: list  # of class, x0, y0, x1, y1
    # For each box, if any has more: its `segmentation` and `keypoints` as COCO writes them, and its fields.
    more: tuple = ()

    def labelled(self):
        return zip(self.boxes, self.more or [{}] * len(self.boxes), strict=True)


POINTS = ["nose", "left_eye", "right_eye"]
_SHAPES = ("segmentation", "keypoints")


def beside(picture, written=lambda key, value: value):
    """The lists that lie beside a record's boxes."""
    keys = dict.fromkeys(key for more in picture.more for key in more)
    return {key: [written(key, more.get(key)) for more in picture.more] for key in keys}


def write_images(folder, pictures):
    for picture in pictures:
        write(folder / f"{picture.name}.jpg", picture.data)


def write_rows(path, heading, rows):
    write(path, "".join(",".join(map(str, row)) + "\n" for row in [*filter(None, [heading.split()]), *rows]))


def classes_of(pictures):
    return sorted({box[0] for picture in pictures for box in picture.boxes})


def xywh(box):
    return [box[1], box[2], box[3] - box[1], box[4] - box[2]]


def roboflow_csv(root, pictures):
    write_images(root / "train", pictures)
    fields = sorted({key for p in pictures for more in p.more for key in more} - set(_SHAPES))
    rows = [
        (f"{p.name}.jpg", p.width, p.height, *box, *(more.get(key, "") for key in fields))
        for p in pictures
        for box, more in p.labelled()
    ]
    heading = f"filename width height class xmin ymin xmax ymax {' '.join(fields)}"
    write_rows(root / "train/_annotations.csv", heading, rows)


def retinanet_csv(root, pictures):
    write_images(root / "images", pictures)
    rows = [(f"images/{p.name}.jpg", *box[1:], box[0]) for p in pictures for box in p.boxes]
    write_rows(root / "annotations.csv", "", rows)


def kaggle_csv(root, pictures):
    write_images(root / "train", pictures)
    rows = [(p.name, p.width, p.height, f'"{xywh(box)}"', box[0]) for p in pictures for box in p.boxes]
    write_rows(root / "train.csv", "image_id width height bbox label", rows)
    write(root / "sample_submission.csv", "image_id,PredictionString\nx,1.0 0 0 50 50\n")


def open_images_csv(root, pictures):
    write_images(root / "validation", pictures)
    codes = {name: f"/m/0{at}x" for at, name in enumerate(classes_of(pictures))}
    write_rows(root / "class-descriptions-boxable.csv", "", [(code, name) for name, code in codes.items()])
    rows = [
        (p.name, "xclick", codes[name], 1, x0 / p.width, x1 / p.width, y0 / p.height, y1 / p.height, -1)
        for p in pictures
        for name, x0, y0, x1, y1 in p.boxes
    ]
    heading = "ImageID Source LabelName Confidence XMin XMax YMin YMax IsGroupOf"
    write_rows(root / "validation-annotations-bbox.csv", heading, rows)


def cvat_box(name, x0, y0, x1, y1, more="", inside=""):
    return f'<box label={quoteattr(name)} xtl="{x0}" ytl="{y0}" xbr="{x1}" ybr="{y1}" {more}>{inside}</box>'


def cvat_brush(name, runs, more=""):
    """From COCO's run lengths, which go down the whole picture's columns."""
    inside = (np.arange(len(runs["counts"])) % 2).repeat(runs["counts"]).reshape(runs["size"][::-1]).T
    ys, xs = inside.nonzero()
    window = inside[ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]
    lengths = np.diff([0, *np.flatnonzero(np.diff(window.ravel(), prepend=0)), window.size])
    place = f'left="{xs.min()}" top="{ys.min()}" width="{window.shape[1]}" height="{window.shape[0]}"'
    return f'<mask label={quoteattr(name)} rle="{", ".join(map(str, lengths))}" {place} {more}/>'


def cvat_skeleton(keypoints, more='label="pose"'):
    points = [
        f'<points label="{name}" outside="{int(not seen)}" occluded="{int(seen == 1)}" points="{x},{y}"/>'
        for name, (x, y, seen) in zip(POINTS, np.reshape(keypoints, (-1, 3)), strict=True)
    ]
    return f"<skeleton {more}>{''.join(reversed(points))}</skeleton>"


CVAT_POSE = "<label><name>pose</name><type>skeleton</type></label>" + "".join(
    f"<label><name>{name}</name><type>points</type><parent>pose</parent></label>" for name in POINTS
)


def cvat_object(number, box, more):
    """An object's shapes are a group."""
    group = f'group_id="{number}"' if more.keys() & _SHAPES else ""
    fields = (f'<attribute name="{key}">{more[key]}</attribute>' for key in more if key not in _SHAPES)
    shapes = [cvat_box(*box, group, "".join(fields))]
    if isinstance(mask := more.get("segmentation", []), dict):
        shapes.append(cvat_brush(box[0], mask, group))
    for polygon in mask if isinstance(mask, list) else ():
        points = ";".join(f"{x},{y}" for x, y in np.reshape(polygon, (-1, 2)))
        shapes.append(f'<polygon label={quoteattr(box[0])} points="{points}" {group}/>')
    if "keypoints" in more:
        shapes.append(cvat_skeleton(more["keypoints"], f'label="pose" {group}'))
    return "\n".join(shapes)


def cvat(root, pictures):
    write_images(root / "images", pictures)
    images = (
        f'<image id="{at}" name="{p.name}.jpg" width="{p.width}" height="{p.height}">\n'
        + "".join(f"{cvat_object(number, *each)}\n" for number, each in enumerate(p.labelled(), 1))
        + "</image>\n"
        for at, p in enumerate(pictures)
    )
    start = '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
    if any(p.more for p in pictures):
        start += f"<meta><task><labels>{CVAT_POSE}</labels></task></meta>\n"
    write(root / "annotations.xml", f"{start}{''.join(images)}</annotations>\n")


def kitti_row(name, x0, y0, x1, y1):
    return f"{name} 0.00 0 -1.57 {x0:.2f} {y0:.2f} {x1:.2f} {y1:.2f} 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"


def kitti_object(root, pictures):
    write_images(root / "training/image_2", pictures)
    for picture in pictures:
        write(root / f"training/label_2/{picture.name}.txt", "".join(kitti_row(*b) for b in picture.boxes))


def jsonl(root, pictures):
    write_images(root / "train", pictures)
    records = (
        {
            "file_name": f"{p.name}.jpg",
            "objects": {"bbox": [xywh(box) for box in p.boxes], "categories": [box[0] for box in p.boxes]}
            | beside(p),
        }
        for p in pictures
    )
    write(root / "train/metadata.jsonl", "".join(json.dumps(record) + "\n" for record in records))


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            data = content if isinstance(content, bytes) else json.dumps(content).encode()
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def webdataset(root, pictures):
    for shard, first in enumerate(range(0, len(pictures), 7)):
        members = {}
        for p in pictures[first : first + 7]:
            members[f"{p.name}.jpg"] = p.data
            members[f"{p.name}.json"] = {
                "boxes": [box[1:] for box in p.boxes],
                "labels": [b[0] for b in p.boxes],
                **beside(p),
            }
        write_tar(root / f"train-{shard:04}.tar", members)


def write_parquet(path, rows, names=None):
    """`names` go where Hugging Face's library puts a ClassLabel."""
    table = pyarrow.Table.from_pylist(rows)
    if names:
        category = {"feature": {"names": names, "_type": "ClassLabel"}, "_type": "List"}
        features = {"image": {"_type": "Image"}, "objects": {"category": category}}
        features["label"] = {"names": ["day", "night"], "_type": "ClassLabel"}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path, row_group_size=5)
    return path


def parquet(root, pictures):
    def written(key, value):  # no column holds both polygons and run lengths
        return json.dumps(value) if value and key == "segmentation" else value

    names = classes_of(pictures)
    rows = [
        {
            "image": {"bytes": p.data, "path": f"{p.name}.jpg"},
            "objects": {
                "bbox": [xywh(box) for box in p.boxes],
                "category": [names.index(b[0]) for b in p.boxes],
                **beside(p, written),
            },
        }
        for p in pictures
    ]
    for shard, part in enumerate([rows[:7], rows[7:]]):
        write_parquet(root / f"data/train-{shard:05}-of-00002.parquet", part, names)


CONVERSIONS = [
    *(roboflow_csv, retinanet_csv, kaggle_csv, open_images_csv),
    *(cvat, kitti_object, jsonl, webdataset, parquet),
]


def voc(root, pictures):
    write_images(root / "JPEGImages", pictures)
    for p in pictures:
        write(root / f"Annotations/{p.name}.xml", voc_xml(*p.boxes, size=None))


def caffe_list(root, pictures):
    voc(root, pictures)
    return write(
        root / "list.txt", "".join(f"JPEGImages/{p.name}.jpg Annotations/{p.name}.xml\n" for p in pictures)
    )


def coco(root, pictures):
    write_images(root / "train2017", pictures)
    names = classes_of(pictures)
    boxes = [(at, *each) for at, p in enumerate(pictures) for each in p.labelled()]
    content = {
        "images": [{"id": at, "file_name": f"{p.name}.jpg"} for at, p in enumerate(pictures)],
        "annotations": [
            {"id": number, "image_id": at, "category_id": names.index(box[0]), "bbox": xywh(box)} | more
            for number, (at, box, more) in enumerate(boxes)
        ],
        "categories": [{"id": at, "name": name, "keypoints": POINTS} for at, name in enumerate(names)],
    }
    write(root / "annotations/instances_train2017.json", json.dumps(content))


def yolo_rows(picture, names):
    for name, x0, y0, x1, y1 in picture.boxes:
        across, down = picture.width, picture.height
        yield [
            names.index(name),
            (x0 + x1) / 2 / across,
            (y0 + y1) / 2 / down,
            (x1 - x0) / across,
            (y1 - y0) / down,
        ]


def yolo(root, pictures):
    write_images(root / "images/train", pictures)
    write(root / "data.yaml", json.dumps({"train": "images/train", "names": (names := classes_of(pictures))}))
    for p in pictures:
        rows = (" ".join(map(str, row)) + "\n" for row in yolo_rows(p, names))
        write(root / f"labels/train/{p.name}.txt", "".join(rows))


def ultralytics(root, pictures):
    write_images(root / "images/train", pictures)
    lines = [
        {"type": "dataset", "task": "detect", "class_names": dict(enumerate(names := classes_of(pictures)))}
    ]
    lines += (
        {
            "type": "image",
            "file": f"{p.name}.jpg",
            "split": "train",
            "annotations": {"boxes": [*yolo_rows(p, names)]},
        }
        for p in pictures
    )
    write(root / "export.ndjson", "".join(json.dumps(line) + "\n" for line in lines))


def lmdb(root, pictures):
    names, records = classes_of(pictures), []
    for p in pictures:
        records.append(record := AnnotatedDatum())
        record.datum.data, record.datum.encoded = p.data, True
        for name, x0, y0, x1, y1 in p.boxes:
            box = record.annotation_group.add(group_label=names.index(name) + 1).annotation.add().bbox
            box.xmin, box.ymin, box.xmax, box.ymax = x0 / p.width, y0 / p.height, x1 / p.width, y1 / p.height
    write_lmdb(root, [record.SerializeToString() for record in records])


# The others name their samples or their classes in ways of their own.
EVERY_FORMAT = [*CONVERSIONS, voc, caffe_list, coco, yolo, ultralytics, lmdb]
