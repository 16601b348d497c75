"""How hot loops are compiled: once for each install, with the GIL released."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def kernel(function: Kernel) -> Kernel:
    # All of fastmath except the flags that assume away NaN and infinity.
    flags = {"nsz", "arcp", "contract", "afn", "reassoc"}
    # A called kernel that is not inlined has several copies, which round differently, and which one runs depends on
    # whether it came from the cache.
    compile_ = njit(cache=True, nogil=True, fastmath=flags, error_model="numpy", forceinline=True)
    return cast(Kernel, compile_(function))
