import sys

import pytest

from tests.outside import ROOT


@pytest.mark.parametrize(
    ("example", "kind", "name", "root"),
    [
        ("plain_sdk", "repeat", "search_docs", "invoke_agent support"),
        ("langgraph_agent", "repeat", "find_order", "support"),
        ("pydantic_ai_agent", "retry_storm", "issue_refund", "invoke_agent billing"),
        ("handoff", "delegation", "billing", "Agent workflow"),
    ],
)
def test_the_example_exports_its_loop(example, kind, name, root, receiver):
    script = ROOT / "examples" / f"{example}.py"

    done = receiver.run(sys.executable, script, OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url)

    [(found_kind, found_name)] = receiver.loops
    assert found_kind == kind
    assert name in found_name
    assert root in receiver.marked
    assert name in done.stdout
    assert done.stderr == ""


def test_an_example_needs_no_backend(receiver):
    done = receiver.run(sys.executable, ROOT / "examples" / "plain_sdk.py")

    assert "search_docs" in done.stdout
    assert done.stderr == ""
