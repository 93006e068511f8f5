"""The scripts behind the manual's tables still run. They need torch and Ultralytics."""

import json
import os
import re
import subprocess
import sys

import cv2
import pytest

from benchmarks.report import PAGE
from tests.augment.ssd.helpers import texture

# Each one's arguments, and something that it prints last.
SCRIPTS = {
    "compare": ("", "workers against one | "),
    "engine": ("--work {folder}", "seeds, against one | "),
    "index": ("--large json csv --shares 20000", "| CSV | "),
    "memory": ("", "100 long thin masks, ssdlite: "),
    "raft": ("--only raft-stereo", "| `raft-stereo`, from files | "),
    "replicas": ("", "A round trip of "),
    "sharing": ("", "| Cached, 128 MiB queue | "),
    "steps": ("{labels} {folder} --write", "2048x1024 PNG | Albumentations | "),
    "stores": ("", "| Tar | "),
    "yolo.accuracy": ("{folder}", "augfeed  CPU-seconds "),
    "yolo.memory": ("{labels} {folder}", "ratio "),
    "yolo.speed": ("{labels} {folder} --cases segment", "segment  "),
}


def write_coco(folder):
    cv2.imwrite(str(folder / "0.jpg"), texture(320, 400))
    shape = {"bbox": [80, 60, 200, 180], "segmentation": [[80, 60, 280, 60, 180, 240]]}
    content = {
        "images": [{"id": 0, "file_name": "0.jpg", "width": 400, "height": 320}],
        "annotations": [{"id": 1, "image_id": 0, "category_id": 1, **shape}],
        "categories": [{"id": 1, "name": "triangle"}],
    }
    (folder / "labels.json").write_text(json.dumps(content))
    return folder / "labels.json"


def printed(name, *arguments):
    page, env = PAGE.read_text(), os.environ | {"BENCHMARKS_SHORT": "1"}
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
    output = subprocess.check_output(command, env=env, text=True, timeout=900)
    assert PAGE.read_text() == page
    return output


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_runs_to_its_last_row(name, tmp_path):
    arguments, last = SCRIPTS[name]
    places = {"folder": tmp_path, "labels": write_coco(tmp_path)}
    assert last in printed(name, *(each.format(**places) for each in arguments.split()))


def test_every_script_of_the_page_is_run():
    named = set(re.findall(r"python -m benchmarks\.([\w.]+)", PAGE.read_text()))
    assert named - SCRIPTS.keys() == {"gpu_host", "on_gpu"}  # they need CUDA


def test_a_gpus_cost_to_the_host(cuda_on_cpu, tmp_path):
    assert "| ssd300-jpeg | " in printed("gpu_host", "--only", "ssd300-jpeg", "--work", tmp_path)
