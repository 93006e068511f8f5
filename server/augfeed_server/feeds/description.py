"""What a client is told of a feed."""

from collections.abc import Iterable

import numpy as np

from augfeed_augment.draws import SAMPLING_VERSION
from augfeed_augment.family import digest
from augfeed_augment.mask_spans import BITS, SPANS
from augfeed_augment.program import Program, TensorSpec
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.datasets.problems import Problem, summarise

# What every batch has, whatever its program.
_OWN_TENSORS = (
    TensorSpec("ids", "label", np.dtype(np.int64)),
    TensorSpec("sizes", "label", np.dtype(np.int32), (2,)),
    TensorSpec("replaced", "label", np.dtype(bool)),
    TensorSpec("filler", "label", np.dtype(bool)),
)
_DATASETS = TensorSpec("datasets", "label", np.dtype(np.int32))
_LONGEST_MESSAGE = 1000


def describe_tensors(program: Program, *, is_joined: bool) -> list[pb.TensorSpec]:
    bits = [BITS] * (SPANS in program.outputs)
    return [
        pb.TensorSpec(
            name=spec.name,
            role=pb.Role.Value(f"ROLE_{spec.role.upper()}"),
            type=wire.DATA_TYPES[spec.dtype],
            per_box=spec.per_box,
            shape=spec.shape,
            padding=spec.padding,
            ratio=spec.ratio,
        )
        for spec in (*program.outputs, *bits, *_OWN_TENSORS, *[_DATASETS] * is_joined)
    ]


def describe_problems(problems: Iterable[Problem]) -> list[pb.Problem]:
    return [
        pb.Problem(code=str(each.code), outcome=each.code.outcome, count=each.amount, message=_cut(str(each)))
        for each in summarise(problems)
    ]


def _cut(message: str) -> str:
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[: _LONGEST_MESSAGE - 3]}..."


def feed_fingerprint(recipe_digest: str, data_fingerprint: str, *, training: bool) -> str:
    """In parts, so that a refusal can say what differs: data, recipe, sampling version."""
    phase = b"train" if training else b"test"
    data, settings = digest(data_fingerprint.encode()), digest(phase, recipe_digest.encode())
    return f"{data}-{settings}-{SAMPLING_VERSION}"
