"""Observations from Langfuse's own SDK, which have no OpenTelemetry attributes to go back to."""

import json

import pytest

from otel_loopdetect import Config, scan
from otel_loopdetect.dialects import Observer

observe = Observer(Config()).observe


def observation(number, kind, name, given=None, answer=None, **more):
    return {
        "id": f"observation-{number}",
        "traceId": "night-run",
        "type": kind,
        "name": name,
        "startTime": f"2026-01-01T12:00:{number:02}.000Z",
        "endTime": f"2026-01-01T12:00:{number:02}.500Z",
        "input": json.dumps(given),
        "output": json.dumps(answer),
    } | more


def langchain_run(queries, tool_type):
    """As the LangChain callback handler logs a graph whose model node is called "agent"."""
    offer = {"role": "tool", "content": {"type": "function", "function": {"name": "search"}}}
    history = [{"role": "user", "content": "Find the policy."}]
    for turn, query in enumerate(queries):
        call_id = f"call_{turn:024}"
        function = {"name": "search", "arguments": json.dumps({"q": query})}
        calls = {"tool_calls": [{"id": call_id, "type": "function", "function": function}]}
        asked = {"role": "assistant", "content": "", "additional_kwargs": calls}
        result = {"content": f"All about {query}", "tool_call_id": call_id}
        usage = {"input": 70, "input_cache_read": 20, "output": 10, "total": 100}
        yield observation(3 * turn, "AGENT", "agent", history, metadata={"langgraph_node": "agent"})
        yield observation(
            3 * turn + 1, "GENERATION", "ChatOpenAI", [*history, offer], asked, usageDetails=usage
        )
        if tool_type:
            message = result | {"type": "tool", "id": f"message-{turn}"}
            inputs = {"inputs": {"q": query}}
            yield observation(3 * turn + 2, tool_type, "search", None, message, metadata=inputs)
        history = [*history, asked, result | {"role": "tool"}]


@pytest.mark.parametrize("tool_type", ["TOOL", "SPAN", None])
def test_a_langchain_loop_and_its_healthy_twin(save, tool_type):
    def scanned(queries):
        return scan(save(json.dumps({"data": list(langchain_run(queries, tool_type))})))

    [finding] = scanned(["refunds"] * 8).findings

    assert (finding.kind, finding.severity, finding.name) == ("repeat", "loop", "search")
    assert finding.count == (8 if tool_type else 7)
    assert scanned(["refunds", "parcels", "prices", "stores", "jobs", "returns"]).findings == ()


def test_cached_tokens_are_counted(load):
    (_, model), _ = load(json.dumps(list(langchain_run(["refunds"], None))))

    assert observe(model).tokens == 100


def test_a_batch_export_row_in_snake_case(load):
    row = {
        "id": "1",
        "trace_id": "2",
        "parent_observation_id": "3",
        "type": "TOOL",
        "name": "pay",
        "start_time": "2026-01-01 12:00:00.000000",
        "end_time": None,
        "level": "ERROR",
        "status_message": "declined",
        "input": {"amount": 5},
    }

    [record], _ = load(json.dumps(row))

    assert (record.parent_id, record.end_ns) == ("0000000000000003", 0)
    assert (record.failed, record.status_message) == (True, "declined")
    call = observe(record)
    assert (call.name, call.arguments, call.failed) == ("pay", {"amount": 5}, True)


def test_a_tool_s_content_is_taken_out_of_its_messages(load):
    given = [{"role": "tool", "parts": [{"type": "tool_call", "id": "a", "arguments": {"q": 1}}]}]
    answer = [{"role": "tool", "parts": [{"type": "tool_call_response", "response": "none"}]}]

    [record], _ = load(json.dumps(observation(1, "TOOL", "search", given, answer)))

    assert (observe(record).arguments, observe(record).result) == ({"q": 1}, "none")


def test_a_trace_from_the_api_holds_its_own_observations(load):
    trace = {"id": "night-run", "observations": [observation(1, "SPAN", "step")]}

    [record], notes = load(json.dumps(trace))

    assert (record.name, notes) == ("step", [])
