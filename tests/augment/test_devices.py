"""What a user is told when a device cannot be used, and what memory a GPU keeps."""

import contextlib
import sys

import numpy as np
import pytest

from augfeed_augment.devices import open_gpu
from augfeed_augment.gpu import DeviceError, Gpu


def test_an_unknown_name_lists_the_right_ones():
    with pytest.raises(DeviceError, match="unknown device 'gpu': use cpu, cuda or cuda:N"):
        open_gpu("gpu")


def test_a_gpu_that_is_not_there(cuda):
    with pytest.raises(DeviceError, match="there is no cuda:9999"):
        open_gpu("cuda:9999")


def test_a_missing_cupy_names_the_extras(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"not installed .* cuda12"):
        Gpu()


@pytest.mark.parametrize(
    "error",
    ["ImportError('\\n====\\nAdvice') from OSError('no libcudart.so')", "TypeError('no libcudart.so')"],
)
def test_a_broken_cupy_is_not_called_missing(monkeypatch, tmp_path, error):
    (tmp_path / "cupy.py").write_text(f"raise {error}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(DeviceError, match=r"^CuPy is installed but does not load \(no libcudart.so\)$"):
        Gpu()


def test_launches_keep_no_more_memory_than_they_once_used_together(cuda):
    """Workers and streams take launches in any order, so each comes to upload a whole share of sources."""
    gpu, sizes = Gpu(), [1, 1, 1, 1, 3, 2, 1, 3]
    for others, size in enumerate(sizes):
        with contextlib.ExitStack() as stack:
            *_, launch = [stack.enter_context(gpu.launch()) for _ in range(others + 1)]
            for _ in range(3 // size):
                launch.source(np.zeros(size * (8 << 20), np.uint8))
        assert 0 < gpu.allocated("work") <= 3 * (8 << 20)
