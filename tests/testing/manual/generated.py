# ruff: noqa: I001
"""Fails if the agent goes round in a loop. Written by `loopdetect generate-tests`."""

import asyncio
import inspect

from otel_loopdetect import scan
from otel_loopdetect.testing import assert_no_loops, capture_spans

from shop import run as run_agent


def test_export_has_no_loops():
    with capture_spans() as spans:
        result = run_agent()
        if inspect.iscoroutine(result):
            asyncio.run(result)

    assert_no_loops(
        spans,
        max_tool_repeats=8,  # in the recording, one call came 8 times
        max_step_repeats=2,  # in the recording, no model output came twice
    )
    # Counting misses a loop whose steps are reworded each time; the detector does not.
    findings = scan(spans).findings
    assert [finding.message for finding in findings if finding.severity == "loop"] == []
