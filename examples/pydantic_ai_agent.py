"""A Pydantic AI agent that keeps retrying a call which can never succeed.

Needs: pip install pydantic-ai-slim
"""

import os

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent, InstrumentationSettings, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from otel_loopdetect import LoopDetectProcessor

provider = TracerProvider()
provider.add_span_processor(LoopDetectProcessor(on_finding=lambda finding: print(finding.message)))
if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))


def scripted_model(messages, info):
    if len(messages) < 16:
        return ModelResponse([ToolCallPart("issue_refund", {"order": "A-1042"})])
    return ModelResponse([TextPart("I could not issue the refund.")])


agent = Agent(FunctionModel(scripted_model), name="billing")


@agent.tool_plain(retries=10)
def issue_refund(order: str) -> str:
    raise ModelRetry("403 Forbidden: this key may not issue refunds")


agent.run_sync("Refund order A-1042.")
