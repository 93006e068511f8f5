"""The ranks of one job, which tables and the verdict show as one."""

from collections import defaultdict
from collections.abc import Sequence

from augfeed_server.monitoring.activity import JobActivity


def fold_ranks(jobs: Sequence[JobActivity]) -> list[list[JobActivity]]:
    """The ranks of each job. By default each has a name of its own, so their settings tell who belongs."""
    alike: dict[tuple[str, str], list[JobActivity]] = defaultdict(list)
    for job in jobs:
        alike[job.key.feed, job.info.group].append(job)
    folded: dict[tuple[str, ...], list[JobActivity]] = defaultdict(list)
    for (feed, group), members in alike.items():
        is_one_job = group and len({job.key.rank for job in members}) == len(members)
        for job in members:
            folded[feed, group, "" if is_one_job else job.key.trainer].append(job)
    rows = [sorted(ranks, key=lambda job: int(job.key.rank)) for ranks in folded.values()]
    return sorted(rows, key=lambda ranks: ranks[0].key)


def name_of(ranks: Sequence[JobActivity]) -> str:
    others = len({job.key.trainer for job in ranks}) - 1
    return ranks[0].key.trainer + f" and {others} more" * bool(others)


def span_of(ranks: Sequence[JobActivity]) -> str:
    first, last, world = ranks[0].key.rank, ranks[-1].key.rank, int(ranks[0].info.world_size)
    span = first if len(ranks) == 1 else f"{first}-{last}"
    return span if len(ranks) >= world else f"{span} ({len(ranks)} of {world})"
