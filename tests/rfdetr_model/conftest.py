"""These tests need the `rfdetr` extra, so they are left to `make test-rfdetr`. They run it as a black box."""

import os

os.environ |= {"HF_HUB_OFFLINE": "1", "NO_ALBUMENTATIONS_UPDATE": "1", "CUDA_VISIBLE_DEVICES": ""}
os.environ["OMP_NUM_THREADS"] = "1"
