"""How hot loops are compiled: once for each install, with the GIL released.

The first start waits for every kernel, so write them as plain loops. Assigning one array to a slice of another adds
2.6 s of compiling, and `np.where`, `np.median` and `np.argsort` about a second each.
"""

import inspect
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.extending import is_jitted

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def kernel(function: Kernel) -> Kernel:
    # Numba's cache watches only a kernel's own file, yet what the kernel imports is compiled into it. Cache files are
    # named after the kernel, so a name that changes with its imports keeps them from going stale.
    function.__qualname__ += f"_{_checksum(function):08x}"
    # All of fastmath except the flags that assume away NaN and infinity.
    flags = {"nsz", "arcp", "contract", "afn", "reassoc"}
    # A called kernel that is not inlined has several copies, which round differently, and which one runs depends on
    # whether it came from the cache.
    options: dict[str, Any] = {"forceinline": True, "no_cfunc_wrapper": True}  # no C code calls a kernel
    compile_ = njit(cache=True, nogil=True, fastmath=flags, error_model="numpy", **options)
    return cast(Kernel, compile_(function))


def _checksum(function: Callable[..., Any]) -> int:
    """Of the function's module and file, and of the kernels and numeric constants that it can see."""
    seen = [
        getattr(value, "__qualname__", None) or str(value)
        for name, value in function.__globals__.items()
        if is_jitted(value) or (name.isupper() and isinstance(value, int | float | tuple | np.ndarray))
    ]
    return zlib.crc32(Path(inspect.getfile(function)).read_bytes() + " ".join([function.__module__, *seen]).encode())
