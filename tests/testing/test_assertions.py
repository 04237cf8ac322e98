import io
import json
from contextlib import nullcontext

import pytest
from opentelemetry.context import Context
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_loopdetect import Config, InputError
from otel_loopdetect.testing import assert_no_loops, assert_no_repeated_tool_calls, detect_loops
from tests.outside import ROOT
from tests.readers.writers import otlp_lines
from tests.scripted import ScriptedAgent

RECORDINGS = ROOT / "tests/data/recordings"
INDEX = json.loads((RECORDINGS / "INDEX.json").read_text())
ASSERTIONS = [assert_no_loops, assert_no_repeated_tool_calls]


def recordings(*scenarios):
    return [
        entry["file"]
        for entry in INDEX
        if entry["scenario"].startswith(scenarios)
        and not any(word in entry["stack"] for word in ("no_content", "redacted"))
    ]


def failure_of(assertion, *args, **kwargs):
    with pytest.raises(AssertionError) as failure:
        assertion(*args, **kwargs)
    return str(failure.value)


@pytest.mark.parametrize("assertion", ASSERTIONS)
def test_the_third_identical_call_fails_whatever_came_between(agent, assertion):
    for failing in (3, 2):
        agent.tool("run_tests", {"path": "tests"}, f"{failing} failed")
        agent.tool("edit", {"patch": f"fix {failing}"}, "ok")
    assertion(agent.spans)

    agent.tool("run_tests", {"path": "tests"}, "all passed")

    trace_id = f"{agent.spans[0].context.trace_id:032x}"
    assert failure_of(assertion, agent.spans).splitlines() == [
        "run_tests was called 3 times with the same arguments; at most 2 are allowed "
        f"(trace {trace_id})",
        '  step 1: run_tests({"path":"tests"}) -> 3 failed',
        '  step 3: run_tests({"path":"tests"}) -> 2 failed',
        '  step 5: run_tests({"path":"tests"}) -> all passed',
    ]
    assertion(agent.spans, 3)


def test_a_finding_has_its_kind_signature_count_and_maximum(agent):
    for _ in range(4):
        agent.tool("search", {"q": "refunds"}, "no matches")

    report = detect_loops(agent.spans, max_tool_repeats=3)

    [finding] = report.findings
    assert report.has_loops
    assert (finding.kind, finding.tool) == ("repeat", "search")
    assert (finding.signature, finding.count) == ('search({"q":"refunds"})', 4)
    assert finding.max_allowed == 3
    assert finding.span_ids == tuple(f"{span.context.span_id:016x}" for span in agent.spans[1::2])


def test_key_order_and_json_spacing_do_not_matter(agent):
    for arguments in (
        '{"a":1,"b":{"c":2,"d":3}}',
        '{"b": {"d": 3, "c": 2}, "a": 1}',
        '{\n "b":{"c":2,"d":3},"a":1}',
    ):
        agent.tool("get", arguments, "ok")

    assert [finding.count for finding in detect_loops(agent.spans).findings] == [3]


@pytest.mark.parametrize(
    "calls",
    [
        [("get", {"q": text}) for text in ("ab", "AB", "a b")],
        [("get", {"q": "a", "request_id": n}) for n in range(3)],
        [("get", {"q": "x" * 50_000 + str(n) + "x" * 50_000}) for n in range(3)],
        [(name, {"q": "a"}) for name in ("get", "put", "post")],
    ],
    ids=["case and spaces", "volatile key", "deep in a long value", "name"],
)
def test_any_difference_makes_another_call(agent, calls):
    for name, arguments in calls:
        agent.tool(name, arguments, "the same answer")

    assert_no_loops(agent.spans)


def test_calls_of_one_turn_and_calls_with_empty_arguments_count(agent):
    agent.batch([("now", {}, "noon")] * 3)

    assert [finding.signature for finding in detect_loops(agent.spans).findings] == ["now({})"]


def test_calls_far_apart_count(agent):
    for page in range(1201):
        agent.tool("read", {"page": page % 600}, f"text {page}")

    assert [finding.count for finding in detect_loops(agent.spans).findings] == [3]


def test_outputs_are_equal_once_white_space_is_normalised(agent):
    for text in ("Let me look.", " Let  me\nlook. ", "let me look"):
        agent.say(text)
    assert_no_loops(agent.spans)

    agent.say("Let me\tlook.")

    [finding] = detect_loops(agent.spans).findings
    assert (finding.kind, finding.tool, finding.count) == ("repeat", None, 3)
    assert_no_loops(agent.spans, max_step_repeats=3)
    assert_no_repeated_tool_calls(agent.spans)


@pytest.mark.parametrize(("similarity", "kinds"), [(1.0, []), (0.7, []), (0.6, ["near_duplicate"])])
def test_sentences_that_differ_in_their_last_word_of_five(agent, similarity, kinds):
    for word in ("now", "again", "today"):
        agent.say(f"I will try it {word}")

    report = detect_loops(agent.spans, similarity=similarity)

    assert [finding.kind for finding in report.findings] == kinds


def test_runs_are_counted_apart():
    agents = [ScriptedAgent() for _ in range(3)]
    for agent in agents:
        agent.tool("search", {"q": "refunds"}, "see page 4")

    assert_no_loops([span for agent in agents for span in agent.finish()])


def test_a_new_request_in_the_same_trace_is_a_new_run(agent):
    for _ in range(3):
        agent.hear("Is the site up?")
        agent.tool("ping", {"host": "shop"}, "up")
        agent.say("It is up.")
        agent.wait(600)

    assert_no_loops(agent.finish())


def test_tool_spans_with_no_parent_are_counted_together(agent):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "gen_ai.tool.call.arguments": "{}",
    }
    for _ in range(3):
        agent.tracer.start_span("search", Context(), attributes=attributes).end()

    assert detect_loops(agent.spans).has_loops


def test_agent_spans_with_nothing_inside_are_calls(agent):
    for _ in range(3):
        for name, request in (("writer", "Draft it."), ("editor", "Check it.")):
            with agent.delegate(name, request):
                pass

    assert "writer was handed the same work 3 times" in failure_of(assert_no_loops, agent.finish())


def test_a_span_given_twice_counts_once(agent):
    for _ in range(2):
        agent.tool("search", {"q": "refunds"}, "no matches")

    assert_no_loops(iter(agent.spans * 2))


@pytest.mark.parametrize("file", recordings("exact_loop"))
def test_a_recorded_loop_fails(file):
    assert "times with the same arguments" in failure_of(assert_no_loops, RECORDINGS / file)


@pytest.mark.parametrize(
    "file", recordings("healthy_batch", "healthy_runs", "healthy_eight", "healthy_user")
)
def test_a_recorded_batch_or_series_of_runs_passes(file):
    assert_no_loops(str(RECORDINGS / file))


@pytest.mark.parametrize("assertion", ASSERTIONS)
class TestWithNothingToSee:
    def test_no_spans(self, assertion):
        assert "There are no spans" in failure_of(assertion, [])

    def test_no_agent_steps(self, assertion, agent):
        agent.span("GET /health", {})

        assert "2 spans, but none is a model or tool call" in failure_of(assertion, agent.finish())

    @pytest.mark.parametrize(
        ("stack", "advice"),
        [
            ("pydantic_ai_no_content", "include_content=True"),
            ("openai_otel_v2_no_content", "CAPTURE_MESSAGE_CONTENT"),
            ("google_adk_legacy_no_content", "ADK_CAPTURE"),
            ("langgraph_openinference_redacted", "OPENINFERENCE_HIDE_INPUTS"),
        ],
    )
    def test_no_content(self, assertion, stack, advice):
        path = RECORDINGS / stack / "exact_loop.jsonl.gz"

        assert not detect_loops(path).has_loops
        assert advice in failure_of(assertion, path)

    def test_calls_without_arguments_beside_a_captured_answer(self, assertion, agent):
        for _ in range(3):
            agent.tool("search", None, "no matches")
        agent.say("I found nothing.")

        assert "No tool call has its arguments" in failure_of(assertion, agent.spans)


def test_uncaptured_arguments_are_never_equal(agent):
    agent.tool("plan", {"goal": "tidy"}, "ok")
    for _ in range(3):
        agent.tool("upload", None, "ok")

    assert_no_loops(agent.spans)


def test_an_ignored_tool_is_not_counted(agent):
    agent.tool("start", {}, "job 7")
    for _ in range(5):
        agent.tool("job_status", {"job": 7}, "running")

    assert_no_loops(agent.spans, config=Config(tools={"job_*": {"ignore": True}}))


def test_a_failure_message_is_short_and_cannot_steer_a_terminal(agent):
    for tool in range(8):
        for _ in range(30):
            agent.tool(f"\x1b[2J{tool}", "\x1b]0;title\x07" * 999, "line\r\n\x9b31m\u202e" * 999)

    message = failure_of(assert_no_loops, agent.spans)

    assert message.replace("\n", "").isprintable()
    assert "and 25 more" in message
    assert "And 3 more" in message
    assert len(message) < 10_000


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"max_tool_repeats": 0}, ValueError),
        ({"max_step_repeats": "2"}, TypeError),
        ({"max_tool_repeats": True}, TypeError),
        ({"similarity": 0}, ValueError),
        ({"similarity": 60}, ValueError),
        ({"similarity": float("nan")}, ValueError),
        ({"similarity": None}, TypeError),
        ({"max_tool_repeats": 1, "similarity": 1}, None),
    ],
)
def test_a_bad_limit_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))) if error else nullcontext():
        detect_loops([], **options)


def test_a_bad_source_is_an_error_and_not_a_pass(tmp_path):
    with pytest.raises(InputError, match=r"gone\.json"):
        assert_no_loops(tmp_path / "gone.json")
    with pytest.raises(TypeError, match="SDK spans, not NoneType"):
        assert_no_loops(None)


@pytest.mark.parametrize("source", [{"resourceSpans": []}, io.StringIO("{}"), b"{}"])
def test_a_trace_s_content_is_not_taken_for_paths(source):
    with pytest.raises(TypeError, match=f"SDK spans, not {type(source).__name__}"):
        assert_no_loops(source)


def test_an_exporter_is_refused_with_the_way_to_its_spans():
    with pytest.raises(TypeError, match="pass its get_finished_spans"):
        assert_no_loops(InMemorySpanExporter())


@pytest.mark.parametrize("assertion", ASSERTIONS)
def test_a_damaged_file_does_not_pass_in_silence(assertion, agent, tmp_path):
    for _ in range(3):
        agent.tool("search", {"q": "refunds"}, result="No matches.")
    lines = otlp_lines(agent.finish()).splitlines(keepends=True)
    path = tmp_path / "cut.jsonl"
    path.write_bytes(b"".join(lines[:4]) + lines[4][:100])

    with pytest.warns(UserWarning, match="line 5: the last record is cut off") as caught:
        assertion(path)

    assert [warning.filename for warning in caught] == [__file__]
