"""The plain OpenTelemetry SDK, and a hand-written agent that repeats one search."""

import os

import stuck_agent
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_loopdetect import LoopDetectProcessor

provider = TracerProvider()
provider.add_span_processor(LoopDetectProcessor(on_finding=lambda finding: print(finding.message)))
if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)

stuck_agent.run()
