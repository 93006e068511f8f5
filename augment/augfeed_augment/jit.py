"""How this package compiles its CPU code: with Numba, without the GIL, cached on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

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


def _cache_folder() -> str:
    # Numba notices a change to a function's own file, but not to the helpers compiled into it.
    package = Path(__file__).parent
    digest = hashlib.sha256()
    for source in sorted(package.rglob("*.py")):
        if "augfeed_augment.jit" in (text := source.read_text(encoding="utf-8")):
            digest.update(text.encode())
    return str(Path(numba.config.CACHE_DIR or package / "__pycache__", f"kernels-{digest.hexdigest()[:16]}"))


_CACHE_FOLDER = _cache_folder()
_ALWAYS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE_FOLDER
        try:
            return cast(Function, numba.njit(**_ALWAYS, **options, cache=True)(function))
        except RuntimeError:  # no folder is writable, as in a read-only container
            return cast(Function, numba.njit(**_ALWAYS, **options)(function))
        finally:
            numba.config.CACHE_DIR = users_folder

    return decorate


# Plans and labels: IEEE arithmetic as written, the same on every machine.
exact = _compiler(fastmath=False)
# Pixels: may fuse a multiply with an add, and nothing else.
kernel = _compiler(fastmath={"contract"})
# Called for each pixel: a loop only vectorises if these vanish into it.
inlined = _compiler(fastmath={"contract"}, forceinline=True)
