from otel_loopdetect import Config
from tests.detection.support import kinds


def test_one_key_that_holds_a_tools_input_and_a_models(agent):
    own = {"tool_arguments": "in", "tool_result": "out", "model_input": "in", "model_output": "out"}
    for _ in range(3):
        agent.span("step", {"tool": "search", "in": "refund policy", "out": "no matches"})

    assert kinds(agent, Config(attributes={"tool_name": "tool", **own})) == ["repeat"]
