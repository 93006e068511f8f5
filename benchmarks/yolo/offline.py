"""Keeps Ultralytics off the network, and out of the user's own settings."""

import json
import shutil
from pathlib import Path

import matplotlib


def environment(folder: Path) -> dict[str, str]:
    """The variables to set before Ultralytics is imported. All that it keeps goes under `folder`."""
    own = folder / "Ultralytics"
    own.mkdir(parents=True, exist_ok=True)
    # It downloads this font for its plots unless it has one by that name.
    shutil.copy(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", own / "Arial.ttf")
    settings = {f"{name}_dir": str(folder / name) for name in ("datasets", "weights", "runs")}
    switches = ("sync", "clearml", "comet", "dvc", "mlflow", "raytune", "tensorboard", "wandb")
    settings |= dict.fromkeys((*switches, "vscode_msg", "openvino_msg"), False)
    settings |= {"settings_version": "0.0.8", "uuid": "", "api_key": "", "openai_api_key": ""}
    (own / "settings.json").write_text(json.dumps(settings))
    return {
        "YOLO_CONFIG_DIR": str(folder),
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "NO_ALBUMENTATIONS_UPDATE": "1",
    }
