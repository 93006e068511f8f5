"""Says in words whether trainers wait for data, what holds them up, and what would help."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from augfeed_server.monitoring.activity import Activity, FeedActivity, JobActivity
from augfeed_server.monitoring.ranks import fold_ranks, name_of
from augfeed_server.monitoring.steady import Steady

Mood = Literal["well", "measuring", "ill"]

NOTABLE_WAIT = 0.05
_ALIKE = 0.1  # of two jobs whose waiting differs by less, either may be named
_STATES = {
    "opening": "The feeder is starting: it opens its feeds, and loads its kernels.",
    "unreadable": "The feeder cannot read its files: check the storage.",
    "stopping": "The feeder is stopping.",
    "failed": "The feeder's GPU or a worker has failed, so it is stopping: read its log.",
}
_STAGE_NAMES = {"read": "reading files", "decode": "decoding", "plan": "planning", "render": "rendering"}
_TRANSPORT_LIMITS = {
    "grpc": "sending over gRPC is the limit: use shared memory, more connections or a faster network",
    "shm": "the trainer's copy out of shared memory is the limit: ask for a smaller dtype",
    "shm smallest": "the trainer's copy out of shared memory is the limit: give it more CPU time",
    "cuda": "handing batches over on the GPU is the limit: use larger batches",
}


class Verdict(NamedTuple):
    words: str
    mood: Mood


class Marks(NamedTuple):
    """The thresholds of a diagnosis."""

    empty: float = 0.5  # of a job's time, above which the feeder is what it waits for
    saturated: float = 0.8  # of the workers' time
    favoured: str = ""  # a stage that counts as half as long again


# A diagnosis that holds under any of these is still plausible.
_LOOSE = [
    Marks(empty, saturated, stage)
    for empty in (0.2, 0.8)
    for saturated in (0.55, 0.9)
    for stage in _STAGE_NAMES
]


def _waiting(ranks: Sequence[JobActivity]) -> float:
    """Ranks keep in step, so the one that waits most holds all up."""
    return max(job.waiting or 0 for job in ranks)


def verdict(activity: Activity, replicas: Collection[Activity] = (), steady: Steady | None = None) -> Verdict:
    """`replicas` are the feeders that are watched together with this one."""
    if fault := _fault(activity):
        return Verdict(fault, "ill")
    is_measuring = any(job.waiting is None for job in activity.jobs)
    steady = steady or Steady()
    if is_measuring or not activity.jobs:
        steady.forget()
    if (most := max((job.waiting or 0 for job in activity.jobs), default=0)) < NOTABLE_WAIT:
        # This is past, so it must not hide a trainer that waits now, nor stay while the feed serves others.
        if failed := [feed.name for feed in activity.feeds if feed.has_failed and not feed.served]:
            words = f"Feed {failed[0]} ended a job, as it could not make a batch: the feeder's log says why."
            return Verdict(words, "ill")
        if not activity.jobs:
            return Verdict("No trainer is connected.", "well")
        if is_measuring:
            return Verdict("Measuring.", "measuring")
        return Verdict(
            f"No trainer waits for data; the workers are {steady.share('busy', activity.busy):.0%} busy.",
            "well",
        )
    # Of one trainer's jobs on several feeds, the last stays, which waits most.
    jobs = {name_of(ranks): ranks for ranks in sorted(fold_ranks(activity.jobs), key=_waiting)}
    alike = [name for name, ranks in jobs.items() if _waiting(ranks) >= max(most - _ALIKE, NOTABLE_WAIT)]
    worst = max(jobs, key=lambda name: _waiting(jobs[name]))
    name = shown if (shown := steady.words("job", worst, alike)) in alike else worst
    job, cause = max(jobs[name], key=lambda job: job.waiting or 0), "measuring why, as a job has just joined"
    if not is_measuring:
        plausible = {_cause(activity, job, replicas, marks) for marks in _LOOSE}
        cause = steady.words("cause", _cause(activity, job, replicas, Marks()), plausible)
    waits = "waits" if len({each.key.trainer for each in jobs[name]}) == 1 else "wait"
    return Verdict(
        f"{name} {waits} {steady.share('waiting', _waiting(jobs[name])):.0%} of the time; {cause}.", "ill"
    )


def _cause(activity: Activity, job: JobActivity, replicas: Collection[Activity], marks: Marks) -> str:
    # A feeder alone cannot tell whether the job has others.
    is_doubtful = job.empty < marks.empty and job.rate and not _elsewhere(job, replicas)
    return limit(activity, job, replicas, marks) + ". A slower replica, if it has one, looks the same" * bool(
        is_doubtful
    )


def _fault(activity: Activity) -> str | None:
    """What is wrong even with no trainer connected."""
    if unreadable := [feed.name for feed in activity.feeds if feed.is_unreadable]:
        return (
            f"No file of {' or '.join(f'feed {name}' for name in unreadable)} can be read: check the storage."
        )
    if activity.state != "serving":
        return _STATES.get(
            activity.state, "The feeder is of another release: upgrade it together with `top`."
        )
    return None


def limit(
    activity: Activity, job: JobActivity, replicas: Collection[Activity] = (), marks: Marks | None = None
) -> str:
    """What keeps this job from going faster, and the remedy."""
    feed, marks = next(feed for feed in activity.feeds if feed.name == job.key.feed), marks or Marks()
    if job.empty < marks.empty:  # batches are ready, and yet the trainer does not have them
        if any(other.empty >= marks.empty for other in _elsewhere(job, replicas)):
            return "another replica is the limit"
        if not any(feed.sent.values()):
            return "its batches are ready here: check the network and the other replicas"
        transport = max(feed.sent, key=feed.sent.__getitem__)
        return _TRANSPORT_LIMITS.get(f"{transport} {job.info.dtype}", _TRANSPORT_LIMITS[transport])
    if not (job.rate or feed.rendered):
        return f"feed {feed.name} renders nothing: check its storage and the feeder's log"
    if activity.busy < marks.saturated:
        if activity.stages["read"] >= 1:  # on average, at least one read is under way
            return _stage_limit(activity, feed, "read")
        return "the look-ahead is the limit, as workers idle: raise --prefetch or --queue-memory"
    seconds = {
        stage: activity.stages[stage] * (1.5 if stage == marks.favoured else 1)
        for stage in ("decode", "plan", "render")
    }
    return _stage_limit(activity, feed, max(seconds, key=seconds.__getitem__))


def _elsewhere(job: JobActivity, replicas: Collection[Activity]) -> list[JobActivity]:
    """The job as other feeders see it."""
    return [other for each in replicas for other in each.jobs if other.key == job.key and other is not job]


def _stage_limit(activity: Activity, feed: FeedActivity, stage: str) -> str:
    cache, more = "--cache" if activity.device == "cpu" else "--gpu-memory", _more_power(activity, stage)
    if stage in ("plan", "render"):
        return f"{_STAGE_NAMES[stage]} is the limit: {more}"
    if feed.overflows:
        return f"{_STAGE_NAMES[stage]} is the limit: raise {cache} or {more}"
    return f"{_STAGE_NAMES[stage]} is the limit while the cache fills: wait an epoch, or {more}"


def _more_power(activity: Activity, stage: str) -> str:
    if stage == "read":
        return "use faster storage (for a URL, --disk-cache)"
    if activity.device != "cpu":
        return "add a replica" if stage == "plan" else "add a GPU or a replica"
    more = "add workers" if activity.workers < activity.cpus else "add CPUs or a replica"
    return f"use a GPU, or {more}" if stage == "render" else more
