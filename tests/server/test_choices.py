"""Jobs that make their own choices on one feeder, and a reload beside them."""

import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from augfeed import Loader, MismatchError, OptionError, RefusedError
from augfeed_server.datasets import Source
from augfeed_server.demo import scenes
from augfeed_server.feeds.opening import FeedConfig, FeedOpener
from augfeed_server.feeds.subsets import subset_of
from augfeed_server.sources.cache import DecodedCache
from tests.feeders import SAMPLES, SMALL_SSD, augfeed, digests, epochs, feed, ids, take, write_yaml
from tests.harness import eventually

WIDTH = "transform_param.resize_param.width"
DECODED = {"name": "augfeed_stage_seconds_count", "stage": "decode"}


def small_ssd(width):
    resize = {"height": 48, "width": width}
    return {"preset": "ssd300", "train": {"detection": {"transform_param": {"resize_param": resize}}}}


def names(loader):
    return [loader.sample_names[index] for index in ids(loader)]


def pictures(loader):
    """What a feed of only these samples would give too, though it numbers them otherwise."""
    return [
        (
            loader.sample_names[index],
            batch["images"][row].tobytes(),
            batch["boxes"][batch["box_image"] == row].tobytes(),
        )
        for batch in take(loader, 2 * len(loader))
        for row, index in enumerate(batch["ids"])
    ]


def test_eight_jobs_beside_a_reload_get_the_bytes_of_feeds_of_their_own(serve, connect, data, tmp_path):
    config = write_yaml(tmp_path / "feeds.yaml", {"feeds": {"ssd": feed(data / "ssd.yaml", data / "voc")}})
    shared = serve("--config", config, "--workers", 4)
    choices = {32: ":50%", 40: "50%:", 56: ":16", 72: None}
    jobs = {
        (width, seed): connect(
            address=shared.address, override={WIDTH: width}, subset=subset, seed=seed, batch_size=3
        )
        for width, subset in choices.items()
        for seed in (0, 1)
    }
    alone = {}
    for width, subset in choices.items():
        (tmp_path / f"{width}.txt").write_text("\n".join(names(connect(subset=subset))))
        dataset = {"path": str(data / "voc"), "include": f"{width}.txt"}
        recipe = write_yaml(tmp_path / f"{width}.yaml", small_ssd(width))
        alone[str(width)] = {"recipe": str(recipe), "datasets": [dataset]}
    write_yaml(config, {"feeds": {"ssd": feed(tmp_path / "32.yaml", data / "voc"), **alone}})
    with ThreadPoolExecutor(9) as threads:
        reloaded = threads.submit(augfeed, "reload", shared.address)
        before = dict(zip(jobs, threads.map(pictures, jobs.values()), strict=True))
    assert reloaded.result().stdout == f"{shared.address}: added 32, 40, 56, 72; changed ssd\n"
    for (width, seed), loader in jobs.items():
        assert before[width, seed] == pictures(connect(str(width), shared.address, seed=seed, batch_size=3))
        loader.set_epoch(0)  # opens its streams again
        assert pictures(loader) == before[width, seed]
    assert shared.metric(**DECODED) == SAMPLES


def test_shares_are_disjoint_and_complete_and_new_files_move_no_sample(serve, connect, data, tmp_path):
    scenes.write_detection(tmp_path / "voc", 2 * SAMPLES)
    grown = serve(tmp_path / "voc", "--recipe", data / "ssd.yaml", "--name", "ssd")
    (low, high), (more_low, more_high) = (
        [names(connect(address=address, subset=subset)) for subset in (":10%", "10%:")]
        for address in (None, grown.address)
    )
    assert sorted(low + high) == sorted(connect().sample_names)
    assert 0 < len(low) < len(high)
    assert set(low) <= set(more_low)
    assert set(high) <= set(more_high)
    assert len(more_low + more_high) == len({*more_low, *more_high}) == 2 * SAMPLES


def test_samples_of_one_name_in_several_datasets_stay_on_one_side(data, tmp_path):
    config = FeedConfig("twice", "ssd300", [Source(data / "voc")] * 2)
    (opened,) = FeedOpener(tmp_path, DecodedCache(0)).open_all([config], ())
    first, second = subset_of(opened.data, ":50%", ()).reshape(2, SAMPLES).tolist()
    assert first == second
    assert subset_of(opened.data, "", ["000002#2"]).nonzero()[0].tolist() == [SAMPLES + 1]


def test_counts_and_names_choose_samples_too(connect):
    every = connect().sample_names
    assert names(connect(subset="3:7", shuffle=False)) == list(every[3:7])
    assert names(connect(subset=[every[9], every[2]], shuffle=False)) == [every[2], every[9]]


def test_the_other_phase_and_another_recipe_are_those_feeds(feeder):
    test = epochs(feeder.address, 1, feed="ssd-test")
    assert epochs(feeder.address, 1, feed="ssd300", phase="test") == test
    assert epochs(feeder.address, 1, feed="ssd", recipe="ssd300", phase="test") == test
    assert epochs(feeder.address, 1, feed="ssd300", recipe=SMALL_SSD) == epochs(feeder.address, 1, feed="ssd")
    crop = {"first.crop_width": 128, "first.crop_height": 64, "batch_size": 4}
    stereo = epochs(feeder.address, feed="stereo")
    assert epochs(feeder.address, feed="stereo-test", phase="train", override=crop) == stereo


def test_a_damaged_sample_is_replaced_from_its_own_subset(serve, data, connect, tmp_path):
    voc = shutil.copytree(data / "voc", tmp_path / "voc")
    first, _, third, *_ = sorted((voc / "JPEGImages").iterdir())
    first.write_bytes(first.read_bytes()[:700])
    own = serve(voc, "--recipe", data / "ssd.yaml")
    loader = connect(address=own.address, subset=[first.stem, third.stem], shuffle=False)
    assert names(loader) == [third.stem] * 2


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"override": {"transform_parm.mirror": False}}, "transform_parm.*transform_param"),
        ({"override": {WIDTH: 100_000}}, "width is 100000"),
        ({"override": {WIDTH: 4000, WIDTH.replace("width", "height"): 4000}}, "make the output smaller"),
        ({"override": {"transform_param.mean_file": "mean.binaryproto"}}, "cannot set mean_file"),
        ({"recipe": "../ssd.yaml"}, "preset.*ssd300"),
        ({"recipe": "flownet"}, "is for .*flow.*this is detection data"),
        ({"subset": "10%"}, "subset is '10%': give shares"),
        ({"subset": ":101%"}, "up to 100%"),
        ({"subset": "50%:50%"}, "holds none of the 37"),
        ({"subset": ["nobody"]}, "names 'nobody', which the dataset does not have"),
        ({"masks": True}, "only step recipes.* serve masks"),
        ({"recipe": "lsj", "masks": True}, "has no masks"),
    ],
)
def test_a_wrong_choice_is_named_with_its_feed(connect, choices, message):
    with pytest.raises(OptionError, match=f"feed ssd: .*{message}"):
        connect(**choices)


def test_choices_are_limited_and_leave_nothing_behind(serve_ssd, connect, monkeypatch):
    for module in ("lane", "receiver"):  # a job's place is free only once the feeder has ended its stream
        monkeypatch.setattr(f"augfeed.stream.{module}.GOODBYE_SECONDS", 30)
    own = serve_ssd("--max-derived-feeds", 2, "--workers", 1)
    held = [connect(address=own.address, trainer="job", override={WIDTH: width}) for width in (8, 9, 9)]
    with pytest.raises(RefusedError, match=r"feed ssd: jobs already use 2 .*--max-derived-feeds"):
        connect(address=own.address, subset=":3")
    assert take(connect(address=own.address, trainer="job"), 1)

    def series():
        samples = (
            sample for sample in own.samples() if sample.name != "augfeed_jobs"
        )  # it names the choices
        return {(sample.name, *sorted(sample.labels.items())) for sample in samples}

    eventually(lambda: ("augfeed_feed_unreadable", ("feed", "ssd")) in series())  # set by a periodic check
    before = series()
    held[0].close()
    for width in range(10, 40):
        with Loader(own.address, trainer="job", override={WIDTH: width}, batch_size=2) as loader:
            assert next(iter(loader))["images"].shape[3] == width
    assert series() == before
    assert sum(sample.name == "augfeed_jobs" for sample in own.samples()) == 1


def test_recipes_from_jobs_can_be_forbidden_while_subsets_stay(serve_ssd, connect):
    own = serve_ssd("--no-job-recipes")
    with pytest.raises(OptionError, match="start it with --job-recipes"):
        connect(address=own.address, override={WIDTH: 8})
    assert len(names(connect(address=own.address, subset=":3", phase="test"))) == 3


def test_a_wrong_config_changes_nothing_and_sighup_takes_a_right_one(serve, connect, data, feeder, tmp_path):
    def configure(**feeds):
        return write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds})

    ssd = feed(data / "ssd.yaml", data / "voc")
    own = serve("--config", configure(ssd=ssd))
    running, expected = connect(address=own.address), epochs(feeder.address, feed="ssd")
    configure(first=ssd, second=feed("ssd300", tmp_path / "missing"))
    done = augfeed("reload", own.address)
    assert done.returncode == 1
    assert re.fullmatch(
        r"error: .*nothing has changed: feed second: .*missing: no such file.*\n", done.stderr
    )
    assert epochs(own.address) == expected

    configure(ssd=ssd)
    own.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reloaded: no feed changed" in own.log)
    state = running.state_dict()
    configure(ssd=feed("ssd300", data / "voc"))
    own.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reloaded: changed ssd" in own.log)
    with pytest.raises(MismatchError):
        connect(address=own.address).load_state_dict(state)
    configure(other=ssd)
    own.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reloaded: added other; removed ssd" in own.log)
    running.set_epoch(1)
    assert digests(running) == expected[SAMPLES:]
