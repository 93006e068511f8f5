"""What a user is told when a device cannot be used."""

import sys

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


def test_a_broken_cupy_is_not_called_missing(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('\\n====\\nAdvice') from OSError('no libcudart.so')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    with pytest.raises(DeviceError, match=r"^CuPy is installed but does not load \(no libcudart.so\)$"):
        Gpu()
