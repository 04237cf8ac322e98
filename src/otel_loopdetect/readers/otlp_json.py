"""OTLP/JSON, and Tempo's variant of it: a whole request, or any piece of one."""

from collections.abc import Iterable, Iterator

from otel_loopdetect.core.span import SpanRecord
from otel_loopdetect.otlp import json_spans
from otel_loopdetect.otlp.json_spans import RESOURCE_KEYS, SCOPE_KEYS, SCOPE_NAME_KEYS
from otel_loopdetect.readers import phoenix
from otel_loopdetect.readers.json_format import JsonFormat, Object, Surroundings
from otel_loopdetect.readers.values import objects

_END_KEYS = ("endTimeUnixNano", "end_time_unix_nano")
_START_KEYS = ("startTimeUnixNano", "start_time_unix_nano")
_ID_KEYS = ("spanId", "span_id", "traceId", "trace_id")


def _claims(found: Object, around: Surroundings) -> bool:
    return _is_request(found) or around.key in SCOPE_NAME_KEYS or _is_span(found)


def _read(found: Object, around: Surroundings) -> Iterator[SpanRecord]:
    for record in _records(found, around):
        # Phoenix does not store the scope, which every OpenInference instrumentation sets.
        if not record.scope and phoenix.KIND in record.attributes:
            record.attributes = phoenix.as_sent(dict(record.attributes))
        yield record


def _records(found: Object, around: Surroundings) -> Iterable[SpanRecord]:
    if _is_request(found):
        return json_spans.records_in(found, around.skipped)
    if around.key in SCOPE_NAME_KEYS:
        around.scope = json_spans.text_of(found.get("name"))
        return ()
    return [json_spans.record_of(found, around.scope)]


def _is_request(found: Object) -> bool:
    if "resourceSpans" in found or "resource_spans" in found:
        return not isinstance(found.get("resourceSpans", found.get("resource_spans")), int | float)
    # "batches" is too common a word to go by alone.
    return any(key in batch for batch in objects(found.get("batches")) for key in SCOPE_KEYS)


def _is_span(found: Object) -> bool:
    has = found.__contains__
    return any(map(has, _ID_KEYS)) and any(map(has, _START_KEYS + _END_KEYS))


FORMAT = JsonFormat(
    ("OTLP JSON", "Tempo"), _claims, _read, _END_KEYS, list_keys=RESOURCE_KEYS + SCOPE_KEYS
)
