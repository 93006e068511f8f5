"""Shows by a feeder's own metrics that it did the work that was timed."""

from collections.abc import Mapping

from benchmarks.short import require
from tests.harness import metric

Counters = Mapping[str, float]


def counters(metrics_url: str) -> Counters:
    return {
        "rendered": metric(metrics_url, "augfeed_samples_rendered_total"),
        "reads": metric(metrics_url, "augfeed_stage_seconds_count", stage="read"),
        "decodes": metric(metrics_url, "augfeed_stage_seconds_count", stage="decode"),
    }


def growth(before: Counters, after: Counters) -> Counters:
    return {name: count - before[name] for name, count in after.items()}


def require_work_since(before: Counters, metrics_url: str, taken: int, *, cached: bool) -> Counters:
    """Returns what the feeder did. One that refills in large launches rests well short of where it began."""
    done = growth(before, counters(metrics_url))
    require_work(done, taken, cached=cached, least=0.8)
    return done


def require_work(done: Counters, taken: int, *, cached: bool, least: float) -> None:
    """`least` is the share of the samples that must show, since a turn may end with some under way."""
    is_loaded = not (done["reads"] or done["decodes"]) if cached else done["decodes"] >= least * taken
    require(
        is_loaded and done["rendered"] >= least * taken,
        f"{taken} samples were taken with the cache {'on' if cached else 'off'}, but it counted {done}",
    )
