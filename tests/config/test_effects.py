"""Each setting does to a run what the manual says."""

import pytest

from otel_loopdetect import Config, LoopDetectProcessor, scan
from tests.detection.support import findings, kinds, names, position, prose
from tests.properties.runs import LOOPING, generated
from tests.properties.writers import Writer
from tests.scripted import ScriptedAgent


def stuck(agent, times, tool="search"):
    for _ in range(times):
        agent.tool(tool, {"q": "refund policy"}, "no matches")
    return agent


def hands_over_the_same_work(agent, times=6):
    with agent.delegate("lead"):
        for _ in range(times):
            with agent.delegate("writer", "Write the market report."):
                agent.say("I need more sources before I can write it.")
    return agent.spans


def passes_it_down_a_chain(agent, times=20):
    for name in names(times):
        agent.say(prose(name), agent=name)
    return agent.spans


def reports_no_progress(agent, times=6):
    for name in names(times):
        agent.tool("read", {"path": name}, prose(name), attributes={"loopdetect.progress": False})
    return agent.spans


RUNS = {
    **{
        shape.__name__: lambda _, shape=shape: Writer(generated(shape, 0)).spans
        for shape in LOOPING
    },
    "delegation": hands_over_the_same_work,
    "hop_ceiling": passes_it_down_a_chain,
    "no_progress": reports_no_progress,
}


@pytest.mark.parametrize("kind", RUNS)
def test_severity(agent, kind):
    spans = RUNS[kind](agent)
    others_off = {other: {"severity": "off"} for other in RUNS}

    def severities(severity):
        config = Config(**others_off | {kind: {"severity": severity}})
        return [(finding.kind, finding.severity) for finding in scan(spans, config).findings]

    assert severities("loop") == [(kind, "loop")]
    assert severities("warning") == [(kind, "warning")]
    assert severities("off") == []


def test_another_kind_may_report_a_loop_whose_own_kind_is_off(agent):
    for _ in range(4):
        agent.tool("fetch", {"id": 1}, error="The account is locked.")

    assert kinds(agent, Config(retry_storm={"severity": "off"})) == ["repeat"]


def test_a_warning_writes_its_event_and_no_attribute():
    agent = stuck(ScriptedAgent(LoopDetectProcessor(Config(repeat={"severity": "warning"}))), 6)

    spans = agent.finish()

    [event] = [event for span in spans for event in span.events]
    assert event.attributes["loopdetect.severity"] == "warning"
    assert not [key for span in spans for key in span.attributes if "loopdetect" in key]


@pytest.mark.parametrize("preset", ["default", "strict"])
@pytest.mark.parametrize("threshold", [2, 5, 300])
def test_the_threshold_is_the_occurrence_that_is_flagged(agent, threshold, preset):
    config = Config.preset(preset, repeat={"threshold": threshold})

    [loop] = findings(stuck(agent, threshold + 1), config)

    assert position(agent, loop.span_id) == loop.threshold == threshold


@pytest.mark.parametrize(("threshold", "found"), [(256, ["no_progress"]), (257, [])])
def test_other_rules_count_within_the_last_256_steps(agent, threshold, found):
    reports_no_progress(agent, 260)

    assert kinds(agent, Config(no_progress={"threshold": threshold})) == found


def test_an_ignored_tool_neither_loops_nor_hides_a_loop(agent):
    config = Config(tools={"heartbeat": {"ignore": True}, "news": {"ignore": True}})
    assert findings(stuck(agent, 6, "heartbeat"), config) == ()

    for name in names(3):
        stuck(agent, 1).tool("news", {}, prose(name))

    assert [finding.name for finding in findings(agent, config)] == ["search"]


@pytest.mark.parametrize(
    ("tools", "flagged_at"),
    [
        ({"job_status": {"threshold": 6}}, 6),
        ({"job_*": {"threshold": 6}}, 6),
        ({"JOB_*": {"threshold": 6}}, 3),
        ({"job": {"threshold": 6}}, 3),
        ({"job_*": {"threshold": 6}, "job_status": {"threshold": 8}}, 6),
        ({"job_status": {"threshold": 8}, "*": {"threshold": 6}}, 8),
        ({"job_*": {"poller": True}}, 9),
        ({"job_*": {"poller": True, "threshold": 5}}, 5),
    ],
)
def test_the_first_pattern_that_matches_a_tool_applies(agent, tools, flagged_at):
    config = Config(tools=tools, waiting={"poller_threshold": 9})

    [loop] = findings(stuck(agent, 10, "job_status"), config)

    assert position(agent, loop.span_id) == flagged_at


def test_volatile_arguments_are_left_out_at_any_depth_for_that_tool(agent):
    for name in names(3):
        agent.tool("roll", {"sides": 6, "seed": name, "options": {"seed": name}}, "ok")

    assert kinds(agent, Config(tools={"roll": {"volatile_arguments": ["seed"]}})) == ["repeat"]
    assert kinds(agent, Config(tools={"other": {"volatile_arguments": ["seed"]}})) == []


def test_the_waiting_threshold(agent):
    for _ in range(8):
        agent.tool("job_status", {"id": 1}, "state: running")

    [loop] = findings(agent, Config(waiting={"threshold": 7}))

    assert position(agent, loop.span_id) == 7


def test_own_attribute_names_leave_the_standard_ones_readable(agent):
    config = Config(attributes={"tool_name": "t", "tool_arguments": "a", "tool_result": "r"})
    for _ in range(3):
        agent.span("step", {"t": "lookup", "a": "INV-7", "r": "not on file"})
    agent.tool("read", {"path": "notes"}, prose("notes"))
    stuck(agent, 3)

    assert [finding.name for finding in findings(agent, config)] == ["lookup", "search"]
    assert [finding.name for finding in findings(agent)] == ["search"]
