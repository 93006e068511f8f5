"""An activity as the text that `top` and the status page both show."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from augfeed_server.monitoring.activity import Activity, FeedActivity, JobActivity
from augfeed_server.monitoring.ranks import fold_ranks, name_of, span_of
from augfeed_server.monitoring.steady import Steady
from augfeed_server.monitoring.verdict import Mood, verdict
from augfeed_server.system.resources import format_size
from augfeed_server.system.text import printable

FEED_COLUMNS = ("Feed", "Served/s", "Rendered/s", "Cache hits", "Sent/s", "Errors")
JOB_COLUMNS = ("Trainer", "Feed", "Rank", "Samples/s", "Waiting", "Queue")


@dataclass(frozen=True)
class Tables:
    summary: str
    feeds: list[list[str]]
    jobs: list[list[str]]  # a row for each of `fold_ranks`
    verdict: str
    mood: Mood
    is_well: bool


def tabulate(activity: Activity, replicas: Collection[Activity] = (), steady: Steady | None = None) -> Tables:
    cache = "cache" if activity.device == "cpu" else "host cache"
    summary = (
        f"device {activity.device}; workers {activity.workers}, {activity.busy:.0%} busy; "
        f"{cache} {format_size(activity.cache_bytes)} of {format_size(activity.cache_capacity)}"
    )
    words, mood = verdict(activity, replicas, steady)
    return Tables(
        printable(summary),
        [_feed_row(feed, activity.jobs) for feed in activity.feeds],
        [_job_row(ranks) for ranks in fold_ranks(activity.jobs)],
        printable(words),
        mood,
        is_well=mood == "well",
    )


def _feed_row(feed: FeedActivity, jobs: Sequence[JobActivity]) -> list[str]:
    sent = ", ".join(f"{format_size(int(rate))} {way}" for way, rate in feed.sent.items() if rate)
    is_unknown = not feed.served and any(job.rate is None for job in jobs if job.key.feed == feed.name)
    rates = "-" if is_unknown else _rate(feed.served), _rate(feed.rendered)
    return [printable(feed.name), *rates, _share(feed.hit_share), sent or "-", str(feed.errors)]


def _job_row(ranks: Sequence[JobActivity]) -> list[str]:
    """The rate of all ranks together, and the waiting and the queue of the one that is worst off."""
    name, feed = name_of(ranks), ranks[0].key.feed
    if choices := ranks[0].info.choices:
        feed += f" ({choices})"
    if (namesakes := max(job.namesakes for job in ranks)) > 1:
        name += f" ({namesakes} jobs of this name)"
    rates = [job.rate for job in ranks if job.rate is not None]
    waiting = max((job.waiting for job in ranks if job.waiting is not None), default=None)
    emptiest = min(ranks, key=lambda job: job.depth)
    figures = _rate(sum(rates)) if rates else "-", _share(waiting), f"{emptiest.depth} of {emptiest.capacity}"
    return [printable(name), printable(feed), span_of(ranks), *figures]


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
