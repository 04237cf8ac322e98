"""A progress bar for reading large files."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

# Most scans are over before the first drawing, and should not flicker.
_QUIET_SECONDS = 0.3
_REDRAW_SECONDS = 0.1
_CELLS = 24


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int | None], None]]:
    """Yield a callback for bytes done and total. It draws on stderr, and only on a terminal."""
    stream = sys.stderr
    if stream is None or not stream.isatty() or os.environ.get("TERM") == "dumb":
        yield lambda done, total: None
        return
    bar = _Bar(stream)
    try:
        yield bar.update
    finally:
        bar.erase()


class _Bar:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._due = time.monotonic() + _QUIET_SECONDS
        self._width = 0

    def update(self, done: int, total: int | None) -> None:
        now = time.monotonic()
        if now >= self._due:
            self._due = now + _REDRAW_SECONDS
            # A line that wraps cannot be drawn over.
            self._draw(_describe(done, total)[: self._columns() - 1])

    def erase(self) -> None:
        if self._width:
            self._draw("")

    def _draw(self, line: str) -> None:
        self._stream.write(f"\r{line.ljust(self._width)}\r")
        self._stream.flush()
        self._width = len(line)

    def _columns(self) -> int:
        try:
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        except OSError:
            return 80


def _describe(done: int, total: int | None) -> str:
    if not total:
        return f"Reading {done / 1e6:,.1f} MB"
    share = min(done / total, 1)
    cells = ("#" * int(share * _CELLS)).ljust(_CELLS, "-")
    return f"Reading [{cells}] {share:4.0%} of {total / 1e6:,.1f} MB"
