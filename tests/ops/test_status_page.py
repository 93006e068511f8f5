"""The status page in Chromium, on a desktop and on a phone."""

import os
import re
import shutil
import signal
import time

import pytest
from selenium.webdriver import ActionChains, Keys

from augfeed import Loader, SampleError
from augfeed.batches.finishing import Finish
from tests.feeders import feed, write_yaml
from tests.harness import AUGFEED, eventually, free_address
from tests.harness.probes import SlowOpen, slowed_program
from tests.ops.browser import chromium
from tests.server.datasets.helpers import CAT, write_voc
from tests.server.monitoring.helpers import HOSTILE, TOKEN, get, training, work_of, write_blemished
from tests.server.test_drawn_instances import assert_drawn, picture_at, write_shapes

FEED = "<b>a&b=c</b> #?"
LONG = "coco2017_train_with_objects365_pseudolabels_and_large_scale_jitter_v2"
RUN = "rtdetr-r50vd-6x-coco-lr0.0001-bs16-ema0.9999-warmup500-seed"
# Elements whose text is cut off, lies outside the page, or is a figure broken in two.
MISFITS = """[...document.querySelectorAll('td, h3, code, p, figcaption')].filter((each) => {
  const range = document.createRange();
  range.selectNodeContents(each);
  const isBroken = /^[\\d,.%]+$/.test(each.textContent) && range.getClientRects().length > 1;
  const isCut = each.scrollWidth > each.clientWidth + 1 && each.clientWidth;
  return isBroken || isCut || each.getBoundingClientRect().right > document.documentElement.clientWidth;
}).map((each) => each.textContent)"""
# Clicks what lies at an element's middle, and says whether that is the element.
CLICK = """const aim = document.querySelector(arguments[0]);
aim.scrollIntoView({block: 'nearest'});
const {x, y, width, height} = aim.getBoundingClientRect();
const hit = document.elementFromPoint(x + width / 2, y + height / 2);
hit?.click();
return aim.contains(hit)"""


class Page:
    def __init__(self, browser, width):
        self.browser, self.width = browser, width
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def open(self, feeder):
        self.url = feeder.metrics_url.removesuffix("metrics")
        self.browser.get(feeder.page_url)

    def ask(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def each(self, selector, expression="each.textContent"):
        return self.ask(f"[...document.querySelectorAll(`{selector}`)].map((each) => {expression})")

    def await_text(self, selector, text):
        eventually(lambda: any(text in each for each in self.each(selector)))

    def click(self, selector):
        """In one script, since the page may move between the driver's aim and its click."""
        assert self.browser.execute_script(CLICK, selector), f"something covers {selector}"

    def enlarge(self, sample):
        self.click(sample)
        eventually(lambda: set(self.each("dialog[open] img", "each.complete")) == {True})

    def copied(self, button):
        self.browser.find_element("css selector", button).click()  # only a real click may copy
        self.ask("document.body.append(Object.assign(document.createElement('textarea'), {id: 'pasted'}))")
        self.ask("document.querySelector('#pasted').focus()")  # a click would miss it as pictures arrive
        ActionChains(self.browser).key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
        return self.each("#pasted", "(each.remove(), each.value)")[0]

    def assert_fits(self):
        assert self.ask("document.documentElement.scrollWidth") <= self.width
        assert self.ask(MISFITS) == []


at_both_widths = pytest.mark.parametrize("page", [1200, 390], indirect=True)


@pytest.fixture
def page(request, stack):
    return Page(stack.enter_context(chromium()), getattr(request, "param", 1200))


@pytest.fixture
def serve_feeds(serve, tmp_path):
    return lambda feeds, *more, **keywords: serve(
        "--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}), *more, **keywords
    )


def test_names_stay_text_and_the_page_needs_the_token(serve_ssd, page, tmp_path):
    def unlock(token):
        field = page.browser.find_element("id", "token")
        field.clear()
        field.send_keys(token, "\n")

    (tmp_path / "token").write_text(TOKEN)
    page.open(feeder := serve_ssd("--name", FEED, "--token-file", tmp_path / "token"))
    page.await_text("#verdict", "This needs the feeder's token")
    unlock("wrong")
    page.await_text("#verdict", "That token is wrong.")
    assert page.each("td, img") == []
    unlock(TOKEN)
    page.await_text("#verdict", "No trainer is connected.")
    with training(feeder.address, 0.1, token=TOKEN, trainer=HOSTILE):
        page.await_text("#jobs", HOSTILE.replace("\x1b", r"\x1b"))
        eventually(lambda: page.ask("document.querySelector('#jobs path').getBBox().width") >= 3)
        assert page.each("td img, b") == []
        assert eventually(lambda: page.each(".grid img", "each.naturalWidth")) == [64] * 6
    assert (page.browser.title, page.browser.current_url) == ("augfeed", page.url)
    assert TOKEN not in page.browser.page_source
    loaded = page.ask("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert {url.startswith(page.url) for url in loaded} == {True}
    assert [
        entry for entry in page.browser.get_log("browser") if not re.search("401|503", entry["message"])
    ] == []
    feeder.stop()
    page.await_text("#verdict", "The feeder does not answer.")


def test_the_address_in_the_log_opens_the_page_and_leaves_no_token_in_sight(feeder, page):
    page.open(feeder)
    page.await_text("#address", feeder.address)
    assert page.browser.current_url == page.url
    page.browser.refresh()
    page.await_text("#address", feeder.address)
    assert feeder.token not in page.browser.page_source


@at_both_widths
def test_it_says_how_to_connect_and_keeps_long_names_apart(serve_feeds, page, data, stack):
    page.open(feeder := serve_feeds({LONG: feed(data / "ssd.yaml", data / "voc")}))
    page.await_text("#address", feeder.address)
    page.await_text(".facts", "Detection data from voc: VOC")
    page.await_text(
        ".facts", "Recipe ssd.yaml, train phase: 64 \N{MULTIPLICATION SIGN} 48 pixels, 37 samples an epoch"
    )
    line = f"import augfeed\nloader = augfeed.Loader('{feeder.address}', feed='{LONG}')"
    assert page.copied(".feed .bar button") == line

    jobs = [{"trainer": f"{RUN}{seed}", "seed": seed} for seed in (1, 2, 2)]
    jobs += [{"trainer": f"node-{rank}", "rank": rank, "world_size": 4} for rank in range(4)]
    for options in jobs:
        stack.enter_context(training(feeder.address, 0.5, batch_size=4, **options))
    names = ["node-0 and 3 more", f"{RUN}1", f"{RUN}2 (2 jobs of this name)"]
    eventually(lambda: page.each("#jobs td:first-child") == names)
    page.ask("getSelection().selectAllChildren(document.querySelectorAll('#jobs td:first-child')[1])")
    stack.enter_context(training(feeder.address, 3, trainer="a slow newcomer", batch_size=1))
    page.await_text("#jobs", "a slow newcomer")
    eventually(lambda: re.fullmatch(r"0\.[1-4]\d?", page.each("#jobs [data-column='Samples/s']")[1]))
    time.sleep(2)
    assert page.ask("getSelection().toString()").strip() == f"{RUN}1"
    page.assert_fits()


@at_both_widths
def test_pictures_can_be_read_paused_and_enlarged(serve_feeds, page, data, tmp_path, stack):
    for file in shutil.copytree(data / "voc", tmp_path / "voc").glob("Annotations/*"):
        file.write_text(re.sub("<name>.*</name>", "<name>Waschbär 猫</name>", file.read_text()))
    mount, storage = shutil.copytree(data / "voc", tmp_path / "mount"), SlowOpen(tmp_path)
    feeds = {
        "a-hung": feed(data / "ssd.yaml", mount),
        "boxes": feed(data / "ssd.yaml", "voc"),
        "stereo": feed(data / "stereo.yaml", data / "stereo"),
    }
    feeder = serve_feeds(feeds, "--cache", 0, env=storage.env)
    storage.set(hang="mount/JPEGImages")
    before = work_of(feeder)
    page.open(feeder)
    page.await_text(".tag", "Waschbär 猫")
    page.await_text("figcaption", "Disparity, 0 to ")
    assert page.each(".pair figcaption")[:2] == ["Left", "Right"]
    assert page.each("figcaption img", "each.naturalWidth > 0") == [True, True]
    # A sound feed has a note too, while a drawing is slow.
    eventually(lambda: [bool(note) for note in page.each(".note")] == [True, False, False])
    assert min(page.each(".picture img", "each.width")) >= 150
    page.assert_fits()
    assert work_of(feeder) == before
    stack.enter_context(training(feeder.address, 0.2, feed="boxes"))

    def shown():
        return page.each("[data-key=boxes] img", "each.src")

    page.click("#pause")
    before = shown()
    time.sleep(8)
    assert shown() == before
    name = page.each("[data-key=boxes] .sample > :first-child")[0]
    assert re.match(r"0000\d\d", name)
    page.enlarge("[data-key=boxes] .sample")
    assert page.each("dialog[open] :is(h2, h3)") == [name, "Original", "Augmented"]
    original, augmented = page.each("dialog .picture img", "[each.naturalWidth, each.width]")
    assert original[0] >= 375
    assert augmented[1] > 1.5 * page.each("[data-key=boxes] img", "each.width")[0]
    page.click("dialog button")
    page.click("#pause")
    eventually(lambda: shown() != before)


@at_both_widths
def test_a_feeds_problems_are_listed(serve_feeds, page, data, tmp_path):
    sets = {"blemished": write_blemished(tmp_path / "set"), "whole": data / "voc"}
    page.open(serve_feeds({name: feed(data / "ssd.yaml", path) for name, path in sets.items()}))
    page.await_text(".problems", "box-clipped")
    assert page.each(
        ".problems tbody tr", "[...each.children].slice(0, 3).map((cell) => cell.textContent)"
    ) == [
        ["box-without-area", "dropped", "1 object"],
        ["box-clipped", "repaired", "2 objects"],
    ]
    page.await_text(".problems td.name", "A box has no width or no height")
    assert page.each(".problems", "each.hidden") == [False, True]
    page.assert_fits()


def test_the_verdict_measures_first_and_then_keeps_to_one_remedy(serve_ssd, page, stack):
    page.open(feeder := serve_ssd("--workers", 1, program=slowed_program(20)))
    page.await_text("#verdict", "No trainer is connected.")
    time.sleep(4)
    stack.enter_context(training(feeder.address, 0, batch_size=8, transport="grpc", trainer="starved"))
    page.await_text("#verdict.measuring", "Measuring.")
    page.await_text("#verdict.ill", "starved waits")
    causes = set()
    for _ in range(16):
        causes.add(page.each("#verdict")[0].partition("; ")[2].partition(":")[0])
        time.sleep(0.5)
    assert causes == {"rendering is the limit"}


@at_both_widths
def test_the_verdict_turns_when_a_feed_can_read_nothing(serve, page, data, tmp_path):
    dataset = shutil.copytree(data / "voc", tmp_path / "voc")
    page.open(feeder := serve(dataset, "--recipe", data / "ssd.yaml", "--name", "lost", "--cache", 0))
    page.await_text("#verdict.well", "No trainer is connected.")
    shutil.rmtree(dataset / "JPEGImages")
    with pytest.raises(SampleError), Loader(feeder.address) as loader:
        next(iter(loader))
    page.await_text("#verdict.ill", "No file of feed lost can be read")
    page.await_text(".note", "cannot read sample")
    page.assert_fits()


def test_pictures_and_their_caption_always_agree(serve_feeds, page, data, tmp_path):
    def await_pictures(caption, width):
        """Both are read at one moment."""

        def is_shown():
            text, *widths = page.each(".caption, .grid img", "each.naturalWidth ?? each.textContent")
            expected = 96 if "yolox" in text else 64 if "ssd.yaml" in text or "reload" in text else 300
            assert set(widths) <= {expected}, text
            return caption in text and widths == [width] * 6

        eventually(is_shown)

    page.open(feeder := serve_feeds({"voc": feed(data / "ssd.yaml", data / "voc")}))
    page.await_text(".facts", "Recipe ssd.yaml")  # until then there is no caption to read
    own = {"recipe": "yolox", "override": {"size": 96, "multi_scale": None}, "trainer": "other"}
    with training(feeder.address, 0.1, **own):
        await_pictures(
            'The last samples of other, with its own feed: recipe="yolox", override={"size": 96', 96
        )
        page.await_text("#jobs", 'voc (recipe="yolox", override={"size": 96')
    await_pictures("The feed's first samples, under recipe ssd.yaml.", 64)
    with training(feeder.address, 0.1, trainer="old"):
        write_yaml(tmp_path / "feeds.yaml", {"feeds": {"voc": feed("ssd300", data / "voc")}})
        feeder.process.send_signal(signal.SIGHUP)
        page.await_text("#jobs", "voc (from before a reload)")
        page.await_text(".facts", "Recipe ssd300")
    await_pictures("The feed's first samples, under recipe ssd300.", 300)


@at_both_widths
def test_names_can_be_told_apart_hidden_and_zoomed_past(serve_feeds, page, data, tmp_path):
    write_voc(tmp_path / "one", ("a very long name " * 4, *CAT[1:]))
    feeds = {name: feed("ssd300", tmp_path / "one", phase="test") for name in ("a b", "a  b")}
    page.open(serve_feeds(feeds | {"stereo": feed(data / "stereo.yaml", data / "stereo")}))
    page.await_text(".facts", "pixels, 1 sample an epoch")
    page.await_text("figcaption", "Disparity")  # the last feed's, after which nothing moves
    assert page.each(".feed > h3", "each.innerText")[:2] == ["a  b", "a b"]
    assert page.copied(".feed .bar button").endswith("feed='a  b')")
    page.await_text(".hint", "in Python")
    page.await_text(".tag", "\N{HORIZONTAL ELLIPSIS}")
    page.enlarge(".sample")
    (width, *_), shown = page.each("dialog .picture img", "each.width"), "each.checkVisibility()"
    page.browser.find_element("id", "zoom").send_keys(Keys.RIGHT * 3)
    assert page.each("dialog .picture img", "each.width")[0] > 3.5 * width
    assert all(page.each("dialog .tag", shown))
    page.click("dialog .labels")
    assert set(page.each(".tag", shown)) == {False}
    page.click("dialog button")
    page.enlarge(".pair")
    page.browser.find_element("id", "zoom").send_keys(Keys.END)
    assert page.each("dialog", "(each.scrollTop = 9999, each.scrollTop)")[0] > 0
    assert page.each("dialog button", "each.getBoundingClientRect().top")[0] > 0


def test_a_jobs_subset_shows_and_its_pictures_keep_their_masks(serve, page, tmp_path, stack):
    dataset, recipe = write_shapes(tmp_path)
    page.open(feeder := serve(dataset, "--recipe", recipe, "--name", "coco"))
    stack.enter_context(training(feeder.address, 0.2, subset=":1", batch_size=1, trainer="part"))
    page.await_text("#jobs", 'coco (subset=":1")')
    page.await_text(".caption", "The last samples of part, with its own feed")
    assert_drawn(picture_at(page.each(".grid img", "each.src")[0]), mirrored=True)


def test_a_job_that_has_uint8_is_not_told_to_take_less(serve_ssd, page, monkeypatch):
    apply = Finish.apply
    monkeypatch.setattr(Finish, "apply", lambda *arguments: (time.sleep(0.05), apply(*arguments)))
    page.open(feeder := serve_ssd())
    for dtype, remedy in {"float32": "ask for a smaller dtype", "uint8": "give it more CPU time"}.items():
        with training(feeder.address, 0, dtype=dtype, trainer=dtype):
            page.await_text("#verdict", f"copy out of shared memory is the limit: {remedy}")


def test_a_feeder_that_starts_says_so(page, daemon, data, tmp_path):
    os.mkfifo(recipe := tmp_path / "ssd.yaml")  # the feed cannot open until this is written
    ports = "--listen", free_address(), "--metrics", (metrics := free_address()), "--insecure"
    daemon(*AUGFEED, "serve", data / "voc", "--recipe", recipe, *ports, "--state-dir", tmp_path / "state")
    eventually(lambda: get(f"http://{metrics}", "/healthz")[0] == 200)
    page.browser.get(f"http://{metrics}/")
    page.await_text("#verdict", "The feeder is starting")


def test_a_gpu_feeder_shows_its_device_and_its_pictures(gpu_feeder, page):
    page.open(gpu_feeder)
    with training(gpu_feeder.address, 0.1, trainer="on-gpu"):
        page.await_text("#summary", "device cuda")
        page.await_text("#jobs", "on-gpu")
        page.await_text(".caption", "The last samples of on-gpu")
        eventually(lambda: page.each(".grid img", "each.naturalWidth") == [64] * 6)
        page.assert_fits()


def test_each_replica_shows_its_part_of_a_job(serve_ssd, page, stack):
    replicas = [serve_ssd("--workers", 1) for _ in range(2)]
    stack.enter_context(training([each.address for each in replicas], 0.1, trainer="shared", batch_size=16))
    for replica in replicas:
        page.open(replica)
        page.await_text("#address", replica.address)
        page.await_text("#jobs", "shared")
        page.await_text(".caption", "The last samples of shared")


def test_starved_ranks_are_counted_and_get_one_sentence_for_a_minute(serve_ssd, page, stack):
    page.open(feeder := serve_ssd("--workers", 1, program=slowed_program(20)))
    page.await_text("#verdict", "No trainer is connected.")
    for rank in range(7):
        options = {"rank": rank, "world_size": 8, "batch_size": 2, "trainer": f"node-{rank}"}
        stack.enter_context(training(feeder.address, 0, **options))
    page.await_text("#jobs", "0-6 (7 of 8)")
    time.sleep(15)  # until the figures no longer cover the ranks' arrival
    said = set()
    for _ in range(60):
        said.update(page.each("#verdict"))
        time.sleep(1)
    assert len(said) == 1, said
    assert re.match(r"node-0 and 6 more wait \d+% of the time; rendering is the limit", said.pop())
