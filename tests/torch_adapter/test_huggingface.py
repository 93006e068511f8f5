"""The Hugging Face Trainer. Two processes are tested with Accelerate's."""

import json

import numpy as np
import pytest
import torch
import transformers
from torch.utils.data import DataLoader

from augfeed import MismatchError, OptionError
from augfeed.huggingface import FeedTrainer
from tests.feeders import SAMPLES
from tests.torch_adapter.helpers import BATCH, STEPS, Tiny, digest, plain
from tests.torch_adapter.jobs import arguments, trainer_job


@pytest.fixture(scope="module")
def expected(feeder):
    return plain(feeder.address, 3 * STEPS)


def test_the_plain_trainer_is_refused(dataset, tmp_path):
    with pytest.raises(OptionError, match="FeedTrainer"):
        transformers.Trainer(Tiny(), arguments(tmp_path), train_dataset=dataset()).train()


@pytest.mark.parametrize(
    ("accumulated", "batches_by_step"), [(1, {2: 2, 5: 5, 6: 6}), (2, {2: 4, 3: 5, 4: 7})]
)
def test_training_resumes_at_any_step(feeder, expected, tmp_path, accumulated, batches_by_step):
    options = {"gradient_accumulation_steps": accumulated}
    assert trainer_job(feeder.address, tmp_path, **options) == expected
    for step, batches in batches_by_step.items():
        assert (
            trainer_job(feeder.address, tmp_path, step, save_strategy="no", **options) == expected[batches:]
        )


def test_raising_max_steps_leaves_nothing_out(feeder, expected, tmp_path):
    trained = []
    for start, end in ((None, 2), (2, STEPS), (STEPS, 2 * STEPS + 2)):
        trained += trainer_job(feeder.address, tmp_path, start, max_steps=end, save_strategy="epoch")
        assert trained == expected[:end]


def test_a_checkpoint_of_other_samples_is_refused(feeder, expected, tmp_path):
    def resume(**options):
        return trainer_job(feeder.address, tmp_path, STEPS + 2, save_strategy="no", **options)

    trainer_job(feeder.address, tmp_path, max_steps=STEPS + 2, save_steps=STEPS + 2)
    with pytest.raises(MismatchError, match="seed is 0 in the state and 1 here"):
        resume(feed_options={"seed": 1})
    with pytest.raises(MismatchError, match=r"sample 16 of epoch 1.*sample 28 of epoch 0"):
        resume(feed_options={"batch_size": 4})
    assert resume(ignore_data_skip=True) == expected[STEPS:-2]  # it still ends at the same step

    # As another Trainer would have written it.
    path = tmp_path / f"checkpoint-{STEPS + 2}/trainer_state.json"
    state = json.loads(path.read_text())
    del state["stateful_callbacks"]["augfeed"]
    path.write_text(json.dumps(state))
    assert resume() == expected[STEPS + 2 :]


def test_evaluation_gets_every_sample_and_every_box(dataset, connect, tmp_path):
    scored = []

    def score(found):
        scored.append((found.predictions.tolist(), found.label_ids[1].tolist()))
        return {}

    feed = dataset(batch_size=BATCH, shuffle=False)
    options = {"eval_strategy": "epoch", "save_strategy": "no", "label_names": ["ids", "labels"]}
    model = Tiny()
    model.forward = lambda images, ids, labels: Tiny.forward(model, images, ids)
    trainer = FeedTrainer(
        model, arguments(tmp_path, **options), None, dataset(), {"val": feed}, compute_metrics=score
    )
    trainer.train()
    trainer.predict(feed)
    labels = np.concatenate([batch["labels"] for batch in connect(shuffle=False)]).tolist()
    assert scored == [(list(range(SAMPLES)), labels)] * 4


def test_metrics_by_batch_learn_of_the_last(dataset, tmp_path):
    ends = []
    options = arguments(tmp_path, batch_eval_metrics=True, label_names=["ids"])
    trainer = FeedTrainer(
        Tiny(), options, compute_metrics=lambda _, compute_result: ends.append(compute_result) or {}
    )
    trainer.evaluate(dataset(batch_size=BATCH))
    assert ends == [False] * (STEPS - 1) + [True]


def test_inside_a_dataloader_a_resumed_run_takes_the_trainers_epoch(feeder, dataset, expected, tmp_path):
    trained = []

    def inputs(batch):
        trained.append(digest(batch))
        return {name: batch[name] for name in ("images", "ids")}

    class Own(transformers.Trainer):
        def get_train_dataloader(self):
            return DataLoader(dataset(batch_size=BATCH), batch_size=None, collate_fn=inputs)

    trainer_job(feeder.address, tmp_path, num_train_epochs=1, save_strategy="epoch")
    Own(Tiny(), arguments(tmp_path, save_strategy="no")).train(str(tmp_path / f"checkpoint-{STEPS}"))
    assert trained == expected[STEPS:]


def test_a_checkpoint_that_lacks_weights_is_refused(feeder, dataset, tmp_path):
    trainer_job(feeder.address, tmp_path, max_steps=1)
    model = Tiny()
    model.bias = torch.nn.Parameter(torch.zeros(()))
    with pytest.raises(MismatchError, match="lacks 1 of the model's weights, such as bias"):
        FeedTrainer(model, arguments(tmp_path), train_dataset=dataset()).train(str(tmp_path / "checkpoint-1"))


def test_the_runs_epochs_end_a_recipes_strong_steps(feeder, tmp_path):
    options = {"recipe": "rtdetr", "override": {"size": 64}, "batch_size": 20}
    four, five = (plain(feeder.address, 2 * count, epochs=count, **options) for count in (4, 5))
    assert four != five[:8]
    assert trainer_job(feeder.address, tmp_path, None, options, num_train_epochs=4) == four
    assert trainer_job(feeder.address, tmp_path, 3, options, num_train_epochs=5) == five[3:]
