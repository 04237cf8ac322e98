"""Alongside Traceloop (OpenLLMetry). Needs traceloop-sdk, and TRACELOOP_API_KEY set."""

import stuck_agent
from opentelemetry import trace
from traceloop.sdk import Traceloop

from otel_loopdetect import LoopDetectProcessor

Traceloop.init(app_name="support")
trace.get_tracer_provider().add_span_processor(LoopDetectProcessor())

stuck_agent.run()
