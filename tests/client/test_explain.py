"""`explain` tells how a sample was made, and its flags make `augfeed preview` draw that very sample."""

import re
import shlex

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from augfeed import OptionError
from augfeed_server.cli import app
from augfeed_server.commands.preview import preview_rows
from augfeed_server.datasets import Source
from augfeed_server.feeds.opening import FeedConfig, FeedOpener
from augfeed_server.sources.cache import DecodedCache
from tests.feeders import SAMPLES, augfeed, feed, take, write_yaml

STEPS = [
    {"resize": {"size": [100, 50]}},
    {"brightness": {"p": 1, "low": 0.5, "high": 0.5}},
    {"vertical_flip": {"p": 0}},
    {"flip": {"p": 1}},
    {"mixup": {"p": 1, "partner": [{"resize": {"size": [100, 50]}}]}},
]


def flags_of(text):
    return shlex.split(text.splitlines()[-1])


def test_it_names_the_files_and_what_each_step_did(connect, data):
    loader = connect(recipe={"train": {"steps": STEPS}}, batch_size=3, seed=4, with_plans=True)
    loader.set_epoch(2)
    batch = take(loader, 2)[1]
    text, (height, width) = loader.explain(batch, 1), batch["sizes"][1]
    own, partner = (loader.sample_names[each] for each in batch["plans"]["sources"][1])
    assert text.startswith(
        f"{own}: position 4 of epoch 2, with seed 4\nFiles:\n  {data}/voc/JPEGImages/{own}.jpg\n"
    )
    assert f"{partner}.jpg, as a partner" in text
    assert f"  resize: {width}x{height} to 100x50; scaled {100 / width:.3g} x {50 / height:.3g}\n" in text
    assert "  brightness: brightness x 0.5\n  flip: mirrored left to right\n  mixup: " in text
    assert re.search(r"the partner's share 0\.5.*\n    mixup\.1\.resize_2: ", text)
    assert "vertical_flip:" not in text.rpartition("To draw it")[0]


@pytest.mark.parametrize("name", ["ssd", "stereo"])
def test_caffes_recipes_give_their_numbers(connect, name):
    loader = connect(name)
    text = loader.explain(next(iter(loader)), 0)
    assert ("coefficients: " if name == "stereo" else "mirror: ") in text
    assert len(text.split("Files:\n")[1].split("Draws:")[0].splitlines()) >= (3 if name == "stereo" else 1)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 3, "rank": 1, "world_size": 2},
        {"batch_size": 5, "rank": 2, "world_size": 3, "shuffle": False, "subset": ":9"},
        {"batch_size": 3, "recipe": "yolox", "override": {"size": 128}, "epochs": 8, "subset": "1:"},
    ],
    ids=["ranks", "filler", "multi-scale"],
)
def test_preview_draws_the_picture_that_the_job_got(connect, data, tmp_path, options):
    loader = connect(seed=7, dtype="uint8", channels="bgr", **options)
    loader.set_epoch(3)
    *_, batch = loader
    flags = flags_of(loader.explain(batch, 2))
    given = dict(zip(flags[::2], flags[1::2], strict=True))
    assert (given["--sample"], given["--epoch"]) == (loader.sample_names[batch["ids"][2]], "3")
    command = "preview", data / "voc", "--recipe", data / "ssd.yaml", "--plain", "-o", tmp_path / "one.png"
    assert CliRunner().invoke(app, [*map(str, command), *flags]).exit_code == 0
    np.testing.assert_array_equal(cv2.imread(str(command[-1])), batch["images"][2].transpose(1, 2, 0))


def test_each_repeat_of_a_sample_in_a_mix_is_drawn_as_it_was_served(serve, connect, data, tmp_path):
    mixed = feed(data / "ssd.yaml", data / "voc")
    mixed["datasets"][0]["repeat"] = 3
    config = write_yaml(tmp_path / "feeds.yaml", {"feeds": {"mixed": mixed}})
    address, output = serve("--config", config).address, tmp_path / "one.png"
    loader = connect("mixed", address, batch_size=3 * SAMPLES, dtype="uint8", channels="bgr")
    batch, command = next(iter(loader)), ["preview", "--config", str(config), "--plain", "-o", str(output)]
    rows = np.flatnonzero(batch["ids"] == batch["ids"][0]).tolist()
    assert len(rows) == 3
    for row in rows:
        assert CliRunner().invoke(app, command + flags_of(loader.explain(batch, row))).exit_code == 0
        np.testing.assert_array_equal(cv2.imread(str(output)), batch["images"][row].transpose(1, 2, 0))
    command += "--sample", loader.sample_names[batch["ids"][0]]
    assert "several times: give --position" in str(CliRunner().invoke(app, command).exception)
    assert "is not at --position 999" in str(
        CliRunner().invoke(app, [*command, "--position", "999"]).exception
    )


def test_a_named_sample_is_drawn_with_the_partners_that_it_shows(connect, data, tmp_path):
    recipe = {"size": 64, "train": {"steps": [{"mosaic": {}}, STEPS[0], STEPS[-1]]}}
    loader = connect(recipe=recipe, with_plans=True)
    own, *partners = (
        loader.sample_names[each] for each in next(iter(loader))["plans"]["sources"][0] if each >= 0
    )
    config = FeedConfig("preview", str(write_yaml(tmp_path / "mosaic.yaml", recipe)), [Source(data / "voc")])
    rows = dict(preview_rows(FeedOpener(tmp_path, DecodedCache(0)).open(config), 0, 1, sample=own))
    assert len(partners) > 1
    assert [tile.caption for tile in rows["Partners"]] == list(dict.fromkeys(partners))
    assert [tile.image.shape for tile in rows["Partners"]] == [
        cv2.imread(f"{data}/voc/JPEGImages/{tile.caption}.jpg").shape for tile in rows["Partners"]
    ]


def test_the_command_takes_those_flags_and_refuses_an_unknown_sample(connect, data, tmp_path):
    loader = connect(subset="1:")
    command = "preview", data / "voc", "--recipe", data / "ssd.yaml", "-o", tmp_path / "one.png"
    done = augfeed(*command, *flags_of(loader.explain(next(iter(loader)), 0)))
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "one.png").exists()
    assert "there is no sample 'nothing'" in augfeed(*command, "--sample", "nothing").stderr


def test_a_config_gives_joined_and_test_feeds_and_another_feed_is_refused(serve, connect, data, tmp_path):
    feeds = {
        "joined": feed(data / "ssd.yaml", data / "voc", data / "voc"),
        "test": feed(data / "ssd.yaml", data / "voc", phase="test"),
    }
    config = write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds})
    training = connect("joined", serve("--config", config).address)

    def preview(loader, *arguments):
        flags = flags_of(loader.explain(next(iter(loader)), 0))
        return CliRunner().invoke(app, ["preview", *map(str, (*arguments, "-o", tmp_path / "a.png")), *flags])

    alone = data / "voc", "--recipe", data / "ssd.yaml"
    assert preview(training, "--config", config).exit_code == 0
    assert "not the job's feed (a change in the data" in str(preview(training, *alone).exception)
    with training.validation(feed="test") as validation:
        assert preview(validation, "--config", config).exit_code == 0
        assert preview(validation, *alone).exit_code == 0


def test_only_a_row_of_its_own_batch_is_explained(connect):
    loader = connect(batch_size=2)
    batch = next(iter(loader))
    for wrong, row in ((batch, 2), (dict(batch), 0), (next(iter(connect("stereo"))), 0)):
        with pytest.raises(OptionError):
            loader.explain(wrong, row)
