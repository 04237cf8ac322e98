"""The tags in which Jaeger and Zipkin keep the OpenTelemetry fields that they have no place for."""

from otel_loopdetect.core.span import SpanRecord
from otel_loopdetect.otlp.json_spans import count_of, text_of
from otel_loopdetect.readers.json_format import Object
from otel_loopdetect.readers.values import retyped

_ADDED_TAGS = ("otel.", "span.kind", "internal.span.format")


def apply_tags(record: SpanRecord, tags: Object) -> SpanRecord:
    status = text_of(tags.pop("otel.status_code", "")).upper()
    # Zipkin's "error" tag holds the message, which may be empty. Jaeger's is a flag.
    error = tags.pop("error", False)
    flag = str(error).lower() if isinstance(error, bool | str) else "false"
    record.failed = status.endswith("ERROR") or (not status.endswith("OK") and flag != "false")
    record.status_message = text_of(tags.pop("otel.status_description", ""))
    if record.failed and not record.status_message and flag not in ("true", "false"):
        record.status_message = text_of(error)
    record.dropped_attributes = count_of(tags.pop("otel.dropped_attributes_count", 0))
    record.scope = text_of(tags.get("otel.scope.name") or tags.get("otel.library.name"))
    own = {key: value for key, value in tags.items() if not key.startswith(_ADDED_TAGS)}
    record.attributes = retyped(own)
    return record
