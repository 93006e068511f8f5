"""Every input under cases/ gives the result that lies beside it."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

import augfeed
from augfeed_server.cli import app
from tests.server.datasets.helpers import boxes_of, sample_of

UNCHANGED = {"train": {"shuffle": False, "steps": [{"flip": {"p": 0}}]}}
CASES = sorted(file.parent for file in Path(__file__).parent.glob("cases/*/expected.json"))


def has_words(text, words):
    return all(any(word.lower() in text.lower() for word in np.atleast_1d(choice)) for choice in words)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case(case, load, monkeypatch, tmp_path):
    """Where a refusal would be right too, the input must be served."""
    monkeypatch.chdir(case)
    expected = json.loads((case / "expected.json").read_text())
    command, path, *flags = expected["args"]
    result = CliRunner().invoke(app, expected["args"], catch_exceptions=False)
    if command == "recipe":
        assert has_words(result.stdout, expected["prints"])
        return
    report = json.loads(result.stdout)
    problems = " ".join(f"{each['file']}: {each['message']}" for each in report["problems"])
    problems = problems.replace(str(case), "")
    assert result.exit_code == ("serve" not in expected), problems
    if "serve" not in expected:
        assert has_words(problems, expected["message"])
        return
    assert has_words(problems, expected.get("notice", []))
    pairs = zip(flags[::2], flags[1::2], strict=False)
    settings = dict(value.split("=") if flag == "--option" else (flag[2:], value) for flag, value in pairs)
    assert_serves(dataset := load(Path(path), **settings), report, expected["serve"])
    if {"masks", "keypoints", "trained_boxes"} & set(expected["serve"]):
        assert_batches(path, expected, tmp_path)
    groups = dict(zip((name.rpartition("/")[2] for name in dataset.names), dataset.groups, strict=True))
    sides = [{groups[stem] for stem in stems} for stems in expected.get("same_side", ())]
    assert [len(side - {0}) for side in sides] == [1] * len(set().union(*sides))


def assert_batches(path, expected, tmp_path):
    """What a job gets."""
    wanted, recipe = expected["serve"], expected.get("recipe", UNCHANGED)
    kinds = {kind: kind in wanted for kind in ("masks", "keypoints")}
    with augfeed.local(
        path, recipe=recipe, batch_size=1, state_dir=tmp_path, progress=False, **kinds
    ) as loader:
        batches = {loader.sample_names[batch["ids"][0]].rpartition("/")[2]: batch for batch in loader}
        classes = loader.classes
    if "trained_boxes" in wanted:
        assert sum(len(batch["boxes"]) for batch in batches.values()) == wanted["trained_boxes"]
    for stem, masks in wanted.get("masks", {}).items():
        rows = zip(batches[stem]["labels"], batches[stem]["masks"], masks, strict=True)
        for label, mask, (name, area, *bounds) in rows:
            x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
            assert (classes[label], mask.sum()) == (name, pytest.approx(area, rel=0.05))
            # The last pixel's centre may lie outside a pointed polygon.
            assert [x, y, x + width, y + height] == pytest.approx(bounds, abs=1)
    for stem, points in wanted.get("keypoints", {}).items():
        height, width = batches[stem]["sizes"][0]
        np.testing.assert_allclose(batches[stem]["keypoints"] * [width, height, 1], points, atol=1e-3)


def assert_serves(dataset, report, wanted):
    assert report["samples"] == len(dataset.names) == np.max(wanted["samples"])
    if "classes" in wanted:
        assert dataset.classes[1:] == wanted["classes"]
    stems = [name.rpartition("/")[2] for name in dataset.names]
    for stem, boxes in wanted.get("boxes", {}).items():
        at = stems.index(stem)
        assert boxes_of(dataset, at) == [tuple(box[:5]) for box in boxes]
        difficult = dataset.boxes.difficult[slice(*dataset.boxes.offsets[at : at + 2])]
        assert difficult.tolist() == ["difficult" in box[5:] for box in boxes]
    sample = sample_of(dataset)
    if "truth" in wanted:
        assert sample.truth[:, 0, 0].tolist() == wanted["truth"]
    assert np.ptp(sample.images[0]) >= wanted.get("spread", 0)
