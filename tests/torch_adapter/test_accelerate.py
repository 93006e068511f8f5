"""Accelerate: what `prepare` would spoil is refused, and the manual's way is exact."""

import json

import pytest
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, IterableDataset

from augfeed import OptionError
from tests.feeders import SAMPLES
from tests.torch_adapter.helpers import BATCH, STEPS, plain, run_two_processes
from tests.torch_adapter.jobs import accelerate_job


@pytest.mark.parametrize("dispatch", [None, False])
@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_prepared_dataloader_is_refused_and_the_state_kept(dataset, dispatch, batch_size):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
    feed = dataset()
    feed.load_state_dict(state := feed.state_dict() | {"epoch": 2, "position": 3})
    with pytest.raises(OptionError, match=r"with no DataLoader.*register_for_checkpointing"):
        next(iter(accelerator.prepare(DataLoader(feed, batch_size=batch_size))))
    assert feed.state_dict() == state


def test_a_dataset_that_takes_batches_apart_may_be_prepared(dataset):
    class Ids(IterableDataset):
        def __iter__(self):
            return (index for batch in dataset(shuffle=False) for index in batch["ids"])

    batches = Accelerator(cpu=True).prepare(DataLoader(Ids(), batch_size=5))
    assert [index for batch in batches for index in batch.tolist()] == list(range(SAMPLES))


def test_the_manuals_loop_resumes_at_any_step(feeder, tmp_path):
    expected = plain(feeder.address, 3 * STEPS)
    assert accelerate_job(feeder.address, tmp_path) == expected
    for step in (2, STEPS, STEPS + 1):
        assert accelerate_job(feeder.address, tmp_path, resume=step) == expected[step:]


def test_two_processes_split_each_epoch_and_resume(feeder, tmp_path):
    """The Hugging Face Trainer runs in the same processes, since starting them is what takes the time."""
    run_two_processes("tests.torch_adapter.jobs", feeder.address, tmp_path)

    steps = -(-SAMPLES // (2 * BATCH))
    for rank in range(2):
        report = json.loads((tmp_path / f"{rank}.json").read_text())
        expected = plain(feeder.address, 3 * steps, rank=rank, world_size=2)
        for framework in ("accelerate", "trainer"):
            assert report[framework] == [expected, expected[steps:], expected[steps + 1 :]]
        assert report["predicted"] == list(range(SAMPLES))  # without the filler
