"""Keeps page faults off the frame path. In fresh memory they take a 1024² frame 0.5 ms, and its maps as much again."""

import ctypes
import sys

import numpy as np

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # glibc's malloc.h
BLOCK_BYTES, BLOCKS = 2**24, 24
TOUCHED = 10  # blocks: the frames that are kept for corrections, and a window's maps


def reserve_heap() -> None:
    """Gives all threads one heap, which keeps what is freed and grows by huge pages."""
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_ARENA_MAX, 1)
        mallopt(M_MMAP_THRESHOLD, 2 * BLOCK_BYTES)
        mallopt(M_TRIM_THRESHOLD, 2 * BLOCKS * BLOCK_BYTES)
        # NumPy asks for huge pages under a large array, and the request outlives the array.
        blocks = [np.empty(BLOCK_BYTES, np.uint8) for _ in range(BLOCKS)]
        for block in blocks[:TOUCHED]:
            block.fill(0)
        blocks.clear()
