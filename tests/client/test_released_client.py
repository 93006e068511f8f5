"""The released client, in a process of its own, reads today's feeder."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from tests.feeders import take
from tests.harness import release

pytestmark = pytest.mark.skipif(not release.is_in_git(), reason=f"git lacks the commit {release.COMMIT}")

# Three batches of 4 end inside an epoch of either dataset, and the pairs' cross an epoch's end.
BATCHES, COMMON = 3, {"batch_size": 4, "seed": 5, "with_plans": True, "timeout": 60}
JOBS = {
    f"{name}-{transport}": {**options, "transport": transport}
    for name, options in {
        "detection": {"feed": "ssd"},
        "stereo": {"feed": "stereo"},
        "flow": {"feed": "flow"},
        "detection-test": {"feed": "ssd-test", "dtype": "uint8"},
        "stereo-test": {"feed": "stereo-test", "dtype": "float16"},
        "second-rank": {"feed": "ssd", "rank": 1, "world_size": 2, "channels": "rgb"},
    }.items()
    for transport in ("grpc", "shm")
}
FACTS = ["transport", "task", "classes", "sample_names", "source_ids", "truth_scale"]
TRAINER = """
import itertools, json, pickle, sys
import augfeed, augfeed_protos

address, jobs, count, facts = json.loads(sys.argv[1])
results = {"files": [augfeed.__file__, augfeed_protos.__file__]}
for name, options in jobs.items():
    with augfeed.Loader(address, **options) as loader:
        endless = itertools.chain.from_iterable(itertools.repeat(loader))
        batches = [next(endless) for _ in range(count)]
        results[name] = {
            "state": json.dumps(loader.state_dict()),
            "batches": [dict(batch) for batch in (*batches, next(endless))],
            "caffe": batches[0].caffe_label() if loader.task == "detection" else None,
            "facts": [getattr(loader, fact) for fact in facts],
        }
pickle.dump(results, sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def released(feeder):
    """What the released client got for each job: a state, the batches before it, and the one after."""
    jobs = {name: COMMON | job | {"token": feeder.token} for name, job in JOBS.items()}
    orders = json.dumps([feeder.address, jobs, BATCHES, FACTS])
    env = os.environ | release.environment()
    results = pickle.loads(subprocess.check_output([sys.executable, "-c", TRAINER, orders], env=env))
    assert all(release.COMMIT in file for file in results["files"])
    return results


def assert_same(theirs, ours):
    assert theirs.keys() == ours.keys()
    for name in theirs:
        np.testing.assert_array_equal(theirs[name], ours[name], err_msg=name, strict=True)


@pytest.mark.parametrize("job", JOBS)
def test_it_gets_what_todays_client_gets(released, connect, job):
    loader, theirs = connect(**COMMON, **JOBS[job]), released[job]
    ours = take(loader, BATCHES + 1)
    for pair in zip(theirs["batches"], ours, strict=True):
        assert_same(*pair)
    assert theirs["facts"] == [getattr(loader, fact) for fact in FACTS]
    assert loader.transport == JOBS[job]["transport"]
    if loader.task == "detection":
        assert "plans" in theirs["batches"][0]
        np.testing.assert_array_equal(theirs["caffe"], ours[0].caffe_label(), strict=True)


@pytest.mark.parametrize("job", [job for job in JOBS if job.endswith("shm")])
def test_todays_client_resumes_from_its_state(released, connect, job):
    loader = connect(**COMMON, **JOBS[job])
    loader.load_state_dict(json.loads(released[job]["state"]))
    assert_same(released[job]["batches"][-1], take(loader, 1)[0])
