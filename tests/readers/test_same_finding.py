"""One looping run gives the same finding in every format."""

import pytest

from otel_loopdetect import scan
from tests.readers import writers

RUNS = [
    "langgraph_openinference/retry_storm_bad_args",
    "pydantic_ai/exact_loop",
    "google_adk_legacy/exact_loop",
    "langgraph_openllmetry/exact_loop",
    "openai_openinference/exact_loop",
    "strands/exact_loop",
    "vercel_ai_v6/exact_loop",
]


def verdict(source):
    report = scan(source)
    findings = [
        (each.kind, each.severity, each.name, each.count, each.trace_id, each.span_id)
        for each in report.findings
    ]
    return findings, report.spans, report.steps, report.coverage


@pytest.mark.parametrize("write", writers.ALL)
@pytest.mark.parametrize("run", RUNS)
def test_written_by_an_exporter(save, run, write):
    expected = verdict(writers.recording(run))

    assert len(expected[0]) == 1
    assert verdict(save(write(writers.sdk_spans(run)))) == expected


@pytest.mark.parametrize(
    "shape",
    [
        "jaeger.json",
        "jaeger_v3.json",
        "phoenix_api.json",
        "phoenix_otlp.json",
        "phoenix_lines.jsonl",
        "phoenix_records.json",
        "phoenix_columns.json",
        "phoenix_split.json",
        "phoenix_index.json",
        "phoenix_table.csv",
    ],
)
@pytest.mark.parametrize("run", writers.SAVED_RUNS)
def test_saved_from_a_real_backend(run, shape):
    file = writers.SAVED / f"{run.replace('/', '-')}.{shape}.gz"

    assert writers.read(file)[1] == []
    assert verdict(file) == verdict(writers.recording(run))


@pytest.mark.parametrize("write", [writers.console, writers.zipkin, writers.langfuse_lines])
def test_a_history_that_overflowed_the_attribute_limit(save, write):
    run = "openai_openinference/exact_loop_late"

    assert verdict(save(write(writers.sdk_spans(run)))) == verdict(writers.recording(run))


def test_a_trace_split_over_files_of_different_formats_is_one_trace(spans, save, tmp_path):
    for number, write in enumerate([writers.console, writers.protobuf, writers.zipkin]):
        save(write(spans[number::3]), f"part-{number}")

    assert verdict(tmp_path) == verdict(spans)
    assert scan(tmp_path).has_loops


def test_values_that_zipkin_s_exporter_cut_short_are_not_a_repeat(agent, save):
    for page in range(12):
        agent.tool("fetch", {"url": "x" * 200 + str(page)}, result="y" * 200 + str(page))

    assert scan(save(writers.zipkin(agent.finish(), longest_tag=128))).findings == ()
