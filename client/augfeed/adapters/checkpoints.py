"""Loads the weights that the Hugging Face Trainer only warns of, when it reads a checkpoint."""

from collections.abc import Sequence
from typing import Any

import transformers

from augfeed.errors import MismatchError


def load_missing(model: Any, checkpoint: str, missing: Sequence[str]) -> None:
    """Transformers saves some models, such as DETR, under older names that only `from_pretrained` knows."""
    if not (missing := _not_tied(model, missing)):
        return
    if isinstance(model, transformers.PreTrainedModel):
        saved, report = type(model).from_pretrained(checkpoint, config=model.config, output_loading_info=True)
        if not (missing := sorted(report["missing_keys"])):
            model.load_state_dict(saved.state_dict())
            return
    raise MismatchError(
        f"{checkpoint} lacks {len(missing)} of the model's weights, such as {missing[0]}: "
        "resume with the model that wrote it"
    )


def _not_tied(model: Any, missing: Sequence[str]) -> list[str]:
    """Weights that share their memory are saved once, and some models leave others out on purpose."""
    weights, absent = model.state_dict(), set(missing)
    loaded = {tensor.data_ptr() for name, tensor in weights.items() if name not in absent}
    unsaved = getattr(model, "_keys_to_ignore_on_save", None) or ()
    return [name for name in missing if weights[name].data_ptr() not in loaded and name not in unsaved]
