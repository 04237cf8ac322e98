"""Where a run begins and ends, when that is not a trace."""

import json

import pytest

from otel_loopdetect import Config, scan
from tests.detection.support import findings, fresh_id
from tests.scripted import ScriptedAgent

GROUPED = Config(group_by_conversation=True)


def one_call_per_trace(key, conversations):
    spans = []
    for number, conversation in enumerate(conversations):
        agent = ScriptedAgent()
        agent.wait(2 * number)
        agent.span(
            "execute_tool search",
            {
                "gen_ai.tool.name": "search",
                "gen_ai.tool.call.arguments": '{"q": "refund policy"}',
                "gen_ai.tool.call.result": "no matches",
                key: conversation,
            },
        )
        spans += agent.finish()
    return spans


@pytest.mark.parametrize(
    "key", ["gen_ai.conversation.id", "session.id", "traceloop.association.properties.thread_id"]
)
def test_a_conversation_is_one_run_only_on_request(key):
    spans = one_call_per_trace(key, ["thread-1"] * 5)

    [loop] = scan(spans, GROUPED).findings

    assert (loop.kind, loop.count) == ("repeat", 5)
    assert scan(spans).findings == ()


@pytest.mark.parametrize("conversations", [["a", "b", "c", "a", "b"], [""] * 5, [None] * 5])
def test_other_conversations_and_nameless_ones_stay_apart(conversations):
    assert scan(one_call_per_trace("session.id", conversations), GROUPED).findings == ()


def user(text):
    return [{"role": "user", "content": text}]


def searches(count, seed):
    messages = []
    for number in range(count):
        call_id = f"call_{fresh_id((seed, number)).hex}"
        function = {"name": "search", "arguments": '{"q": "refund policy"}'}
        messages += [
            {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]},
            {"role": "tool", "tool_call_id": call_id, "content": "no matches"},
        ]
    return messages


ANSWER = [{"role": "assistant", "content": "I could not find the policy."}]


def model_call(agent, history):
    content = {
        "gen_ai.input.messages": json.dumps(history),
        "gen_ai.output.messages": json.dumps(ANSWER),
    }
    agent.span("chat", {"gen_ai.operation.name": "chat", **content})


def test_one_spans_history_can_show_a_whole_loop(agent):
    model_call(agent, user("Find the policy.") + searches(6, "now"))

    assert [(each.kind, each.count) for each in findings(agent)] == [("repeat", 6)]


@pytest.mark.parametrize("answer", [ANSWER, []], ids=["answered", "interrupted"])
@pytest.mark.parametrize("since", [0, 1, 2])
def test_history_before_the_latest_user_turn_is_context(agent, answer, since):
    earlier = user("Find the policy.") + searches(6, "before") + answer

    model_call(agent, earlier + user("Please look once more.") + searches(since, "now"))

    report = scan(agent.spans)
    assert report.findings == ()
    # A result with the user's message right after it is still new to the model.
    assert report.coverage.tool_calls == (since if answer or since else 1)


def test_only_the_latest_turns_steps_count_towards_its_loop(agent):
    earlier = user("Find the policy.") + searches(6, "before") + ANSWER

    model_call(agent, earlier + user("Please look once more.") + searches(4, "now"))

    assert [(each.kind, each.count) for each in findings(agent)] == [("repeat", 4)]
