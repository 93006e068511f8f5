"""What the metrics and the status page know of a job beside its figures."""

import json
from typing import NamedTuple

from augfeed.choices import recorded
from augfeed_protos.v1 import feeder_pb2 as pb

_SHOWN = ("recipe", "override", "subset", "phase")
_MOST_LENGTH = 160


class JobInfo(NamedTuple):
    """These are labels of the metric augfeed_jobs."""

    group: str = ""  # equal for the ranks of one job; empty for a job alone
    world_size: str = "1"
    choices: str = ""
    dtype: str = ""  # "smallest" if the job could not ask for a smaller one


def choices_text(choices: pb.Choices) -> str:
    """How a job's samples differ from those of its feed, as the Loader's options."""
    made = recorded(choices)
    parts = [f"{name}={json.dumps(made[name], ensure_ascii=False)}" for name in _SHOWN if name in made]
    text = "validation" if "validation" in made else ", ".join(parts)
    return text if len(text) <= _MOST_LENGTH else f"{text[: _MOST_LENGTH - 1]}\N{HORIZONTAL ELLIPSIS}"
