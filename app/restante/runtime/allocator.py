"""glibc keeps freed blocks of up to 32 MiB for itself, so large bodies would add up."""

import ctypes
import platform

# From malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGE_BLOCK = 4 * 1024 * 1024


def return_large_blocks() -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK)
        # Fixing the one stops glibc from raising the other, which it would keep at twice that.
        libc.mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BLOCK)
