import shutil

import numpy as np
import pytest

from tests.examples.helpers import ROOT, python
from tests.feeders import take

# Runs a script with our own packages made unimportable.
WITHOUT_AUGFEED = """
import runpy, sys
sys.modules.update(dict.fromkeys(["augfeed", "augfeed_protos", "augfeed_augment", "augfeed_server"]))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


# The last batch lies in the second epoch, and has several pieces and chunks.
@pytest.mark.parametrize(("feed", "batch_size"), [("ssd300", 20), ("stereo", 5), ("flow", 5)])
def test_it_gets_the_loaders_batches_from_the_proto_file_alone(feeder, connect, tmp_path, feed, batch_size):
    for path in ("examples/proto_client.py", "protos/augfeed_protos/v1/feeder.proto"):
        shutil.copy(ROOT / path, tmp_path)
    options = ("--feed", feed, "--batch-size", batch_size, "--proto", "feeder.proto", "--save", "last.npz")
    output = python("-c", WITHOUT_AUGFEED, "proto_client.py", feeder.address, *options, cwd=tmp_path)
    assert output.endswith(f"next: epoch 1, sample {batch_size}\n")
    with np.load(tmp_path / "last.npz") as received:
        for name, expected in take(connect(feed, batch_size=batch_size), 3)[-1].items():
            np.testing.assert_array_equal(received[name], expected, strict=True, err_msg=name)
