"""Put ended spans in the order in which a span processor would have seen them."""

from collections import Counter
from collections.abc import Sequence

from otel_loopdetect.dialects.observation import Observation

Traces = dict[str, dict[str, Observation]]

_MAX_DEPTH = 64
_NEVER = 1 << 64  # An export can hold spans that are still open.


def by_trace(spans: Sequence[Observation]) -> Traces:
    traces: Traces = {}
    for span in spans:
        traces.setdefault(span.trace_id, {})[span.span_id] = span
    return traces


def in_end_order(spans: Sequence[Observation], traces: Traces) -> list[Observation]:
    """Of spans that end at the same instant, children come first."""

    def depth(span: Observation) -> int:
        trace, level = traces[span.trace_id], 0
        while level < _MAX_DEPTH and span.parent_id in trace:
            span, level = trace[span.parent_id], level + 1
        return level

    ends = Counter((span.trace_id, span.end_ns) for span in spans)
    return sorted(
        spans,
        key=lambda span: (
            span.end_ns or _NEVER,
            -depth(span) if ends[span.trace_id, span.end_ns] > 1 else 0,
            span.start_ns,
            span.span_id,
        ),
    )
