"""Runs that have no `with` block to end them, kept by key within the limits."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

from otel_loopdetect.core.config import Limits
from otel_loopdetect.guard.run import GuardedRun


class Shelf:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._runs: OrderedDict[Hashable, tuple[GuardedRun, int]] = OrderedDict()
        self._size = 0
        # Held by callers too, who take a run and put it back as one move.
        self.lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._runs)

    def get(self, key: Hashable) -> GuardedRun | None:
        entry = self._runs.get(key)
        return None if entry is None else entry[0]

    def take(self, key: Hashable) -> GuardedRun | None:
        with self.lock:
            run, size = self._runs.pop(key, (None, 0))
            self._size -= size
            return run

    def put(self, key: Hashable, run: GuardedRun) -> None:
        """The least recently used runs make room."""
        with self.lock:
            self.take(key)
            size = run._size
            self._runs[key] = (run, size)
            self._size += size
            while len(self._runs) > 1 and (
                len(self._runs) > self._limits.max_runs
                or self._size > self._limits.memory_mib << 20
            ):
                self.take(next(iter(self._runs)))
