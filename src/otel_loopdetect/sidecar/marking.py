"""One encoded trace request in, the same request with its loops marked out. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from os.path import commonprefix
from typing import NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otel_loopdetect.core.finding import Finding
from otel_loopdetect.detector import Detector
from otel_loopdetect.otlp import trace_request, wire
from otel_loopdetect.otlp.proto_spans import record_of

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
# For the record and the detector's work on it, whatever the span holds.
_WEIGHT_OF_SPAN = 512


@dataclass(slots=True)
class Marked:
    body: bytes  # the very object that came in, if nothing was added
    spans: int = 0
    checked: int = 0  # spans shown to the detector
    unread: int = 0  # spans passed on unchecked: too large, too deep, not UTF-8 or without ids
    findings: list[Finding] = field(default_factory=list)  # not those of re-sent spans


class _Place(NamedTuple):
    end_ns: int
    start: int
    end: int
    scope: str


def mark_batch(detector: Detector, body: bytes) -> Marked:
    """Raises `Malformed` or `TooLarge` before the detector has seen any of the request."""
    hints = [hint for hint in _hints(detector.marker_keys) if hint in body]
    if not hints and (spans := _count_if_unflagged(detector, body)) is not None:
        return Marked(body, spans)

    marked = Marked(body)
    marks: dict[int, bytes] = {}
    for portion in _portions(body, _traces_to_check(detector, hints, marked)):
        marks.update(_check(detector, portion, marked))
    if marks:
        marked.body = trace_request.splice(body, marks)
    return marked


def _check(
    detector: Detector, portion: list[_Place], marked: Marked
) -> Iterator[tuple[int, bytes]]:
    records = [record_of(Span.FromString(marked.body[p.start : p.end]), p.scope) for p in portion]
    marked.checked += len(records)
    annotations = detector.process_batch(records)
    for place, record, annotation in zip(portion, records, annotations, strict=True):
        if annotation is None:
            continue
        if not annotation.resent:
            marked.findings += annotation.findings
        if added := trace_request.encode_marks(annotation, record.attributes, place.end_ns):
            yield place.start, added


@cache
def _hints(marker_keys: frozenset[str]) -> list[bytes]:
    """Text that every agent's span holds. Each costs a pass over the request, so keys of one
    namespace share one; a chance match only sends the request the slower way."""
    namespaces: dict[str, list[str]] = {}
    for key in sorted(marker_keys):
        namespaces.setdefault(key.partition(".")[0], []).append(key)
    return [commonprefix(keys).encode() for keys in namespaces.values()]  # noqa: RUF071


def _count_if_unflagged(detector: Detector, body: bytes) -> int | None:
    request = trace_request.decode_whole(body)
    if request is None:
        return None
    groups = [scope.spans for resource in request.resource_spans for scope in resource.scope_spans]
    if detector.flagged_traces():
        trace_ids = {span.trace_id for spans in groups for span in spans}
        if any(detector.is_flagged(trace_id.hex()) for trace_id in trace_ids):
            return None
    return sum(map(len, groups))


def _traces_to_check(detector: Detector, hints: list[bytes], marked: Marked) -> list[list[_Place]]:
    """Whole traces, since a plain span may be an agent's ancestor or the root to stamp."""
    body = marked.body
    traces: dict[bytes, list[_Place]] = {}
    with_agent: set[bytes] = set()
    for span, start, end, scope in trace_request.spans_in(body):
        marked.spans += 1
        if span is None or not _has_ids(span):
            marked.unread += 1
            continue
        trace_id = span.trace_id
        traces.setdefault(trace_id, []).append(_Place(span.end_time_unix_nano, start, end, scope))
        if trace_id not in with_agent:
            for hint in hints:
                if body.find(hint, start, end) >= 0:
                    with_agent.add(trace_id)
                    break
    return [
        sorted(places)
        for trace_id, places in traces.items()
        if trace_id in with_agent or detector.is_flagged(trace_id.hex())
    ]


def _has_ids(span: Span) -> bool:
    trace_id, span_id = span.trace_id, span.span_id
    return (
        (len(trace_id), len(span_id)) == (16, 8) and trace_id != _NO_TRACE and span_id != _NO_SPAN
    )


def _portions(body: bytes, traces: list[list[_Place]]) -> Iterator[list[_Place]]:
    """As much as may be decoded at once, oldest first, with a trace in one piece if it fits."""
    portion: list[_Place] = []
    room = wire.MAX_WEIGHT
    for places in sorted(traces):
        weights = [wire.weight(body[p.start : p.end]) + _WEIGHT_OF_SPAN for p in places]
        if sum(weights) > room:
            room = 0
        for place, weight in zip(places, weights, strict=True):
            if weight > room:
                if portion:
                    yield portion
                portion, room = [], wire.MAX_WEIGHT
            portion.append(place)
            room -= weight
    if portion:
        yield portion
