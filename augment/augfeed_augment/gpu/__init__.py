"""CUDA through CuPy, which only this package imports."""

from augfeed_augment.gpu.arrays import DeviceArray, on_host
from augfeed_augment.gpu.device import COMPILE_OPTIONS, DeviceError, Gpu, GpuMemoryError
from augfeed_augment.gpu.launch import Launch

__all__ = ["COMPILE_OPTIONS", "DeviceArray", "DeviceError", "Gpu", "GpuMemoryError", "Launch", "on_host"]
