"""The error boundary: code that runs inside an application never raises into it."""

import logging
import traceback
from contextlib import suppress
from types import TracebackType

logger = logging.getLogger("otel_loopdetect")

# Tests turn this on, or the boundary would hide every bug from them.
RERAISE = False

_reported: set[tuple[str, str]] = set()


class Boundary:
    """`with Boundary("examining a span"):` swallows an exception and logs each kind once.

    It holds no state, so one instance serves every thread.
    """

    __slots__ = ("_activity",)

    def __init__(self, activity: str) -> None:
        self._activity = activity

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        # KeyboardInterrupt, SystemExit and cancellation are meant for the application.
        if error is None or RERAISE or not isinstance(error, Exception):
            return False
        kind = (self._activity, type(error).__name__)
        if kind not in _reported:
            _reported.add(kind)
            # A log filter can raise too, and there is nobody left to tell.
            with suppress(Exception):
                # An exception's message often quotes its input, so only the place is logged.
                logger.error(
                    "loopdetect ignored %s at %s while %s. More of this kind will not be logged.",
                    type(error).__name__,
                    _raised_at(trace),
                    self._activity,
                )
        return True


def _raised_at(trace: TracebackType | None) -> str:
    *_, (frame, line) = traceback.walk_tb(trace)
    return f"{frame.f_code.co_filename}:{line}"
