"""Has glibc give freed memory back. With any other C library this does nothing."""

import ctypes
import sys

_LIBC = ctypes.CDLL(None) if sys.platform == "linux" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_WORTH_TRIMMING = 4 << 20


def configure() -> None:
    """Left alone, glibc learns to keep blocks as large as a request, in a heap for each thread."""
    if mallopt := getattr(_LIBC, "mallopt", None):
        mallopt(_TRIM_THRESHOLD, 8 << 20)
        mallopt(_MMAP_THRESHOLD, 2 << 20)
        mallopt(_ARENA_MAX, 1)


def trim_after(size: int) -> None:
    """Work on a large request leaves many small holes, which no large block can use."""
    if size > _WORTH_TRIMMING and (malloc_trim := getattr(_LIBC, "malloc_trim", None)):
        malloc_trim(0)
