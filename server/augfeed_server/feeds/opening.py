"""Opens feeds: finds their datasets, reads their recipes, and checks that the two fit."""

import contextlib
import dataclasses
import logging
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, cast

from augfeed_augment.cpu.jit import Array
from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import Phase, RecipeError, load_recipe
from augfeed_augment.recipes.errors import prefixed
from augfeed_augment.recipes.overrides import override_recipe
from augfeed_protos.v1.recipe_pb2 import Recipe
from augfeed_server import datasets
from augfeed_server.datasets import Dataset, DatasetError, Source, Task
from augfeed_server.datasets.decode.shrinking import shrinking_advice
from augfeed_server.datasets.index.index import Index
from augfeed_server.datasets.truth.digest import Truth, truth_of
from augfeed_server.feeds.beside_training import compare_with_training
from augfeed_server.feeds.building import Design, Serving, build_feed, recipe_digest
from augfeed_server.feeds.data import FeedData
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.means import MeanStore, estimate_mean, without_mean
from augfeed_server.feeds.recipe_problems import RECIPE_LOG, load_with_problems
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.device import Device
from augfeed_server.storage.disk_cache import DiskCache
from augfeed_server.storage.repacking import copies_in
from augfeed_server.system.errors import SetupError

log = logging.getLogger(__name__)

OnError = Literal["replace", "fail"]


@dataclass(frozen=True)
class FeedConfig:
    name: str
    recipe: str
    sources: Sequence[Source] = ()  # none: the recipe's own
    phase: Phase = "train"
    classes: Sequence[str] | None = None
    prefetch: int | None = None
    on_error: OnError | None = None
    # One for each source, or none.
    repeats: Sequence[float] = ()
    overrides: Sequence[Mapping[str, object]] = ()
    balance: float = 0


@dataclass(frozen=True, eq=False)
class Configured:
    """A feed of the config, with all that others are derived from."""

    config: FeedConfig
    data: FeedData
    design: Design
    serving: Serving
    other_phase: Recipe | str  # as its file was at the time, or why it cannot be used
    feed: Feed
    truth: Truth | None = None
    deriving: threading.Lock = field(default_factory=threading.Lock)


@contextlib.contextmanager
def naming_feed(name: str) -> Iterator[None]:
    try:
        yield
    except (SetupError, DatasetError, RecipeError, OSError) as error:
        raise SetupError(f"feed {name}: {error}") from error


@dataclass
class FeedOpener:
    """Open training feeds first: a test feed is compared with them, and takes its recipe's estimated mean."""

    state_dir: Path
    cache: DecodedCache
    metrics: Metrics = field(default_factory=Metrics)
    devices: Sequence[Device] = ()  # those that workers render on
    disk_cache: DiskCache | None = None
    _training_means: dict[str, Array] = field(init=False, default_factory=dict)
    _training_sets: dict[str, Dataset] = field(init=False, default_factory=dict)

    def open(self, config: FeedConfig) -> Feed:
        return self.configure(config).feed

    def open_all(self, configs: Sequence[FeedConfig], known: Collection[Configured]) -> list[Configured]:
        """Takes from the `known` feeds whatever is as it was."""
        opener, opened = dataclasses.replace(self), []
        copies, indexes = copies_in(self.state_dir), _indexes_of(known)
        copies.cache = self.disk_cache
        copies.serve(_holders_of(indexes))
        for config in sorted(configs, key=lambda config: config.phase == "test"):
            with naming_feed(config.name):
                same_name = [each for each in known if each.config.name == config.name]
                opened.append(opener.configure(config, same_name))
                copies.serve(_holders_of(indexes := _indexes_of([*known, *opened])))
        if self.disk_cache:
            copies.evict(sum(index.spans.remote_bytes() for index in indexes if index.spans))
        return opened

    def configure(self, config: FeedConfig, known: Collection[Configured] = ()) -> Configured:
        recipe, problems = load_with_problems(config.recipe, config.phase)
        own_recipes = _dataset_recipes(config, recipe)
        data = self._data(config, recipe)
        data = next(
            (o.data for o in known if o.config.sources == config.sources and o.data.is_like(data)), data
        )
        if truth := truth_of(data.dataset):
            truth.keep_in(self.state_dir, self.disk_cache)
        if training := config.phase == "train":
            self._training_sets[config.name] = data.dataset
        else:
            compare_with_training(config.name, data.dataset, self._training_sets)
        mean = self._estimated_mean(config, recipe, data)
        design = Design(
            recipe, training, own_recipes, config.repeats, config.balance, mean=mean, problems=problems
        )
        serving = self._serving(config, recipe)
        feed = build_feed(data, design, serving)
        feed.description.revision = truth.revision if truth else ""
        new = Configured(config, data, design, serving, _other_phase(config), feed, truth)
        if same := next((old for old in known if _decisive(old) == _decisive(new)), None):
            return same
        _advise(new.feed)
        return new

    def _serving(self, config: FeedConfig, recipe: Recipe) -> Serving:
        first = self.devices[0] if self.devices else Device(self.cache)
        return Serving(
            "cuda" if first.gpu else "cpu",
            first.jpegs.name if first.jpegs else "cpu",
            config.prefetch or recipe.prefetch,
            config.on_error == "replace" if config.on_error else None,
        )

    def _data(self, config: FeedConfig, recipe: Recipe) -> FeedData:
        if not config.sources and not recipe.data_param.source:
            raise SetupError(f"no dataset is given, and the recipe {config.recipe} names no source")
        requirements = requirements_of(recipe)
        dataset = datasets.open_dataset(
            config.sources or [Source(Path(recipe.data_param.source))],
            tasks=cast(frozenset[Task], requirements.tasks),
            training=config.phase == "train",
            state_dir=self.state_dir,
            classes=config.classes,
            data_param=recipe.data_param if recipe.HasField("data_param") else None,
            label_map=Path(requirements.label_map) if requirements.label_map else None,
            knows_training=config.phase == "test" and bool(self._training_sets),
            disk_cache=self.disk_cache,
        )
        return FeedData(config.name, dataset, self.cache, self.metrics, self.devices)

    def _estimated_mean(self, config: FeedConfig, recipe: Recipe, data: FeedData) -> Array | None:
        if not requirements_of(recipe).estimated_mean:
            return None
        if config.phase == "test":
            return self._test_mean(config)
        store = MeanStore(self.state_dir, recipe_digest(recipe))
        if (mean := store.get(data.dataset)) is None:
            store.put(data.dataset, mean := estimate_mean(without_mean(data, recipe), recipe))
        self._training_means.setdefault(recipe_digest(recipe), mean)
        return mean

    def _test_mean(self, config: FeedConfig) -> Array:
        """The mean that training used, which may have been on other data and in another process."""
        config = dataclasses.replace(config, phase="train")
        recipe = load_recipe(config.recipe, config.phase)
        if (mean := self._training_means.get(recipe_digest(recipe))) is not None:
            return mean
        store = MeanStore(self.state_dir, recipe_digest(recipe))
        if len(stored := store.all()) == 1:
            return stored[0]
        data = self._data(config, recipe)
        if (mean := store.get(data.dataset)) is not None:
            return mean
        log.warning(
            "feed %s: cannot tell which mean training used, so it is estimated from this dataset. "
            "To be sure, serve both phases from one --config, or give the recipe a fixed mean",
            config.name,
        )
        return estimate_mean(without_mean(data, recipe), recipe)


def _dataset_recipes(config: FeedConfig, recipe: Recipe) -> list[Recipe]:
    recipes = []
    for number, override in enumerate(config.overrides):
        with prefixed(f"datasets[{number}]: "):
            recipes.append(override_recipe(recipe, override) if override else recipe)
    return recipes


def _other_phase(config: FeedConfig) -> Recipe | str:
    if Path(config.recipe).is_fifo():
        return "the feed's recipe came through a pipe, so only its own phase is known: serve it from a file"
    level = RECIPE_LOG.level
    RECIPE_LOG.setLevel(logging.ERROR)  # warnings about a phase that nobody asked for would only confuse
    try:
        return load_recipe(config.recipe, "test" if config.phase == "train" else "train")
    except RecipeError as error:
        return str(error)
    finally:
        RECIPE_LOG.setLevel(level)


def _indexes_of(feeds: Collection[Configured]) -> list[Index]:
    return [index for dataset in {each.data.dataset for each in feeds} for index in dataset.indexes]


def _holders_of(indexes: Sequence[Index]) -> Iterator[str]:
    """The files that hold many samples each."""
    for index in indexes:
        yield from [index.database.path] if index.database else index.spans.holders if index.spans else ()


def _decisive(feed: Configured) -> tuple[object, ...]:
    return feed.config, feed.data, feed.serving, feed.design.recipe, feed.other_phase, feed.feed.description


def _advise(feed: Feed) -> None:
    output_side = max(max(spec.shape[1:]) for spec in feed.program.outputs if spec.is_plane)
    if advice := shrinking_advice(feed.dataset.decoded_sizes, output_side):
        log.warning("feed %s: %s", feed.name, advice)
    if (members := feed.annotations.members) is not None:
        message = "feed %s: the recipe leaves out %s of %s samples, which lack the labels that it trains on"
        count = len(feed.dataset.sizes)
        log.warning(message, feed.name, f"{count - len(members):,}", f"{count:,}")
