"""When Python's cycle collector runs. By itself it counts objects, and we care about bytes."""

import gc

_WORTH_COLLECTING = 8 << 20


def configure() -> None:
    """Call once the libraries are loaded, so that no collection walks them again.

    The thresholds stay: with higher ones, the buffers of failed connections pile up.
    """
    gc.freeze()


class Leftovers:
    """The bodies of failed requests, which stay in cycles of an exception and its frames.

    Some of those cycles are the libraries', so they cannot all be broken where they are made.
    """

    def __init__(self) -> None:
        self._size = 0

    def add(self, size: int) -> None:
        self._size += size

    def free_if_large(self) -> None:
        if self._size > _WORTH_COLLECTING:
            self._size = 0
            gc.collect()
