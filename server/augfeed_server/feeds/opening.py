"""Opens feeds: finds their datasets, reads their recipes, and checks that the two fit."""

import contextlib
import dataclasses
import functools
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
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.decode.shrinking import shrinking_advice
from augfeed_server.datasets.index.index import Index
from augfeed_server.datasets.problems import Problem
from augfeed_server.datasets.truth.digest import Truth, truth_of
from augfeed_server.feeds.beside_training import beside_training
from augfeed_server.feeds.building import Design, Serving, build_feed, recipe_digest
from augfeed_server.feeds.data import FeedData
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.held_out import HeldOut, validation_split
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
    held_out: HeldOut
    deriving: threading.Lock = field(default_factory=threading.Lock)

    @property
    def truth(self) -> Truth | None:
        return self.data.truth


@contextlib.contextmanager
def naming_feed(name: str) -> Iterator[None]:
    try:
        yield
    except (SetupError, DatasetError, RecipeError, OSError) as error:
        raise SetupError(f"feed {name}: {error}") from error


@dataclass
class FeedOpener:
    """Open training feeds first: a test feed takes their class numbers and their estimated mean."""

    state_dir: Path
    cache: DecodedCache
    metrics: Metrics = field(default_factory=Metrics)
    devices: Sequence[Device] = ()  # those that workers render on
    disk_cache: DiskCache | None = None
    _training: dict[str, Configured] = field(init=False, default_factory=dict)  # by name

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
        training, other_phase = config.phase == "train", _other_phase(config)
        sources = _sources(config, recipe)
        dataset = self._dataset(config, recipe, sources, knows_training=not training and bool(self._training))
        if not training:
            trained = {name: each.data.dataset for name, each in self._training.items()}
            dataset = beside_training(config.name, dataset, trained, is_fixed=config.classes is not None)
        data = self._data(config, dataset)
        data = next(
            (o.data for o in known if o.config.sources == config.sources and o.data.is_like(data)), data
        )
        mean = self._estimated_mean(config, recipe, data, problems)
        design = Design(
            recipe, training, own_recipes, config.repeats, config.balance, mean=mean, problems=problems
        )
        serving, held_out = self._serving(config, recipe), HeldOut()
        if training:
            # A prototxt's test phase may read another source, or other records.
            test = recipe if isinstance(other_phase, str) else other_phase
            # A copy knows no feeds, so it keeps none alive after a reload.
            open_data = functools.partial(dataclasses.replace(self)._held_out, config, recipe, test, data)
            held_out = HeldOut(open_data)
        new = Configured(
            config, data, design, serving, other_phase, build_feed(data, design, serving), held_out
        )
        same = (old for old in known if _decisive(old) == _decisive(new) and old.held_out.is_like(held_out))
        if (result := next(same, new)) is new:
            _advise(new.feed)
        if training:
            self._training[config.name] = result
        return result

    def _serving(self, config: FeedConfig, recipe: Recipe) -> Serving:
        first = self.devices[0] if self.devices else Device(self.cache)
        return Serving(
            "cuda" if first.gpu else "cpu",
            config.prefetch or recipe.prefetch,
            config.on_error == "replace" if config.on_error else None,
        )

    def _dataset(
        self, config: FeedConfig, recipe: Recipe, sources: Sequence[Source], *, knows_training: bool = False
    ) -> Dataset:
        requirements = requirements_of(recipe)
        return datasets.open_dataset(
            sources,
            tasks=cast(frozenset[Task], requirements.tasks),
            training=config.phase == "train",
            state_dir=self.state_dir,
            classes=config.classes,
            data_param=recipe.data_param if recipe.HasField("data_param") else None,
            label_map=Path(requirements.label_map) if requirements.label_map else None,
            knows_training=knows_training,
            disk_cache=self.disk_cache,
        )

    def _data(self, config: FeedConfig, dataset: Dataset) -> FeedData:
        if truth := truth_of(dataset):
            truth.keep_in(self.state_dir, self.disk_cache)
        return FeedData(config.name, dataset, self.cache, self.metrics, self.devices, truth)

    def _held_out(self, config: FeedConfig, recipe: Recipe, test: Recipe, data: FeedData) -> FeedData | None:
        sources = _sources(config, test if test.data_param.source else recipe)
        config = dataclasses.replace(config, phase="test")
        open_for_test = functools.partial(self._dataset, config, test, knows_training=True)
        dataset = validation_split(sources, data.dataset, open_for_test, self.state_dir)
        if dataset is None:
            return None
        log.info("feed %s: its validation split is %s", config.name, dataset.summary)
        return self._data(config, dataset)

    def _estimated_mean(
        self, config: FeedConfig, recipe: Recipe, data: FeedData, problems: list[Problem]
    ) -> Array | None:
        if not requirements_of(recipe).estimated_mean:
            return None
        if config.phase == "test":
            trained, guess = self._test_mean(config, data)
            if guess:
                fix = "To be sure, ask the training job for its validation(), or give the recipe a fixed mean"
                problems.append(Problem(config.recipe, f"{guess}. {fix}", Code.MEAN))
                log.warning("feed %s: %s", config.name, problems[-1])
            return trained
        store = MeanStore(self.state_dir, recipe_digest(recipe))
        if (mean := store.get(data.dataset)) is None:
            store.put(data.dataset, mean := estimate_mean(without_mean(data, recipe), recipe))
        return mean

    def _test_mean(self, config: FeedConfig, own: FeedData) -> tuple[Array, str]:
        """The mean that training used, perhaps on other data or in another process, and any guess in that."""
        config = dataclasses.replace(config, phase="train")
        recipe = load_recipe(config.recipe, config.phase)
        digest, paths = recipe_digest(recipe), {source.path for source in config.sources}
        with_means = (each for each in self._training.values() if each.design.mean is not None)
        beside = [each for each in with_means if recipe_digest(each.design.recipe) == digest]
        related = [each for each in beside if paths & {source.path for source in each.config.sources}]
        if first := next(iter(related or beside), None):
            guess = f"the mean is that of the training feed {first.config.name}"
            return cast(Array, first.design.mean), "" if len(related) == 1 else guess
        store = MeanStore(self.state_dir, digest)
        data = self._data(config, self._dataset(config, recipe, _sources(config, recipe)))
        if (mean := store.get(data.dataset)) is not None:
            return mean, ""
        has_training_split = data.dataset.fingerprint != own.dataset.fingerprint
        if not has_training_split and len(stored := store.all()) == 1:
            return stored[0], "the mean is the only one that is stored for this recipe, and is of other data"
        whose = "the dataset's training split" if has_training_split else "this dataset"
        guess = f"cannot tell which mean training used, so it is estimated from {whose}"
        return estimate_mean(without_mean(data, recipe), recipe), guess


def _sources(config: FeedConfig, recipe: Recipe) -> Sequence[Source]:
    if not config.sources and not recipe.data_param.source:
        raise SetupError(f"no dataset is given, and the recipe {config.recipe} names no source")
    return config.sources or [Source(Path(recipe.data_param.source))]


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
    opened = {data.dataset for each in feeds for data in (each.data, each.held_out.opened) if data}
    return [index for dataset in opened for index in dataset.indexes]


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
