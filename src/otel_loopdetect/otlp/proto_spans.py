"""OTLP protobuf spans as plain records."""

from collections.abc import Iterable, Iterator
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from otel_loopdetect.core.span import SpanEvent, SpanRecord

_PARENT_IS_REMOTE = 0x300  # two flags: "remoteness is known" and "remote"


def records_in(request: ExportTraceServiceRequest) -> Iterator[SpanRecord]:
    for resource_spans in request.resource_spans:
        for scope_spans in resource_spans.scope_spans:
            scope = scope_spans.scope.name
            for span in scope_spans.spans:
                yield record_of(span, scope)


def record_of(span: Span, scope: str = "") -> SpanRecord:
    """The record is a copy, so keeping it does not keep the whole request in memory."""
    parent, events, status = span.parent_span_id, span.events, span.status
    return SpanRecord(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        # Some senders write a root's missing parent as zeros.
        parent_id=parent.hex() if any(parent) else "",
        name=span.name,
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        attributes=_mapping(span.attributes),
        events=[SpanEvent(e.name, _mapping(e.attributes)) for e in events] if events else (),
        failed=status.code == Status.STATUS_CODE_ERROR,
        status_message=status.message,
        dropped_attributes=span.dropped_attributes_count,
        remote_parent=span.flags & _PARENT_IS_REMOTE == _PARENT_IS_REMOTE,
        scope=scope,
    )


def _mapping(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    # Most values are text, and asking for it outright is cheaper than asking for the type.
    return {pair.key: pair.value.string_value or _plain(pair.value) for pair in pairs}


def _plain(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_plain(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _mapping(value.kvlist_value.values)
    return None if kind is None else getattr(value, kind)
