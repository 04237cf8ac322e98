"""OTLP protobuf spans as plain records."""

from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from otel_loopdetect.core.span import SpanEvent, SpanRecord

_PARENT_IS_REMOTE = 0x300  # two flags: "remoteness is known" and "remote"
_ERROR = Status.STATUS_CODE_ERROR


def record_of(span: Span, scope: str = "") -> SpanRecord:
    """The record is a copy, so keeping it does not keep the whole request in memory."""
    parent, events, status = span.parent_span_id, span.events, span.status
    return SpanRecord(  # by position, which takes half the time
        span.trace_id.hex(),
        span.span_id.hex(),
        parent.hex() if any(parent) else "",  # Some senders write a missing parent as zeros.
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        _mapping(span.attributes),
        [SpanEvent(e.name, _mapping(e.attributes)) for e in events] if events else (),
        status.code == _ERROR,
        status.message,
        span.dropped_attributes_count,
        span.flags & _PARENT_IS_REMOTE == _PARENT_IS_REMOTE,
        None,
        scope,
    )


def _mapping(pairs: Any) -> dict[str, Any]:
    # Most values are text, and asking for it outright is cheaper than asking for the type.
    # A slice is cheaper than protobuf's iteration, which ends by raising IndexError.
    return {pair.key: pair.value.string_value or _plain(pair.value) for pair in pairs[:]}


def _plain(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_plain(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _mapping(value.kvlist_value.values)
    return None if kind is None else getattr(value, kind)
