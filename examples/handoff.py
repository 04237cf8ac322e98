"""Two agents of the OpenAI Agents SDK, traced by OpenInference, each sure it is the other's job.

Needs: pip install openai-agents openinference-instrumentation-openai-agents
"""

import os
from contextlib import suppress
from uuid import uuid4

from agents import Agent, MaxTurnsExceeded, Runner, generation_span
from agents.testing import ScriptedModel, assistant_message, function_call
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_loopdetect import LoopDetectProcessor

provider = TracerProvider()
provider.add_span_processor(LoopDetectProcessor(on_finding=lambda finding: print(finding.message)))
if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
# This also replaces the Agents SDK's own exporter, so nothing is sent to OpenAI.
OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)


class HandsOff(ScriptedModel):
    """Says one thing and hands off, every time. Like a real model, it traces what it said."""

    def __init__(self, text, to):
        super().__init__()
        self.text, self.tool = text, f"transfer_to_{to}"

    async def get_response(self, *args, **kwargs):
        call = function_call(self.tool, {}, call_id=f"call_{uuid4().hex}")
        self.enqueue([assistant_message(self.text), call])
        traced_call = {"id": call.call_id, "function": {"name": self.tool, "arguments": "{}"}}
        said = {"role": "assistant", "content": self.text, "tool_calls": [traced_call]}
        with generation_span(output=[said]):
            return await super().get_response(*args, **kwargs)


billing = Agent("billing", model=HandsOff("A lost parcel is a matter for shipping.", "shipping"))
shipping = Agent("shipping", model=HandsOff("Refunds are a matter for billing.", "billing"))
billing.handoffs, shipping.handoffs = [shipping], [billing]

with suppress(MaxTurnsExceeded):
    Runner.run_sync(billing, "My parcel is lost and I want my money back.", max_turns=12)
