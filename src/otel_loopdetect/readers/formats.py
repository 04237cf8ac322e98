"""The formats that we read, and the choice between them."""

import io
import json
from collections.abc import Iterator

from otel_loopdetect.core.span import SpanRecord
from otel_loopdetect.readers import (
    console,
    jaeger,
    langfuse,
    otlp_json,
    otlp_protobuf,
    phoenix,
    phoenix_table,
    zipkin,
)
from otel_loopdetect.readers.json_format import JsonFormat
from otel_loopdetect.readers.json_search import spans_in_text
from otel_loopdetect.readers.notes import Notes
from otel_loopdetect.readers.streams import Content

JSON_FORMATS: tuple[JsonFormat, ...] = (
    otlp_json.FORMAT,
    console.FORMAT,
    jaeger.FORMAT,
    zipkin.FORMAT,
    phoenix.FORMAT,
    langfuse.FORMAT,
)
_SDK_ATTRIBUTE_LIMIT = 128
_LONGEST_SPAN_NS = 365 * 86_400 * 10**9
_NAMES = ["OTLP protobuf", *(name for format_ in JSON_FORMATS for name in format_.names)]
ADVICE = f"The formats read are {', '.join(_NAMES[:-1])} and {_NAMES[-1]}, plain or gzip."


def records_in(content: Content, notes: Notes) -> Iterator[SpanRecord]:
    untimed = 0
    for record in _as_written(content, notes):
        if not record.start_ns:
            if not record.end_ns:
                untimed += 1
            elif record.end_ns > _LONGEST_SPAN_NS:
                # Begun in 1970, it would overlap every other step, as if they ran in parallel.
                record.start_ns = record.end_ns
        yield record
    if untimed:
        spans = "1 span has" if untimed == 1 else f"{untimed:,} spans have"
        notes.add(f"{spans} no time, so steps may be judged in the wrong order")


def _as_written(content: Content, notes: Notes) -> Iterator[SpanRecord]:
    if otlp_protobuf.claims(content.head):
        return otlp_protobuf.records_in(content, notes)
    phoenix_table.refuse_parquet(content.head)
    encoding = json.detect_encoding(content.head)
    # Stray bytes must stay distinct, or two different results could pass for a repeat.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    text = io.TextIOWrapper(content.buffered(), encoding, errors)
    if phoenix_table.is_csv(content.head.decode(encoding, "replace")):
        return map(_with_overflow, phoenix_table.records_in_csv(text, notes))
    return map(_with_overflow, spans_in_text(text, JSON_FORMATS, notes))


def _with_overflow(record: SpanRecord) -> SpanRecord:
    """Most formats lose the count of dropped attributes, so a cut history would look whole."""
    if len(record.attributes) == _SDK_ATTRIBUTE_LIMIT and not record.dropped_attributes:
        record.dropped_attributes = 1
    return record
