"""Names that programs rely on. Add to these lists; never remove or change."""

import inspect

import pytest
import typer.main

import augfeed
from augfeed_augment.dispnet import apply_coefficients
from augfeed_augment.recipes import PRESETS
from augfeed_server.cli import app
from tests.feeders import take

LOADER_DEFAULTS = {
    **dict.fromkeys(
        ["feed", "trainer", "batch_size", "shuffle", "rank", "world_size", "mean", "std", "token", "tls"]
    ),
    **dict.fromkeys(["connections", "gpu"]),
    "seed": 0,
    "drop_last": False,
    "transport": "auto",
    "dtype": "float32",
    "channels": None,
    "with_plans": False,
    "timeout": 300,
}
MEMBERS = """epoch set_epoch state_dict load_state_dict close classes sample_names source_ids mean transport
    task source_class_ids truth_scale __len__ preprocessor explain"""
DATASET = "--labels --split --format --include --classes --option --plugin"
FLAGS = {
    "demo": "--output --seconds",
    "doctor": "--json",
    "serve": f"""{DATASET} --recipe --config --phase --name --listen --metrics --device --workers
        --prefetch --cache
        --queue-memory --gpu-memory --cpu-decoding --state-dir --on-error --shm-group --token-file --tls-cert
        --tls-key --tls-ca --disk-cache --insecure --max-jobs --max-derived-feeds --job-recipes""",
    "check": f"{DATASET} --json --recipe",
    "preview": f"{DATASET} --recipe -o --output --phase --seed --count --sample --epoch --job",
    "recipe": "--plugin",
    "reload": "--token-file",
    "top": "--token-file --once",
    "bench": "--token-file",
}
OF_A_JOB = {"feed", "trainer", "rank"}
METRICS = {
    "augfeed_queue_depth_batches": OF_A_JOB,
    "augfeed_queue_capacity_batches": OF_A_JOB,
    "augfeed_trainer_wait_seconds_total": OF_A_JOB,
    "augfeed_samples_served_total": OF_A_JOB,
    "augfeed_samples_rendered_total": {"feed"},
    "augfeed_sample_errors_total": {"feed", "reason"},
    "augfeed_worker_busy_seconds_total": set(),
    "augfeed_workers": set(),
    "augfeed_stage_seconds_sum": {"stage"},
    "augfeed_cache_hits_total": {"feed"},
    "augfeed_sent_bytes_total": {"feed", "transport"},
}


def defaults(function):
    return {name: each.default for name, each in inspect.signature(function).parameters.items()}


def test_the_python_api(connect):
    assert defaults(augfeed.Loader).items() >= LOADER_DEFAULTS.items()
    assert set(dir(connect())) >= set(MEMBERS.split())
    for name in ("OptionError", "UnreachableError", "RefusedError", "MismatchError", "SampleError"):
        assert issubclass(getattr(augfeed, name), augfeed.FeedError)
    found = defaults(apply_coefficients)
    assert list(found)[:5] == ["images", "coefficients", "crop_width", "crop_height", "eigvec"]
    assert found.items() >= {"max_multiplier": 1.0, "seed": 0, "device": "cpu"}.items()
    assert set(PRESETS) >= {"ssd300", "ssd512", "dispnet", "dispnet-kitti", "flownet"}


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags_and_their_variables(command):
    parameters = typer.main.get_command(app).commands[command].params
    assert {flag for each in parameters for flag in each.opts} >= set(FLAGS[command].split())
    for each in parameters:
        if each.opts[0].startswith("--"):
            assert each.envvar.replace("CLIENT_", "") == "AUGFEED_" + each.opts[0][2:].upper().replace(
                "-", "_"
            )


def test_the_metrics(feeder, connect):
    take(connect(), 2)
    assert {sample.name: set(sample.labels) for sample in feeder.samples()}.items() >= METRICS.items()
