"""Lightning's own loops and checkpoints. A fit, however often resumed, sees a plain Loader's batches."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from tests.feeders import SAMPLES
from tests.torch_adapter.helpers import BATCH, STEPS, Tiny, digest, plain

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Recording(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.trained, self.scored = Tiny(), [], []

    def training_step(self, batch):
        self.trained.append(digest(batch))
        return self.network(batch["images"], batch["ids"])["loss"]

    def validation_step(self, batch):
        self.scored.append(digest(batch))

    test_step = predict_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saving = {"callbacks": list(callbacks), "enable_checkpointing": bool(callbacks)}
    return lightning.Trainer(accelerator="cpu", **quiet, **saving, **options)


@pytest.fixture(scope="module")
def expected(feeder):
    return plain(feeder.address, 4 * STEPS)


@pytest.fixture
def fit(dataset, tmp_path):
    """Fits with a new feed, as a new process would. Returns the batches, and the checkpoints by step."""

    def fit(name, saving, validates, resume=None, **options):
        model, folder = Recording(), tmp_path / name
        with dataset(batch_size=BATCH) as feed, dataset(batch_size=20, shuffle=False) as validation:
            trainer(
                ModelCheckpoint(folder, "{step}", auto_insert_metric_name=False, save_top_k=-1, **saving),
                num_sanity_val_steps=0,
                **options,
            ).fit(model, feed, validation if validates else None, ckpt_path=resume)
        return model.trained, {int(path.stem): path for path in folder.glob("*")}

    return fit


EACH_STEP, EPOCH_END = {"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}
AFTER_VALIDATION = {"save_on_train_epoch_end": False}


def test_fit_validates_on_all_samples_after_each_epoch(dataset, feeder, expected):
    model, whole = Recording(), plain(feeder.address, STEPS, "ssd-test")
    trainer(max_epochs=2).fit(model, dataset(batch_size=BATCH), dataset("ssd-test", batch_size=BATCH))
    assert model.trained == expected[: 2 * STEPS]
    assert model.scored == whole[:2] + whole + whole  # the first two are the sanity check


@pytest.mark.parametrize("method", ["validate", "test", "predict"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_scoring_sees_each_sample_once(dataset, feeder, method, wrapped):
    model, feed = Recording(), dataset(batch_size=BATCH, shuffle=False)
    getattr(trainer(), method)(model, DataLoader(feed, batch_size=None) if wrapped else feed)
    assert model.scored == plain(feeder.address, STEPS, shuffle=False)


@pytest.mark.parametrize("end", [{"max_epochs": 3}, {"max_steps": 3 * STEPS}], ids=str)
@pytest.mark.parametrize(
    ("saving", "validates", "steps"),
    [
        (EACH_STEP, False, (2, STEPS, STEPS + 1)),
        (EACH_STEP, True, (2, STEPS, STEPS + 1)),
        (EPOCH_END, False, (STEPS,)),
        (EPOCH_END, True, (STEPS,)),
        (AFTER_VALIDATION, True, (STEPS,)),
    ],
    ids=str,
)
def test_a_resumed_fit_goes_on_with_the_next_batch(fit, expected, end, saving, validates, steps):
    trained, checkpoints = fit("whole", saving, validates, **end)
    assert trained == expected[: 3 * STEPS]
    for step in steps:
        assert fit(f"from-{step}", saving, validates, checkpoints[step], **end)[0] == trained[step:]


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("limit", [STEPS, 3])
def test_raising_max_steps_again_and_again_leaves_nothing_out(fit, expected, validates, limit):
    """Lightning ends an epoch at `max_steps`, wherever that falls, and saves there."""
    wanted = [batch for number, batch in enumerate(expected) if number % STEPS < limit]
    trained, last = [], None
    for steps in (2, limit, limit + 1, 2 * limit + 2, 4 * limit):
        more, saved = fit(
            f"to-{steps}", EPOCH_END, validates, last, max_steps=steps, limit_train_batches=limit
        )
        trained, last = trained + more, saved[steps]
        assert trained == wanted[:steps]


def test_limited_epochs_resume_as_they_would_have_gone_on(fit, expected):
    options = {"max_epochs": 3, "limit_train_batches": 3}
    trained, checkpoints = fit("whole", EACH_STEP, False, **options)
    assert trained == expected[:3] + expected[5:8] + expected[10:13]
    for step in (2, 3, 4):
        assert fit(f"from-{step}", EACH_STEP, False, checkpoints[step], **options)[0] == trained[step:]


def test_a_state_restored_before_fit_holds_for_that_fit_alone(dataset, expected):
    feed, first, second = dataset(batch_size=BATCH), Recording(), Recording()
    feed.load_state_dict(feed.state_dict() | {"epoch": 1, "position": 2 * BATCH})
    trainer(max_epochs=2).fit(first, feed)
    trainer(max_epochs=1).fit(second, feed)
    assert (first.trained, second.trained) == (expected[STEPS + 2 : 3 * STEPS], expected[:STEPS])


def test_inside_a_dataloader_a_resumed_fit_takes_the_trainers_epoch(fit, dataset, expected, caplog):
    _, checkpoints = fit("first", EPOCH_END, False, max_epochs=1)
    trainer(max_epochs=2).fit(Recording(), DataLoader(dataset(), batch_size=None))
    assert "hides the feed's state" not in caplog.text
    model, hidden = Recording(), DataLoader(dataset(batch_size=BATCH), batch_size=None)
    trainer(max_epochs=3).fit(model, hidden, ckpt_path=checkpoints[STEPS])
    assert model.trained == expected[STEPS : 3 * STEPS]
    assert "goes on at the start of the trainer's epoch 1" in caplog.text


def test_the_rest_of_an_epoch_that_lightning_skips_is_counted(fit, expected, caplog):
    _, checkpoints = fit("whole", EPOCH_END, False, max_epochs=1)
    fit("from-end", EPOCH_END, False, checkpoints[STEPS], max_epochs=2)
    assert "skipped" not in caplog.text
    _, checkpoints = fit("stopped", EPOCH_END, False, max_epochs=2, max_time={"microseconds": 1})
    ((step, path),) = checkpoints.items()
    assert fit("from-stop", EPOCH_END, False, path, max_epochs=2)[0] == expected[STEPS : 2 * STEPS]
    assert f"so {SAMPLES - step * BATCH} samples are skipped" in caplog.text


def test_the_fits_epochs_end_a_recipes_strong_steps(dataset, feeder, tmp_path):
    options = {"recipe": "rtdetr", "override": {"size": 64}, "batch_size": 20}
    four, five = (plain(feeder.address, 2 * count, epochs=count, **options) for count in (4, 5))
    assert four != five[:8]
    model, saving = Recording(), ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **EACH_STEP)
    trainer(saving, max_epochs=4).fit(model, dataset(**options))
    assert model.trained == four
    model = Recording()
    trainer(max_steps=10).fit(model, dataset(**options), ckpt_path=tmp_path / "step=3.ckpt")
    assert model.trained == five[3:]
    model = Recording()
    trainer(max_epochs=4).fit(model, dataset(epochs=5, **options))
    assert model.trained == five[:8]
