import io
import sys

import pytest

from otel_loopdetect.cli import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def draw(monkeypatch):
    """What appears on this stream for updates of (seconds since the start, done, total)."""
    monkeypatch.setenv("TERM", "xterm")

    def draw(stream, *updates):
        times = iter([0, *(seconds for seconds, _, _ in updates)])
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            patch.setattr(progress.time, "monotonic", lambda: next(times))
            with progress.progress_bar() as on_progress:
                for _, done, total in updates:
                    on_progress(done, total)
        return [frame for frame in stream.getvalue().split("\r") if frame]

    return draw


def test_a_long_read_draws_a_bar_and_then_erases_it(draw):
    bar, blank = draw(Terminal(), (1, 5 * 10**6, 10**7), (1.01, 6 * 10**6, 10**7))

    assert bar == "Reading [############------------]  50% of 10.0 MB"
    assert blank == " " * len(bar)


def test_a_pipe_has_no_total(draw):
    assert draw(Terminal(), (1, 2_500_000, None))[0] == "Reading 2.5 MB"


def test_a_short_read_draws_nothing(draw):
    assert draw(Terminal(), (0.1, 5, 10)) == []


def test_nothing_is_drawn_into_a_file(draw):
    assert draw(io.StringIO(), (1, 5, 10)) == []
