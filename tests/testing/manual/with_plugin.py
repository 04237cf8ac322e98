# ruff: noqa: I001
import pytest
from otel_loopdetect.testing import assert_no_repeated_tool_calls

import shop


def test_no_search_is_made_twice(agent_spans):
    shop.run()
    assert_no_repeated_tool_calls(agent_spans, max_repeats=1)


@pytest.mark.no_loops(similarity=0.8)
def test_the_agent_does_not_loop():
    shop.run()
