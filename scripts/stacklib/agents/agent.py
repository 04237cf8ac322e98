"""Two runs of a scripted agent on the Python SDK, one stuck and one healthy.

Sends over OTLP/gRPC to OTEL_EXPORTER_OTLP_ENDPOINT, and prints the two trace ids as JSON.
"""

import json

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider(resource=Resource.create({"service.name": "python-agent"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("example")


def run(searches):
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}
    with tracer.start_as_current_span("invoke_agent support", attributes=agent) as root:
        for query, result in searches:
            with tracer.start_as_current_span("execute_tool search") as span:
                span.set_attribute("gen_ai.operation.name", "execute_tool")
                span.set_attribute("gen_ai.tool.name", "search")
                span.set_attribute("gen_ai.tool.call.arguments", json.dumps({"query": query}))
                span.set_attribute("gen_ai.tool.call.result", result)
    return f"{root.get_span_context().trace_id:032x}"


looping = run([("refund policy", "no matches")] * 8)
healthy = run(
    [
        ("refund policy", "Refunds take five days and need an order number."),
        ("order 1042", "One kettle, delivered on Monday."),
        ("return address", "Parcels go to the warehouse in Leeds."),
    ]
)
provider.shutdown()
print(json.dumps({"looping": looping, "healthy": healthy}))
