"""How this package compiles its CPU code: with Numba, without the GIL, cached on disk."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast, overload

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike, NDArray

from augfeed_augment.cpu import kernel_cache

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any  # one element of a structured array
Function = TypeVar("Function", bound=Callable[..., Any])

# Numba widens every literal and every integer result to 64 bits; these casts keep SIMD lanes narrow.
# Unsigned indices also spare it the test for negative ones.
f32 = cast(Callable[[Any], float], np.float32)
i32 = cast(Callable[[Any], int], np.int32)
u32 = cast(Callable[[Any], int], np.uint32)
u64 = cast(Callable[[Any], int], np.uint64)


def require_array(array: Array, role: str, dtype: DTypeLike, shape: tuple[int, ...]) -> None:
    """Kernels address raw memory, so any other array than the planned one must stop here."""
    if array.shape != shape or array.dtype != dtype:
        raise ValueError(
            f"{role} must be {np.dtype(dtype)} of shape {shape}, not {array.dtype} of {array.shape}"
        )
    if not array.flags.c_contiguous:
        raise ValueError(f"{role} must be contiguous")


_CACHE_FOLDER = kernel_cache.open_folder()
HAD_NO_KERNELS = _CACHE_FOLDER is None or not any(_CACHE_FOLDER.glob("*/*.nbc"))
# No fast maths: the compiler would fuse a multiply with an add only on CPUs that can, and replicas on
# different models must give the same bytes. Code that gains from fusing calls `fma`.
_ALWAYS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": False}


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(*, gil: bool) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, *, gil: bool = False) -> Any:
    """What Python calls. Its arithmetic is IEEE as written, the same on every machine.

    With `gil` it keeps the GIL, for a call that takes less time than winning it back would.
    """
    compiled = functools.partial(_cached, nogil=not gil)
    return compiled if function is None else compiled(function)


def _cached(function: Function, **options: Any) -> Function:
    options = _ALWAYS | options
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE_FOLDER)
    try:
        return cast(Function, numba.njit(**options, cache=_CACHE_FOLDER is not None, _nrt=True)(function))
    finally:
        numba.config.CACHE_DIR = users_folder


def _inner(**options: Any) -> Callable[[Function], Function]:
    return cast(Callable[[Function], Function], register_jitable(**_ALWAYS, **options, _nrt=False))


# For functions that only compiled code calls, and that neither allocate arrays nor return them. With no entry
# for Python and no reference counts, they compile sooner and run faster.
helper = _inner()
# A helper that is called for each vector of pixels.
inlined = _inner(forceinline=True)
