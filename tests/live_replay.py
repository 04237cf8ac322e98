"""Play recorded spans through the real SDK and the processor, with their own ids and times."""

from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import (
    INVALID_SPAN,
    NonRecordingSpan,
    SpanContext,
    Status,
    StatusCode,
    set_span_in_context,
)

from otel_loopdetect import LoopDetectProcessor

START, END = 0, 1


def replay_live(records, config=None, *, attributes_at="end"):
    """Return the exported spans, and the findings in the order that `on_finding` got them.

    Instrumentations differ in when they fill a span in: `attributes_at` is "start" or "end".
    A finding has the count that it had when it fired, and a warning that becomes a loop comes
    twice under one id.
    """
    findings = []
    exporter = InMemorySpanExporter()
    ids = _RecordedIds()
    provider = TracerProvider(
        sampler=ALWAYS_ON,
        id_generator=ids,
        span_limits=SpanLimits(max_span_attributes=SpanLimits.UNSET, max_events=SpanLimits.UNSET),
        shutdown_on_exit=False,
    )
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.add_span_processor(LoopDetectProcessor(config, on_finding=findings.append))

    # The SDK ends a span once, so a span that was recorded twice is played once.
    by_id = {(record.trace_id, record.span_id): record for record in reversed(list(records))}
    scopes = {record.scope for record in by_id.values()}
    tracers = {scope: provider.get_tracer(scope or "replay") for scope in scopes}
    open_spans = {}
    for _, moment, _, span_id, trace_id in sorted(_moments(by_id)):
        record = by_id[trace_id, span_id]
        if moment == START:
            ids.record = record
            open_spans[trace_id, span_id] = tracers[record.scope].start_span(
                record.name,
                context=set_span_in_context(_parent_of(record)),
                attributes=record.attributes if attributes_at == "start" else None,
                start_time=record.start_ns,
            )
        else:
            _end(open_spans.pop((trace_id, span_id)), record)
    return exporter.get_finished_spans(), findings


def _moments(by_id):
    """At one instant, spans start before any ends, and children end before their parents."""
    for (trace_id, span_id), record in by_id.items():
        ancestors = set()
        parent = record
        while parent and parent.parent_id not in ancestors:
            ancestors.add(parent.parent_id)
            parent = by_id.get((trace_id, parent.parent_id))
        yield min(record.start_ns, record.end_ns), START, len(ancestors), span_id, trace_id
        yield record.end_ns, END, -len(ancestors), span_id, trace_id


def _parent_of(record):
    if not record.parent_id:
        return INVALID_SPAN
    return NonRecordingSpan(
        SpanContext(int(record.trace_id, 16), int(record.parent_id, 16), record.remote_parent)
    )


def _end(span, record):
    span.set_attributes(record.attributes)
    for event in record.events:
        span.add_event(event.name, event.attributes, record.end_ns)
    if record.failed:
        span.set_status(Status(StatusCode.ERROR, record.status_message))
    # What the recording's own limits did to the span.
    span._attributes.dropped = record.dropped_attributes
    span._attributes.max_value_len = record.value_limit
    span.end(record.end_ns)


class _RecordedIds(IdGenerator):
    record = None

    def generate_trace_id(self):
        return int(self.record.trace_id, 16)

    def generate_span_id(self):
        return int(self.record.span_id, 16)
