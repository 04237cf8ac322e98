"""Files that other people saved. The counts come from reading the files' spans one by one."""

import json

import pytest

from otel_loopdetect import scan
from tests.outside import shared

# Model calls, and tool calls with both arguments and result. One call may have several spans.
STEPS = {
    "console_array_langgraph_fake_llm.json": (2, 0),
    "jaeger_kagent_helm.json": (2, 1),
    "jaeger_kagent_k8s.json": (1, 0),
    "langfuse_langgraph.json": (2, 1),
    "langfuse_openai_agents.json": (2, 1),
    "langfuse_pydantic_ai.json": (4, 3),
    "otlp_array_base64_langchain_rag.json": (1, 0),
    "otlp_array_base64_smolagents.json": (6, 0),
    "otlp_jsonl_base64.jsonl": (0, 0),
    "otlp_jsonl_hex.json.txt": (0, 0),
    "otlp_snake_case_langgraph.json": (2, 0),
    "otlp_spec_example.json": (0, 0),
    "phoenix_dataframe_llm_spans.jsonl": (17, 0),
    "tempo_kagent.json": (2, 1),
    "zipkin_yelp.json": (0, 0),
}


@pytest.mark.parametrize("file", STEPS)
def test_spans_and_steps_are_recognised(file):
    folder = shared("exports")
    [entry] = [e for e in json.loads((folder / "INDEX.json").read_text()) if e["file"] == file]
    model_calls, tool_calls = STEPS[file]

    report = scan(folder / file)

    coverage = report.coverage
    assert (report.spans, report.traces) == (entry["spans"], entry["traces"])
    assert coverage.tool_calls == coverage.with_arguments == coverage.with_results == tool_calls
    assert coverage.model_calls == model_calls
    assert not [note for note in report.notes if file in note]
