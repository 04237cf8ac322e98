"""Fail a test when an agent repeats itself. Offline and deterministic; needs no test framework."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otel_loopdetect.testing.assertions import (
        assert_no_loops,
        assert_no_repeated_tool_calls,
        detect_loops,
    )
    from otel_loopdetect.testing.capture import capture_spans
    from otel_loopdetect.testing.results import LoopFinding, LoopReport

__all__ = [
    "LoopFinding",
    "LoopReport",
    "assert_no_loops",
    "assert_no_repeated_tool_calls",
    "capture_spans",
    "detect_loops",
]

# Imported on use: pytest loads this package for the plugin, in suites that never call it.
_HOMES = {
    "LoopFinding": "results",
    "LoopReport": "results",
    "assert_no_loops": "assertions",
    "assert_no_repeated_tool_calls": "assertions",
    "capture_spans": "capture",
    "detect_loops": "assertions",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
