"""Langfuse's observations, from the download button, the API or a batch export.

Langfuse keeps a span's attributes under "metadata", but moves its content into "input" and
"output". The content goes back under the keys of the span's own convention. An observation made
by Langfuse's own SDK has no convention, and is translated into the GenAI one.
"""

import re
from collections.abc import Iterator
from typing import Any

from otel_loopdetect.core.span import SpanRecord
from otel_loopdetect.otlp.json_spans import (
    SPAN_DIGITS,
    TRACE_DIGITS,
    count_of,
    hex_id,
    parent_id,
    text_of,
)
from otel_loopdetect.readers.chat_messages import standard_messages
from otel_loopdetect.readers.json_format import JsonFormat, Object, Surroundings
from otel_loopdetect.readers.values import (
    as_text,
    is_shallow,
    mapping,
    nanoseconds,
    objects,
    parsed,
    retyped,
)

_OPERATION = "gen_ai.operation.name"
_OPENINFERENCE_KIND = "openinference.span.kind"
_OPERATIONS = {"GENERATION": "chat", "TOOL": "execute_tool", "AGENT": "invoke_agent"}
_TYPES = (
    *_OPERATIONS,
    "SPAN",
    "EVENT",
    "CHAIN",
    "RETRIEVER",
    "EVALUATOR",
    "EMBEDDING",
    "GUARDRAIL",
)
_ADK = "gcp.vertex.agent."
_SNAKE_CASE = re.compile(r"_([a-z])")


def _claims(found: Object, around: Surroundings) -> bool:
    if around.key == "trace" and "observations" in found:
        return True
    return (
        found.get("type") in _TYPES
        and ("traceId" in found or "trace_id" in found)
        and ("startTime" in found or "start_time" in found)
    )


def _read(found: Object, around: Surroundings) -> Iterator[SpanRecord]:
    if "observations" in found:
        return  # A download lists them twice, and these are the ones without content.
    observation = {_SNAKE_CASE.sub(lambda m: m[1].upper(), k): v for k, v in found.items()}
    metadata = mapping(parsed(observation.get("metadata")))
    start = nanoseconds(observation["startTime"])
    record = SpanRecord(
        trace_id=hex_id(observation["traceId"], TRACE_DIGITS),
        span_id=hex_id(observation.get("id"), SPAN_DIGITS),
        parent_id=parent_id(observation.get("parentObservationId")),
        name=text_of(observation.get("name")),
        start_ns=start,
        end_ns=start if found["type"] == "EVENT" else nanoseconds(observation.get("endTime")),
        attributes={},
        failed=observation.get("level") == "ERROR",
        scope=text_of(mapping(parsed(metadata.get("scope"))).get("name")),
    )
    if record.failed:
        record.status_message = text_of(observation.get("statusMessage"))
    kept = _kept_attributes(metadata)
    restored = _restored(observation, metadata, kept)
    record.attributes = {key: value for key, value in restored.items() if value is not None} | kept
    yield record


def _kept_attributes(metadata: Object) -> Object:
    kept = dict(mapping(parsed(metadata.get("attributes"))))
    for key, value in metadata.items():
        if key.startswith(("attributes.", "loopdetect.")):
            kept[key.removeprefix("attributes.")] = value
    texts = {key: as_text(value) for key, value in kept.items()}
    return retyped({key: text for key, text in texts.items() if text is not None})


def _restored(observation: Object, metadata: Object, kept: Object) -> Object:
    given, answer = (_content(observation.get(key)) for key in ("input", "output"))
    is_tool = observation["type"] == "TOOL" or kept.get(_OPERATION) == "execute_tool"

    def under(input_key: str, output_key: str) -> Object:
        return {input_key: as_text(given), output_key: as_text(answer)}

    if any(key.startswith(_ADK) for key in kept):
        if is_tool:
            return under(f"{_ADK}tool_call_args", f"{_ADK}tool_response")
        if "contents" in mapping(parsed(given)):
            return under(f"{_ADK}llm_request", f"{_ADK}llm_response")
    if _OPENINFERENCE_KIND in kept:
        return under("input.value", "output.value")
    if kept.get("ai.operationId") == "ai.toolCall":
        return under("ai.toolCall.args", "ai.toolCall.result")
    if "ai.operationId" in kept:
        return _vercel_model(given, answer, kept)
    if "traceloop.span.kind" in kept and not is_tool:
        return under("traceloop.entity.input", "traceloop.entity.output")
    return _translated(observation, metadata, kept, given, answer)


def _content(stored: Any) -> Any:
    return stored if is_shallow(parsed(stored)) else None


def _vercel_model(given: Any, answer: Any, kept: Object) -> Object:
    text, calls, reply = answer, None, parsed(answer)
    if "tool_calls" in mapping(reply):
        text, calls = reply.get("content"), reply["tool_calls"]
    elif any("toolCallId" in call for call in objects(reply)):
        text, calls = None, answer
    prompt_key = "ai.prompt.messages" if ".do" in str(kept["ai.operationId"]) else "ai.prompt"
    restored = {prompt_key: given, "ai.response.text": text, "ai.response.toolCalls": calls}
    return {key: as_text(value) for key, value in restored.items()}


def _translated(
    observation: Object, metadata: Object, kept: Object, given: Any, answer: Any
) -> Object:
    name = text_of(observation.get("name"))
    operation = kept.get(_OPERATION) or _OPERATIONS.get(observation["type"])
    # Before Langfuse had a type for tools, only the message that one returns gave it away.
    if "gen_ai.tool.name" in kept or (not operation and _is_tool_message(parsed(answer))):
        operation = "execute_tool"
    agent = metadata.get("lc_agent_name")
    common = {_OPERATION: operation, "gen_ai.agent.name": text_of(agent) or None}
    if operation == "execute_tool":
        return common | _tool_call(name, metadata.get("inputs", given), answer)
    if "langgraph_node" in metadata and observation["type"] != "GENERATION":
        # Not an agent, although the handler calls every node with "agent" in its name one.
        return _graph_node(metadata, given, answer)
    if operation is None:
        return {}
    if operation == "invoke_agent":
        common["gen_ai.agent.name"] = name
    return common | _usage(observation) | _conversation(given, answer)


def _is_tool_message(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") == "tool" and "tool_call_id" in value


def _tool_call(name: str, given: Any, answer: Any) -> Object:
    call = {"gen_ai.tool.name": name, "gen_ai.tool.call.arguments": as_text(given)}
    message = parsed(answer)
    message = mapping(message).get("kwargs", message) if "lc" in mapping(message) else message
    if "tool_call_id" not in mapping(message):
        return call | {"gen_ai.tool.call.result": as_text(answer)}
    return call | {
        "gen_ai.tool.call.id": as_text(message["tool_call_id"]),
        "gen_ai.tool.call.result": as_text(message.get("content")),
        "error.type": "ToolError" if message.get("status") == "error" else None,
    }


def _graph_node(metadata: Object, given: Any, answer: Any) -> Object:
    return {
        _OPENINFERENCE_KIND: "CHAIN",
        "metadata": as_text(metadata),
        "input.value": as_text(given),
        "output.value": as_text(answer),
    }


def _usage(observation: Object) -> Object:
    usage = mapping(parsed(observation.get("usageDetails"))) or mapping(observation.get("usage"))
    tokens = {}
    for side in ("input", "output"):
        # Cached and reasoning tokens are listed apart, as "input_cache_read" and the like.
        counts = [count for key, count in usage.items() if key.partition("_")[0] == side]
        tokens[f"gen_ai.usage.{side}_tokens"] = sum(map(count_of, counts)) or None
    return tokens


def _conversation(given: Any, answer: Any) -> Object:
    return {
        "gen_ai.input.messages": as_text(standard_messages(parsed(given), "user") or None),
        "gen_ai.output.messages": as_text(standard_messages(parsed(answer), "assistant") or None),
    }


FORMAT = JsonFormat(
    ("Langfuse",),
    _claims,
    _read,
    ("parentObservationId", "parent_observation_id"),
    list_keys=("observations",),
)
