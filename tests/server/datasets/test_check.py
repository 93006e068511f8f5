"""`augfeed check`, as a process."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

from tests.feeders import augfeed
from tests.harness import AUGFEED
from tests.server.datasets.helpers import (
    CAT,
    DOG,
    coco_content,
    encoded,
    noise,
    pfm,
    ramp,
    says,
    write,
    write_coco,
    write_image,
    write_pair,
    write_voc,
)

SKIPPING = "train: {skip_empty: true, steps: [{flip: {}}]}"


def check(*arguments, **variables):
    return augfeed("check", *arguments, env=os.environ | variables)


def test_repairs_alone_are_a_success(root):
    write_voc(root, CAT, CAT, ("dog", 20, 10, 99, 30))
    result = check(root)
    assert (result.returncode, result.stderr) == (0, "")
    assert says(result.stdout, "VOC, 1 sample, 2 classes", "80x40 (1)", "2  cat", "a.xml: box clipped")


def test_json_lists_every_problem_with_its_file(root):
    write_voc(root, CAT, ("dog", 5, 5, 5, 5))
    write_voc(root, ("cat", 48, 4, 8, 24), name="b")
    write_voc(root, DOG, name="c", image=encoded(noise(), "JPEG")[:-300])
    result = check(root, "--json")
    report = json.loads(result.stdout)
    problems = report.pop("problems")
    assert result.returncode == 1
    images = {"found": 3, "served": 2, "other_splits": 0, "dropped": {"faulty-sample": 1}}
    assert report.pop("account")["images"] == images
    assert report == {"samples": 2, "boxes": 2, "classes": {"cat": 1, "dog": 1}}
    assert all(set(problem) >= {"file", "message", "severity"} for problem in problems)
    found = [(Path(problem["file"]).name, problem["severity"]) for problem in problems]
    assert found == [("a.xml", "repaired"), ("b.xml", "error"), ("c.jpg", "error")]
    assert [(problem["code"], problem["outcome"], problem["count"]) for problem in problems] == [
        ("box-without-area", "dropped", 1),
        ("faulty-sample", "dropped", 1),
        ("unreadable", "dropped", 1),
    ]


def test_a_dataset_that_cannot_be_opened_is_reported_in_either_form(root):
    as_json, as_text = check(root, "--json"), check(root)
    assert (as_json.returncode, as_text.returncode) == (1, 1)
    report = json.loads(as_json.stdout)
    assert (report["samples"], report["problems"][0]["file"]) == (0, str(root))
    assert says(as_text.stdout, f"error: {root}", "no dataset found")


def test_options_reach_the_reader(root):
    pairs = write_pair(root, pfm(ramp(-2)))
    assert says(check(pairs).stdout, "truth.pfm", "both signs", "1 error")
    assert check(pairs, "--option", "disparity_sign=positive").returncode == 0


def test_a_terminal_gets_a_progress_bar(root):
    write_voc(root, CAT)
    ours, theirs = pty.openpty()
    subprocess.run(
        [*AUGFEED, "check", root],
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(theirs)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    assert b"Reading labels" in shown


def test_names_that_the_locale_cannot_show(root):
    write_voc(root, ("Käfer", *CAT[1:]))
    assert r"1  K\xe4fer" in check(root, PYTHONIOENCODING="ascii").stdout


def test_the_manuals_plug_in_reader(root, tmp_path):
    manual = (Path(__file__).parents[3] / "docs/datasets.md").read_text()
    site = tmp_path / "site"
    write(site / "csv_reader.py", re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    write(
        site / "csv_reader-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: csv-reader\nVersion: 1.0\n"
    )
    points = "[augfeed.readers]\ncsv = csv_reader:READER\n"
    write(site / "csv_reader-1.0.dist-info/entry_points.txt", points)
    write_image(root / "a.jpg")
    write(root / "boxes.csv", "a.jpg,cat,8,4,48,24\na.jpg,dog,20,10,99,30\n")
    result = check(root, PYTHONPATH=str(site))
    assert result.returncode == 0
    assert says(result.stdout, "CSV, 1 sample, 2 classes", "boxes.csv: box clipped")
    write(site / "csv_reader-1.0.dist-info/entry_points.txt", points + "broken = csv_reader:ABSENT\n")
    result = check(root, PYTHONPATH=str(site))
    assert result.returncode == 1
    assert "plug-in broken does not load" in result.stderr


def test_a_recipe_is_held_against_the_dataset(root, tmp_path):
    content = coco_content()
    content["annotations"][0]["iscrowd"] = 1
    write_coco(root, content)

    def left_out(*flags):
        result = check(root, "--json", *flags)
        problems = json.loads(result.stdout)["problems"]
        return result.returncode, [
            each["message"] for each in problems if each["code"] == "left-out-by-recipe"
        ]

    assert left_out() == left_out("--recipe", "ssd300") == (0, [])
    status, (images, objects) = left_out("--recipe", write(tmp_path / "r.yaml", SKIPPING))
    assert (status, "1 of 2 images" in images, "1 of 2 objects" in objects) == (0, True, True)
    write_pair(tmp_path / "pair", pfm(ramp()))
    result = check(tmp_path / "pair/pairs.list", "--recipe", "dispnet")
    assert (result.returncode, "crop of 768x384 is larger" in result.stdout) == (1, True)


def test_what_a_prototxt_asks_for_in_vain_is_listed(root, tmp_path):
    write_voc(root, CAT)
    layer = """layer { name: "data" type: "AnnotatedData" top: "data" top: "label"
      transform_param { resize_param { prob: 0.5 height: 30 width: 30 } }
      annotated_data_param { label_map_file: "gone.prototxt" } }"""
    result = check(root, "--json", "--recipe", write(tmp_path / "train.prototxt", layer))
    said = [
        each["message"] for each in json.loads(result.stdout)["problems"] if each["code"] == "unused-setting"
    ]
    assert says(" ".join(said), "resize_param.prob", "label map does not exist")
