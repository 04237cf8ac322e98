"""One encoded trace request in, the same request with its loops marked out. No I/O."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from os.path import commonprefix
from typing import NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otel_loopdetect.core.finding import Finding
from otel_loopdetect.detector import Detector
from otel_loopdetect.otlp import trace_request, wire
from otel_loopdetect.otlp.proto_spans import record_of
from otel_loopdetect.schema import KINDS

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
# Below this many bytes a span, searching the bytes is cheaper than reading each key.
_WORTH_SEARCHING = 600
# For the record and the detector's work on it, whatever the span holds.
_WEIGHT_OF_SPAN = 512
# Both are about twice what the Collector's largest default batch needs, and bound our memory.
_SORTED_AT_ONCE = 16_384
_MAX_MARKS = 2 << 20  # past this many bytes, only findings and root and agent stamps are written


@dataclass(slots=True)
class Marked:
    body: bytes  # the very object that came in, if nothing was added
    spans: int = 0
    checked: int = 0  # spans shown to the detector
    unread: int = 0  # spans passed on unchecked: too large, too deep, not UTF-8 or without ids
    findings: list[Finding] = field(default_factory=list)  # not those of re-sent spans


@dataclass(slots=True)
class _Marks:
    by_start: dict[int, bytes] = field(default_factory=dict)
    size: int = 0


class _Place(NamedTuple):
    end_ns: int
    start: int
    end: int
    scope: str


def mark_batch(detector: Detector, body: bytes) -> Marked:
    """Raises `Malformed` or `TooLarge` before the detector has seen any of the request."""
    if (count := _count_if_plain(detector, body)) is not None:
        return Marked(body, count)

    hints = [hint for hint in _hints(detector.marker_keys) if hint in body]
    marked = Marked(body)
    marks = _Marks()
    spans = trace_request.spans_in(body)
    while True:
        sorted_so_far = marked.spans
        traces = _traces_to_check(detector, hints, islice(spans, _SORTED_AT_ONCE), marked)
        if not sorted_so_far and marked.spans == _SORTED_AT_ONCE:
            deque(trace_request.spans_in(body), maxlen=0)  # to raise now, if it is going to
        for portion in _portions(body, traces):
            _check(detector, portion, marked, marks)
        if marked.spans - sorted_so_far < _SORTED_AT_ONCE:
            break
    if marks.by_start:
        marked.body = trace_request.splice(body, marks.by_start)
    return marked


def _check(detector: Detector, portion: list[_Place], marked: Marked, marks: _Marks) -> None:
    records = [record_of(Span.FromString(marked.body[p.start : p.end]), p.scope) for p in portion]
    marked.checked += len(records)
    annotations = detector.process_batch(records)
    for place, record, annotation in zip(portion, records, annotations, strict=True):
        if annotation is None:
            continue
        if not annotation.resent:
            marked.findings += annotation.findings
        if (
            marks.size > _MAX_MARKS
            and not annotation.findings
            and KINDS not in annotation.attributes
        ):
            continue
        if added := trace_request.encode_marks(annotation, record.attributes, place.end_ns):
            marks.by_start[place.start] = added
            marks.size += len(added)


@cache
def _hints(marker_keys: frozenset[str]) -> list[bytes]:
    """Text that every agent's span holds. Each costs a pass over the request, so keys of one
    namespace share one; a chance match only sends the request the slower way."""
    namespaces: dict[str, list[str]] = {}
    for key in sorted(marker_keys):
        namespaces.setdefault(key.partition(".")[0], []).append(key)
    return [commonprefix(keys).encode() for keys in namespaces.values()]  # noqa: RUF071


def _count_if_plain(detector: Detector, body: bytes) -> int | None:
    """The number of spans, if the detector needs to see none of them."""
    request = trace_request.decode_whole(body)
    if request is None:
        return None
    groups = [scope.spans for resource in request.resource_spans for scope in resource.scope_spans]
    count, markers = sum(map(len, groups)), detector.marker_keys
    if len(body) < count * _WORTH_SEARCHING:
        if any(hint in body for hint in _hints(markers)):
            return None
    elif not markers.isdisjoint(
        pair.key for spans in groups for span in spans for pair in span.attributes
    ):
        return None
    if detector.flagged_traces():
        trace_ids = {span.trace_id for spans in groups for span in spans}
        if any(detector.is_flagged(trace_id.hex()) for trace_id in trace_ids):
            return None
    return count


def _traces_to_check(
    detector: Detector,
    hints: list[bytes],
    spans: Iterable[tuple[Span | None, int, int, str]],
    marked: Marked,
) -> list[list[_Place]]:
    """Whole traces, since a plain span may be an agent's ancestor or the root to stamp."""
    body = marked.body
    traces: dict[bytes, list[_Place]] = {}
    with_agent: set[bytes] = set()
    for span, start, end, scope in spans:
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
    if traces and wire.weight(body) + _WEIGHT_OF_SPAN * sum(map(len, traces)) <= wire.MAX_WEIGHT:
        yield [place for places in traces for place in places]
        return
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
