"""OpenLLMetry: the GenAI keys where it writes them, and its own for decorated functions."""

from otel_loopdetect.core.span import SpanRecord
from otel_loopdetect.core.values import as_text
from otel_loopdetect.dialects import common, genai
from otel_loopdetect.dialects.observation import Observation

MARKERS = ("traceloop.span.kind",)

_PROPERTY = "traceloop.association.properties."


def read(span: SpanRecord) -> Observation | None:
    attributes = span.attributes
    kind = attributes.get("traceloop.span.kind")
    if kind is None and "traceloop.workflow.name" not in attributes:
        return None
    observation = genai.read(span)
    name = attributes.get("traceloop.entity.name") or span.name
    if kind == "tool" and (observation is None or observation.arguments is None):
        arguments = attributes.get("traceloop.entity.input")
        result = attributes.get("traceloop.entity.output")
        call_id = attributes.get("gen_ai.tool.call.id")
        observation = common.tool_observation(span, name, call_id, arguments, result)
    elif kind == "agent" and observation is None:
        request = as_text(attributes.get("traceloop.entity.input"))
        observation = common.agent_observation(span, name, request)
    if observation is not None:
        observation.agent = observation.agent or as_text(
            attributes.get(_PROPERTY + "lc_agent_name")
        )
        call_id = attributes.get(_PROPERTY + "lc_tool_call_id")
        observation.call_id = observation.call_id or as_text(call_id)
    return observation
