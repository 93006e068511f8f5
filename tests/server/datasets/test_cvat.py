import pytest

from tests.server.datasets.conversions import cvat_box
from tests.server.datasets.helpers import CAT, DOG, boxes_of, says, write, write_image

LABELS = "".join(
    f"<label><name>{name}</name><type>{kind}</type></label>"
    for name, kind in [("dog", "any"), ("night", "tag"), ("cat", "rectangle"), ("bird", "polygon")]
)


def write_cvat(root, content):
    size = "<original_size><width>80</width><height>40</height></original_size>"
    meta = f"<meta><task><labels>{LABELS}</labels>{size}</task></meta>"
    return write(root / "annotations.xml", f"<annotations>{meta}\n{content}</annotations>")


def image(name, *shapes, more=""):
    return f'<image id="0" name="{name}" width="80" height="40" {more}>{"".join(shapes)}</image>'


def test_outlines_give_their_bounds_and_other_shapes_are_counted(root, load, caplog):
    write_image(root / "images/a.jpg")
    shapes = [
        cvat_box(*CAT, 'rotation="180.00"', '<attribute name="Difficult">true</attribute>'),
        '<polygon label="cat" points="8,4;48,10;20,24"/>',
        '<mask label="cat" rle="0, 800" left="8" top="4" width="40" height="20"/>',
        '<ellipse label="cat" cx="28" cy="14" rx="10" ry="20" rotation="90"/>',
        '<polyline label="cat" points="1,1;2,2"/><tag label="night"/>',
    ]
    write_cvat(root, image("a.jpg", *shapes))
    dataset = load()
    assert (boxes_of(dataset), dataset.classes[1:]) == ([CAT] * 4, ["dog", "cat", "bird"])
    assert dataset.boxes.difficult.tolist() == [True, False, False, False]
    assert says(caplog.text, "polygon served as its bounds", "<polyline> left unused", "<tag> left unused")


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        (cvat_box(*CAT, 'rotation="left"'), "rotation"),
        ('<box label="cat"/>', "xtl"),
        (cvat_box("", 1, 2, 3, 4), "label"),
    ],
)
def test_a_wrong_shape_is_named_by_its_line(root, refusal, shape, words):
    write_image(root / "a.jpg")
    write_cvat(root, image("a.jpg", "\n", shape))
    assert says(refusal(), "annotations.xml", "line 3", words)


def test_a_projects_subsets_are_its_splits(root, load):
    for subset in ("Train", "Validation"):
        write_image(root / "images" / subset / "a.jpg", len(subset))
    train = image("a.jpg", cvat_box(*CAT), more='subset="Train"')
    write_cvat(root, train + image("a.jpg", cvat_box(*DOG), more='subset="Validation"'))
    assert (boxes_of(load()), boxes_of(load(training=False))) == ([CAT], [DOG])
    assert load(training=False).place(0).endswith("Validation/a.jpg")


def test_a_videos_tracks(root, load, refusal, caplog):
    def track(name, *frames):
        boxes = (cvat_box("", *CAT[1:], f'frame="{frame}" outside="{outside}"') for frame, outside in frames)
        return f'<track label="{name}">{"".join(boxes)}</track>'

    write_cvat(root, track("cat", (0, 0), (1, 0), (2, 1)) + track("dog", (1, 0), (3, 0)))
    assert "export it with its images" in refusal()
    for frame in range(4):
        write_image(root / f"images/frame_{frame:06}.PNG")
    dataset = load()
    assert [[box[0] for box in boxes_of(dataset, at)] for at in range(4)] == [
        ["cat"],
        ["cat", "dog"],
        [],
        ["dog"],
    ]
    assert "key frames" in caplog.text
    (root / "images/frame_000003.PNG").unlink()
    assert "frame_000003" in refusal()


def test_a_file_cut_short_is_not_taken_for_voc(root, refusal):
    write(root / "annotations.xml", "<annotations><image")
    assert "not well-formed" in refusal()
