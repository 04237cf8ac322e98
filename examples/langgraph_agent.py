"""A LangGraph agent, traced by OpenInference, that keeps looking up a missing order.

Needs: pip install langchain openinference-instrumentation-langchain
"""

import os
from uuid import uuid4

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_loopdetect import LoopDetectProcessor

provider = TracerProvider()
provider.add_span_processor(LoopDetectProcessor(on_finding=lambda finding: print(finding.message)))
if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
LangChainInstrumentor().instrument(tracer_provider=provider)


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def script():
    for _ in range(8):
        call = {"name": "find_order", "args": {"number": "A-1042"}, "id": f"call_{uuid4().hex}"}
        yield AIMessage("", tool_calls=[call])
    yield AIMessage("I could not find that order.")


def find_order(number: str) -> str:
    """Look up an order by its number."""
    return f"There is no order {number}."


agent = create_agent(ScriptedModel(messages=script()), tools=[find_order], name="support")
agent.invoke({"messages": [{"role": "user", "content": "Where is order A-1042?"}]})
