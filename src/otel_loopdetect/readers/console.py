"""What the Python SDK's ConsoleSpanExporter prints, which is also `span.to_json()`."""

from otel_loopdetect.core.span import SpanRecord
from otel_loopdetect.otlp.json_spans import SPAN_DIGITS, TRACE_DIGITS, hex_id, parent_id, text_of
from otel_loopdetect.readers.json_format import JsonFormat, Object, Surroundings
from otel_loopdetect.readers.values import events_of, mapping, nanoseconds, plain_attributes


def _claims(found: Object, around: Surroundings) -> bool:
    return "context" in found and "start_time" in found and isinstance(found.get("status"), dict)


def _read(span: Object, around: Surroundings) -> list[SpanRecord]:
    context, status = mapping(span["context"]), span["status"]
    record = SpanRecord(
        trace_id=hex_id(context.get("trace_id"), TRACE_DIGITS),
        span_id=hex_id(context.get("span_id"), SPAN_DIGITS),
        parent_id=parent_id(span.get("parent_id")),
        name=text_of(span.get("name")),
        start_ns=nanoseconds(span["start_time"]),
        end_ns=nanoseconds(span.get("end_time")),
        attributes=plain_attributes(span.get("attributes")),
        events=events_of(span.get("events")),
        failed=text_of(status.get("status_code")).upper().endswith("ERROR"),
        status_message=text_of(status.get("description")),
        scope=text_of(mapping(span.get("instrumentation_scope")).get("name")),
    )
    return [record]


FORMAT = JsonFormat(("the Python console exporter's output",), _claims, _read, ("trace_state",))
