"""Alongside Langfuse. Needs langfuse, and LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY set."""

import stuck_agent
from langfuse import get_client
from opentelemetry import trace

from otel_loopdetect import LoopDetectProcessor

langfuse = get_client()
trace.get_tracer_provider().add_span_processor(LoopDetectProcessor())

stuck_agent.run()
langfuse.shutdown()
