"""The pytest plugin: the `agent_spans` fixture and the `no_loops` marker.

pytest loads this into every suite in the environment. It imports nothing of OpenTelemetry until
a test asks, and has no hook wrappers, whose spelling differs between pytest releases.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from otel_loopdetect import testing

_MARKER = "no_loops"
_captures: dict[object, tuple[ExitStack, list[Any]]] = {}


@pytest.fixture
def agent_spans() -> Iterator[list[Any]]:
    """The spans that have ended so far in this test, for otel_loopdetect's assertions."""
    with testing.capture_spans() as spans:
        yield spans


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line(
        "markers",
        f"{_MARKER}(max_tool_repeats=2, max_step_repeats=2, similarity=1.0, config=None): "
        "fail if an agent repeats itself in this test (otel-loopdetect)",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: "pytest.Item") -> None:
    # First, because a fixture may be what runs the agent.
    if item.get_closest_marker(_MARKER) is not None:
        stack = ExitStack()
        _captures[item] = stack, stack.enter_context(testing.capture_spans())


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: "pytest.Item") -> None:
    # Last, so after the test's body, and only if that did not raise.
    marker = item.get_closest_marker(_MARKER) if item in _captures else None
    if marker is None:
        return
    try:
        testing.assert_no_loops(tuple(_captures[item][1]), *marker.args, **marker.kwargs)
    except AssertionError as error:
        problem = str(error)
    except (TypeError, ValueError) as error:
        problem = f"@pytest.mark.{_MARKER}: {error}"
    else:
        return
    pytest.fail(problem, pytrace=False)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item: "pytest.Item") -> None:
    if item in _captures:
        _captures.pop(item)[0].close()
