"""The keys that Langfuse's own SDK and its LangChain handler write."""

from collections.abc import Mapping
from typing import Any

from otel_loopdetect.core.span import SpanRecord
from otel_loopdetect.core.values import as_text, parsed
from otel_loopdetect.dialects import common
from otel_loopdetect.dialects.history import messages_in, read_history
from otel_loopdetect.dialects.messages import output_in
from otel_loopdetect.dialects.observation import Message, Observation, Role, blank

MARKERS = ("langfuse.observation.type",)

_PREFIX = "langfuse.observation."


def read(span: SpanRecord) -> Observation | None:
    attributes = span.attributes
    kind = attributes.get("langfuse.observation.type")
    if kind is None or "gen_ai.operation.name" in attributes:
        return None
    given, answer = attributes.get(_PREFIX + "input"), attributes.get(_PREFIX + "output")
    agent = as_text(_metadata(span, "lc_agent_name"))
    if kind == "tool":
        observation = _tool(span, given, answer)
    elif kind == "generation":
        observation = _model(span, given, answer)
    # The handler takes any graph node with "agent" in its name for an agent.
    elif span.name == agent or (kind == "agent" and _metadata(span, "langgraph_node") is None):
        return common.agent_observation(span, span.name, common.request_in(given))
    else:
        return blank(span)
    observation.agent = agent
    return observation


def _metadata(span: SpanRecord, key: str) -> Any:
    return parsed(span.attributes.get(f"{_PREFIX}metadata.{key}"))


def _tool(span: SpanRecord, given: Any, answer: Any) -> Observation:
    # LangChain's input is a Python repr, and its metadata has the arguments themselves.
    arguments = _metadata(span, "inputs") or given
    call_id = _metadata(span, "tool_call_id") or _metadata(span, "lc_tool_call_id")
    observation = common.tool_observation(span, span.name, call_id, arguments, answer)
    if span.attributes.get(_PREFIX + "level") == "ERROR":
        observation.failed = True
        if observation.result is None:
            observation.result = span.attributes.get(_PREFIX + "status_message")
    return observation


def _model(span: SpanRecord, given: Any, answer: Any) -> Observation:
    observation = blank(span, Role.MODEL)
    # The tools on offer are listed after the history, as if they were answers to no call.
    history = (each for each in messages_in(given) if not _offers_a_tool(each))
    read_history(observation, history)
    observation.output = output_in(answer)
    usage = parsed(span.attributes.get(_PREFIX + "usage_details"))
    if isinstance(usage, Mapping):
        sides = ("input", "output", "prompt", "completion")
        counts = [count for key, count in usage.items() if key.partition("_")[0] in sides]
        observation.tokens = common.token_total(*counts)
    return observation


def _offers_a_tool(message: Message) -> bool:
    return message.role == "tool" and not any(
        answer.call_id or answer.result for answer in message.answers
    )
