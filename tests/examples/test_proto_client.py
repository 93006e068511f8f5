import shutil

import numpy as np
import pytest

from augfeed_protos import token_files
from tests.examples.helpers import ROOT, python
from tests.feeders import take, write_yaml

# Runs a script with our own packages made unimportable.
WITHOUT_AUGFEED = """
import runpy, sys
sys.modules.update(dict.fromkeys(["augfeed", "augfeed_protos", "augfeed_augment", "augfeed_server"]))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def check_against(loader, address, feed, folder):
    """The third batch lies in the second epoch, and has several pieces and chunks."""
    for path in ("examples/proto_client.py", "protos/augfeed_protos/v1/feeder.proto"):
        shutil.copy(ROOT / path, folder)
    size = loader.batch_size
    options = ("--feed", feed, "--batch-size", size, "--proto", "feeder.proto", "--save", "last.npz")
    (folder / "token").write_text(token_files.find(address))
    options += ("--token-file", "token")
    output = python("-c", WITHOUT_AUGFEED, "proto_client.py", address, *options, cwd=folder)
    assert output.endswith(f"next: epoch 1, sample {size}\n")
    with np.load(folder / "last.npz") as received:
        for name, expected in take(loader, 3)[-1].items():
            np.testing.assert_array_equal(received[name], expected, strict=True, err_msg=name)


@pytest.mark.parametrize(("feed", "batch_size"), [("ssd300", 20), ("stereo", 5), ("flow", 5)])
def test_it_gets_the_loaders_batches_from_the_proto_file_alone(feeder, connect, tmp_path, feed, batch_size):
    check_against(connect(feed, batch_size=batch_size), feeder.address, feed, tmp_path)


@pytest.mark.parametrize(("feed", "preset"), [("stereo", "dispnet"), ("flow", "flownet")])
def test_it_subtracts_a_mean_image_from_both_views(serve, connect, data, tmp_path, feed, preset):
    first = {"crop_width": 128, "crop_height": 64, "mean": None, "recompute_mean": 1, "mean_per_pixel": True}
    recipe = write_yaml(tmp_path / f"{feed}.yaml", {"preset": preset, "train": {"pair": {"first": first}}})
    address = serve(data / feed, "--recipe", recipe).address
    loader = connect(feed, address, batch_size=5)
    assert loader.mean.shape == (3, 64, 128)
    check_against(loader, address, feed, tmp_path)
