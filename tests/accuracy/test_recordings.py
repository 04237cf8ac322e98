"""Spans that real frameworks emitted, against the index's account of what each agent did."""

import functools
import gzip
import json

import pytest

from otel_loopdetect import Config, scan
from tests.outside import ROOT

RECORDINGS = ROOT / "tests" / "data" / "recordings"
INDEX = json.loads((RECORDINGS / "INDEX.json").read_text())

CAPTURE_SETTINGS = {
    "google_adk_no_content": "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY",
    "google_adk_legacy_no_content": "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true",
    "langgraph_openinference_redacted": "OPENINFERENCE_HIDE_INPUTS",
    "openai_otel_v2_no_content": "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental",
    "pydantic_ai_no_content": "include_content=True",
}
NO_MODEL_SPANS = "crewai_openinference"
NO_SIGN_OF_TOOLS = "openai_otel_v2_no_content"
TOKEN_KEYS = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.output_tokens",
    "llm.token_count.prompt",
    "llm.token_count.completion",
)


def recordings(keep=lambda entry: True):
    chosen = [entry for entry in INDEX if keep(entry)]
    return pytest.mark.parametrize("entry", chosen, ids=lambda entry: entry["file"].split(".")[0])


@functools.cache
def report_on(file):
    return scan(RECORDINGS / file, Config())


def tokens_by_request(file):
    """Read without the product. A request's tokens may stand on two spans, and sums on others."""
    with gzip.open(RECORDINGS / file) as lines:
        spans = [
            span
            for line in lines
            for resource in json.loads(line)["resourceSpans"]
            for scope in resource["scopeSpans"]
            for span in scope["spans"]
        ]
    counts = {}
    for span in sorted(spans, key=lambda span: int(span["endTimeUnixNano"])):
        values = {each["key"]: each["value"] for each in span.get("attributes", ())}
        is_model = (
            values.get("openinference.span.kind", {}).get("stringValue") == "LLM"
            or values.get("gen_ai.operation.name", {}).get("stringValue")
            in ("chat", "generate_content")
            or span["name"].endswith(".doGenerate")
        )
        if is_model:
            pair = tuple(int(values[key]["intValue"]) for key in TOKEN_KEYS if key in values)[:2]
            counts[pair if file.startswith("double") else span["spanId"]] = sum(pair)
    return list(counts.values())


def test_the_index_lists_every_recording():
    files = {path.relative_to(RECORDINGS).as_posix() for path in RECORDINGS.glob("*/*")}

    assert files == {entry["file"] for entry in INDEX}


@recordings()
def test_verdict(entry):
    report = report_on(entry["file"])
    loops = [finding for finding in report.findings if finding.severity == "loop"]

    assert len(loops) in {"loop": [1], "quiet": [0], "either": [0, 1]}[entry["expect"]]
    assert (report.spans, report.traces) == (entry["spans"], entry["traces"])


@recordings()
def test_each_call_is_counted_once(entry):
    coverage = report_on(entry["file"]).coverage

    assert coverage.model_calls == (0 if entry["stack"] == NO_MODEL_SPANS else entry["model_calls"])
    if entry["stack"] == NO_SIGN_OF_TOOLS:
        assert coverage.tool_calls == 0
    elif "handoff" in entry["scenario"]:  # A transfer is a handoff, not a tool call.
        assert coverage.tool_calls in (entry["tool_calls"], entry["tools_executed"])
    else:
        assert coverage.tool_calls == entry["tool_calls"]


@recordings(lambda entry: entry["expect"] == "loop" and entry["scenario"] == "exact_loop")
def test_an_exact_loop_wastes_every_request_after_its_first(entry):
    [loop] = report_on(entry["file"]).findings
    wasted = tokens_by_request(entry["file"])[1 : loop.count]

    assert (loop.kind, loop.count) == ("repeat", entry["tools_executed"])
    assert loop.wasted_steps == loop.count - 1
    assert loop.wasted_tokens == (sum(wasted) if wasted else None)


@recordings(lambda entry: entry["expect"] == "loop" and entry["scenario"] == "retry_storm")
def test_a_retry_storm_wastes_every_request_after_its_first(entry):
    [loop] = report_on(entry["file"]).findings

    assert (loop.kind, loop.count) == ("retry_storm", entry["tools_executed"])
    assert loop.wasted_tokens == sum(tokens_by_request(entry["file"])[1 : loop.count])


@recordings(lambda entry: entry["stack"] in CAPTURE_SETTINGS)
def test_without_content_it_says_what_is_blind_and_names_the_setting(entry):
    report = report_on(entry["file"])

    [note] = report.notes

    assert "to compare, so a loop may go unseen" in note
    assert CAPTURE_SETTINGS[entry["stack"]] in note
    assert not report.has_loops


@recordings(lambda entry: entry["stack"] not in CAPTURE_SETTINGS)
def test_with_content_it_does_not_claim_to_be_blind(entry):
    assert report_on(entry["file"]).notes == ()
