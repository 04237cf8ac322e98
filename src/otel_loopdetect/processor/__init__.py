"""Loop detection inside the application, as a span processor of the OpenTelemetry SDK."""

from otel_loopdetect.processor.span_processor import LoopDetectProcessor

__all__ = ["LoopDetectProcessor"]
