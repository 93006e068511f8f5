"""The fields of objects' annotations, from each format's file to a column."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from augfeed_server.datasets import DatasetError
from augfeed_server.feeds.data import FeedData
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources.cache import DecodedCache
from tests.server.datasets import conversions
from tests.server.datasets.conversions import cvat_box
from tests.server.datasets.helpers import (
    CAT,
    DOG,
    coco_content,
    says,
    write,
    write_coco,
    write_image,
    write_voc,
)
from tests.server.datasets.test_conversions import generated
from tests.server.datasets.test_cvat import write_cvat

FORMATS = ["coco", "roboflow_csv", "jsonl", "parquet", "webdataset", "cvat"]
LARGE = 2**62 + 1  # no float holds it


def values(dataset, name):
    return dataset.column(f"fields.{name}").values


def why_not(dataset, name):
    with pytest.raises(DatasetError) as caught:
        values(dataset, name)
    return str(caught.value)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_fields(name, root, load):
    pictures, ids, weights = [], [], []
    for picture in generated():
        more = []
        for _ in picture.boxes:
            ids.append(LARGE + len(ids) if len(ids) % 4 else -1)
            weights.append(len(ids) / 7 if len(ids) % 3 else np.nan)
            own = {"track_id": ids[-1], "weight": weights[-1]}
            more.append({key: value for key, value in own.items() if value > 0} | {"colour": "red"})
        pictures.append(picture._replace(more=more))
    getattr(conversions, name)(root, pictures)
    for dataset in (load(), load()):  # the second may come from the stored index
        assert not dataset.kinds
        assert_array_equal(values(dataset, "track_id"), np.array(ids), strict=True)
        assert_array_equal(values(dataset, "weight"), np.array(weights), strict=True)
        assert says(why_not(dataset, "colour"), "box 1 of 000000: its 'colour' is 'red', not a number")
        assert says(why_not(dataset, "track"), "has the field 'track'", "track_id", "weight")
    assert values(dataset, "Track ID").tolist() == ids
    problem = dataset.problems_with(["fields.track_id"])[-1]
    assert (str(problem.code), problem.amount) == ("missing-label", ids.count(-1))


def write_table(root, *cells, corner="8"):
    write_image(root / "a.jpg")
    rows = (f"a.jpg;cat;{corner};{at};48;24;{cell}\n" for at, cell in enumerate(cells))
    write(root / "boxes.csv", f"image;class;xmin;ymin;xmax;ymax;own\n{''.join(rows)}")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3.0", "", "9007199254740993.0", "-4"], [3, -1, 9007199254740993, -4]),
        (["TRUE", "no", "#N/A", "1e3"], [1, 0, -1, 1000]),
        (["1.250", "0.500", "nan"], [1.25, 0.5, np.nan]),
        (["1,250", "0,5", "1.234,500"], [1.25, 0.5, 1234.5]),
        (["1,250,000", "7"], [1250000, 7]),
        (["1700000000.033"], [1700000000.033]),
    ],
)
def test_numbers_as_tables_spell_them(root, load, cells, expected):
    write_table(root, *cells)
    assert_array_equal(values(load(), "own"), np.array(expected), strict=True)


def test_the_boxes_show_what_a_comma_means(root, load):
    write_table(root, "1,250", "1.250", corner="8,5")
    assert values(load(), "own").tolist() == [1.25, 1250]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["7", "1,250"], "box 2 of a: its 'own' is '1,250', which may mean thousands or decimals"),
        (["7", "1.001"], "'1.001', which may mean thousands or decimals"),
        (["4.611686018427388e18"], "has lost digits as a float"),
        (["0,5", "1.25"], "others have a decimal comma"),
        (["1.23457E+17"], "a spreadsheet seems to have rounded"),
        ([2**63], "int64 cannot hold"),
        ([LARGE, 0.5], "both fractions and whole numbers too large"),
        (["inf"], "not a number"),
        (["1e999"], "not a number"),
        (["1_0"], "not a number"),
        (["", "NA"], "no object of CSV has the field 'own'"),
    ],
)
def test_what_is_no_exact_number_is_refused(root, load, cells, words):
    write_table(root, *cells)
    assert words in why_not(load(), "own")


def test_text_among_numbers_can_be_served_as_missing(root, load):
    write_table(root, 7, "unsure")
    assert "faulty_samples=skip" in why_not(load(), "own")
    assert values(load(faulty_samples="skip"), "own").tolist() == [7, -1]


def test_cocos_own_and_nested_fields_stay_with_the_boxes_that_are_served(root, load):
    content = coco_content()
    first, second = content["annotations"]
    first |= {"attributes": {"track_id": "12", "occluded": True, "id": 5}, "pose": {"yaw": float("nan")}}
    second |= {"attributes": {"track_id": 13, "occluded": False}, "pose": {"yaw": 0.5}}
    dropped = {
        "id": 3,
        "image_id": 7,
        "category_id": 1,
        "bbox": [900, 4, 4, 4],
        "attributes": {"track_id": "x"},
    }
    content["annotations"] = [second, dropped, first]
    write_coco(root, content)
    dataset = load()
    expected = {"id": [1, 2], "track_id": [12, 13], "occluded": [1, 0], "attributes.id": [5, -1]}
    assert {name: values(dataset, name).tolist() for name in expected} == expected
    assert_array_equal(values(dataset, "pose.yaw"), [np.nan, 0.5])
    assert "its 'bbox' is '[...]', not a number" in why_not(dataset, "bbox")


def test_an_image_that_is_listed_twice_keeps_the_fields_of_both(root, load):
    content = coco_content()
    content["images"][1]["file_name"] = "a.jpg"
    write_coco(root, content)
    assert values(load(), "id").tolist() == [1, 2]


def test_a_cvat_tracks_id_and_attributes(root, load):
    def track(number, box, *frames):
        speed = '<attribute name="speed">{}.5</attribute>'
        boxes = (cvat_box("", *box[1:], f'frame="{n}" occluded="{n}"', speed.format(n)) for n in frames)
        return f'<track id="{number}" label="{box[0]}">{"".join(boxes)}</track>'

    write_cvat(root, track(0, CAT, 0, 1) + track(9, DOG, 1))
    for frame in range(2):
        write_image(root / f"images/frame_{frame:06}.png")
    expected = {"track_id": [0, 0, 9], "occluded": [0, 1, 1], "speed": [0.5, 1.5, 1.5]}
    assert {name: values(load(), name).tolist() for name in expected} == expected


def test_joined_datasets_may_differ_in_a_field(root, load):
    write_table(root / "whole", 7, "")
    write_table(root / "real", 0.5)
    write_table(root / "large", LARGE)
    write_voc(root / "none", CAT)
    assert values(load(root / "whole", root / "none"), "own").tolist() == [7, -1, -1]
    assert_array_equal(values(load(root / "whole", root / "real"), "own"), [7, np.nan, 0.5])
    assert "too large for float64" in why_not(load(root / "large", root / "real"), "own")
    assert "they have no numeric field" in why_not(load(root / "none"), "own")


def test_a_validation_split_serves_a_field_as_training_does(root, load):
    write_table(root / "whole", 7, "")
    write_table(root / "real", 0.5)
    write_voc(root / "none", CAT)
    whole, real, none = (load(root / name) for name in ("whole", "real", "none"))
    assert_array_equal(values(whole.numbered_like(real), "own"), np.array([7, np.nan]), strict=True)
    assert values(none.numbered_like(whole), "own").tolist() == [-1]
    assert values(whole.numbered_like(none), "own").tolist() == [7, -1]


def test_a_field_is_in_the_digest_of_only_those_who_ask(root, load):
    def digests():
        dataset = load()
        return dataset.fingerprint, dataset.digest(), dataset.digest(["fields.id"])

    file, content = write_coco(root, coco_content()), coco_content()
    before = digests()
    content["annotations"][0]["id"] = 100
    write(file, json.dumps(content))
    assert [one == other for one, other in zip(before, digests(), strict=True)] == [True, True, False]


def test_a_field_that_has_gone_does_not_stop_a_reload(root, load):
    write_table(root, 7)
    served = FeedData("own", load(), DecodedCache(0), Metrics())
    served.digest(frozenset(["fields.own"]))
    assert served.is_like(FeedData("own", load(), DecodedCache(0), Metrics()))
    file = root / "boxes.csv"
    write(file, file.read_text().replace("own", "other"))
    assert not served.is_like(FeedData("own", load(), DecodedCache(0), Metrics()))
