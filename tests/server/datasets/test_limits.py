"""The limits are those of docs/datasets.md."""

import os
import struct

import pytest

from tests.server.datasets.helpers import (
    CAT,
    CAT_ROW,
    coco_content,
    encoded,
    noise,
    says,
    voc_xml,
    write,
    write_coco,
    write_pair,
    write_voc,
    write_yolo,
)


def huge_png():
    data = encoded(noise())
    return data[:16] + struct.pack(">II", 60_000, 60_000) + data[24:]


def huge_jpeg():
    data = encoded(noise(), "JPEG")
    at = data.index(b"\xff\xc0") + 5
    return data[:at] + struct.pack(">HH", 60_000, 60_000) + data[at + 4 :]


@pytest.mark.parametrize(
    "header",
    [
        huge_png(),
        huge_jpeg(),
        b"P6\n60000 60000\n255\n",
        b"Pf\n60000 60000\n-1\n",
        b"PIEH" + b"\x60\xea\0\0" * 2,
    ],
    ids=["PNG", "JPEG", "PPM", "PFM", "flo"],
)
def test_pixels_are_refused_from_the_header(root, refusal, header):
    assert says(refusal(write_pair(root, header)), "truth.pfm", "over the limit of 134,217,728 pixels")


def test_boxes_an_image(root, load, refusal):
    content = coco_content()
    box = content["annotations"][0]
    write_coco(root, content | {"annotations": [box] * 20_000})
    assert len(load().boxes.labels) == 20_000
    write_coco(root, content | {"annotations": [box] * 20_001})
    assert says(refusal(), "instances_train2017.json", "20,001 boxes", "limit of 20,000")


@pytest.mark.parametrize(
    ("make", "mebibytes"),
    [
        (lambda root: write_voc(root, CAT), 16),
        (lambda root: write_yolo(root, CAT_ROW), 16),
        (lambda root: write_coco(root, coco_content()), 131_072),
    ],
    ids=["VOC", "YOLO", "COCO"],
)
def test_annotation_size(root, refusal, make, mebibytes):
    file = make(root)
    os.truncate(file, (mebibytes << 20) + 1)  # sparse, so it takes no space
    assert says(refusal(), file.name, f"over the limit of {mebibytes:,} MiB")


def test_nesting(root, refusal):
    write_voc(root / "voc", extra="<a>" * 300 + "</a>" * 300)
    assert says(refusal(root / "voc"), "a.xml", "depth")
    write(root / "coco/a.json", '{"images": ' + "[" * 100_000)
    assert says(refusal(root / "coco"), "a.json", "nested too deeply")
    write(root / "yolo/data.yaml", "names: " + "[" * 1000)
    assert says(refusal(root / "yolo"), "data.yaml", "nested too deeply")


def test_an_external_entity_is_not_read(root, tmp_path, refusal):
    other = write(tmp_path / "other.txt", "zebra")
    doctype = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{other.as_uri()}">]>'
    write(write_voc(root), doctype + voc_xml(("&x;", *CAT[1:])))
    message = refusal()
    assert says(message, "a.xml", "&x;", "not resolved")
    assert "zebra" not in message


def test_an_external_dtd_is_not_read(root, tmp_path, load):
    broken = write(tmp_path / "broken.dtd", "<!not a DTD")
    write(
        write_voc(root), f'<!DOCTYPE annotation SYSTEM "{broken.as_uri()}">' + voc_xml(("R&amp;D", *CAT[1:]))
    )
    assert load().classes == ["background", "R&D"]


def test_entities_do_not_multiply(root, refusal):
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    write(
        write_voc(root), f'<!DOCTYPE annotation [<!ENTITY e0 "ha">{entities}]>' + voc_xml(("&e10;", *CAT[1:]))
    )
    assert says(refusal(), "a.xml", "entit")


def test_a_link_back_up_the_tree_is_not_followed(root, load):
    write_voc(root, CAT)
    (root / "Annotations/loop").symlink_to(root)
    assert load().names == ["a"]


def test_a_pipe_among_the_files_does_not_hang(root, refusal):
    write_voc(root, CAT)
    os.mkfifo(root / "Annotations/b.xml")
    assert "b.xml" in refusal()


def test_text_from_files_stays_one_harmless_line(root, load, refusal, caplog):
    write_voc(root, ("cat", 5, 5, 5, 5), name="a\x1b[2J\nb")
    load()
    assert [r"a\x1b[2J\nb.xml" in line for line in caplog.messages] == [True]
    assert refusal(classes=["dog"]).isprintable()
