"""The keys that Langfuse's SDK writes, and the aliases that Langfuse can filter on."""

import json

from otel_loopdetect import Config, LoopDetectProcessor, scan
from tests.detection.support import findings, kinds, names, prose
from tests.scripted import ScriptedAgent


def observation(kind, **values):
    return {"langfuse.observation.type": kind} | {
        f"langfuse.observation.{key}": value if isinstance(value, str) else json.dumps(value)
        for key, value in values.items()
    }


def test_a_decorated_tool_is_the_same_call_as_its_arguments(agent):
    for _ in range(4):
        given = {"args": ["refund policy"], "kwargs": {"limit": 5}}
        agent.span("search", observation("tool", input=given, output="no matches"))

    assert [(each.kind, each.name, each.count) for each in findings(agent)] == [
        ("repeat", "search", 4)
    ]


def test_positional_arguments_tell_calls_apart(agent):
    for name in names(12):
        agent.span("send", observation("tool", input={"args": [name], "kwargs": {}}, output="ok"))

    assert findings(agent) == ()


def test_the_error_level_is_a_failure(agent):
    for _ in range(3):
        details = {"level": "ERROR", "status_message": "The account is locked."}
        agent.span("login", observation("tool", input={"user": "ada"}, **details))

    assert kinds(agent) == ["retry_storm"]


def test_generations_have_their_tokens_counted_without_the_total(agent):
    usage = {"input": 70, "input_cached_tokens": 20, "output": 10, "total": 100}
    for _ in range(4):
        reply = "I am now going to update the file."
        agent.span("answer", observation("generation", output=reply, usage_details=usage))

    assert [(each.kind, each.wasted_tokens) for each in findings(agent)] == [("repeat", 300)]


def test_agents_hand_over_work(agent):
    with agent.inside("lead", observation("agent")):
        for _ in range(5):
            with agent.inside("writer", observation("agent", input="Write the market report.")):
                agent.span("answer", observation("generation", output="I need more sources."))

    assert kinds(agent) == ["delegation"]


def test_other_observations_are_not_steps(agent):
    for kind in ("span", "chain", "event", "embedding") * 4:
        agent.span("prepare", observation(kind, input="a", output="b"))

    assert scan(agent.spans).steps == 0


def marked(config, results):
    agent = ScriptedAgent(LoopDetectProcessor(config))
    for result in results:
        agent.tool("search", {"q": "refund policy"}, result)
    return [
        {key: value for key, value in span.attributes.items() if key.startswith("langfuse.")}
        for span in agent.finish()
    ]


def test_aliases_repeat_the_marks_as_metadata():
    *before, step, root = marked(Config(langfuse_aliases=True), ["no matches"] * 3)

    assert not any(before)
    assert step["langfuse.observation.metadata.loopdetect_kind"] == "repeat"
    assert root["langfuse.observation.metadata.loopdetect_wasted_steps"] == 2
    for span in (step, root):
        assert span["langfuse.observation.metadata.loopdetect_detected"] is True
        assert span["langfuse.trace.metadata.loopdetect_detected"] == "true"


def test_no_aliases_by_default_or_without_a_loop():
    assert not any(marked(Config(), ["no matches"] * 3))
    assert not any(marked(Config(langfuse_aliases=True), map(prose, range(3))))
