"""Digests of what decides a feed's samples, and of nothing else."""

import hashlib

from augfeed_augment.draws import SAMPLING_VERSION
from augfeed_augment.recipes import read_mean_file
from augfeed_protos.v1.recipe_pb2 import DetectionRecipe, Recipe


def recipe_digest(recipe: Recipe) -> str:
    """Leaves out paths, and what is only a default for jobs."""
    if recipe.HasField("pair"):
        return _digest(b"pair %d" % recipe.batch_size, recipe.pair.SerializeToString(deterministic=True))
    detection = DetectionRecipe(transform_param=recipe.detection.transform_param)
    detection.annotated_data_param.batch_sampler.extend(recipe.detection.annotated_data_param.batch_sampler)
    mean_file = detection.transform_param.mean_file
    detection.transform_param.ClearField("mean_file")
    mean = read_mean_file(mean_file).tobytes() if mean_file else b""
    return _digest(b"detection", detection.SerializeToString(deterministic=True), mean)


def feed_fingerprint(recipe: Recipe, data_fingerprint: str, *, training: bool) -> str:
    """In parts, so that a refusal can say what differs: data, recipe, sampling version."""
    phase = b"train" if training else b"test"
    data, settings = _digest(data_fingerprint.encode()), _digest(phase, recipe_digest(recipe).encode())
    return f"{data}-{settings}-{SAMPLING_VERSION}"


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]
