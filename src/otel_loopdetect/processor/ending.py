"""Reach a span just before it ends, and write to it without pushing anything out.

Before SDK 1.46 no processor hook may write to an ending span, and some vendors never call the
hook that 1.46 has. Replacing `end` on the instance works everywhere, in any processor order.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from time import time_ns
from typing import Any, Protocol

from opentelemetry.sdk.trace import Span

from otel_loopdetect.boundary import Boundary
from otel_loopdetect.schema import FINDING_EVENT, Annotation, event_attributes

_WATCHERS = "_loopdetect_watchers"
_EXAMINING = Boundary("examining a span")


class Watcher(Protocol):
    def _before_end(
        self, span: Span, end_ns: int, watchers: Sequence[Any]
    ) -> Callable[[], None] | None:
        """The span can still be written to. May return something to call once it has ended."""


def watch(span: Span, watcher: Watcher) -> None:
    """Show the span to the watcher as it ends: once, however often this is called."""
    fields = vars(span)
    first = [watcher]
    watchers = fields.setdefault(_WATCHERS, first)
    if watchers is first:
        fields["end"] = _EndHook(span, span.end, "end" in fields)
    elif watcher not in watchers:
        watchers.append(watcher)


class _EndHook:
    __slots__ = ("_end", "_span", "_wraps_a_wrapper")

    def __init__(
        self, span: Span, end: Callable[[int | None], None], wraps_a_wrapper: bool
    ) -> None:
        self._span = span
        self._end = end
        self._wraps_a_wrapper = wraps_a_wrapper

    def __call__(self, end_time: int | None = None) -> None:
        # Read first, so that our work does not count towards the span's duration.
        end_ns = time_ns() if end_time is None else end_time
        fields = vars(self._span)
        # Of two calls to `end`, even on two threads, only one gets the watchers.
        watchers = fields.pop(_WATCHERS, ())
        # The span and this hook hold each other. Let go, or it waits for the garbage collector.
        if watchers and fields.get("end") is self:
            if self._wraps_a_wrapper:
                fields["end"] = self._end
            else:
                del fields["end"]
        afterwards = []
        try:
            for watcher in watchers:
                with _EXAMINING:
                    if after := watcher._before_end(self._span, end_ns, watchers):
                        afterwards.append(after)
        finally:
            self._end(end_ns)
        for after in afterwards:
            after()


def write(span: Span, annotation: Annotation, timestamp: int) -> bool:
    """Write as much as there is room for, and say whether that was everything.

    On a full span the SDK would drop the application's oldest attribute or event for each of ours.
    """
    limits = span._limits  # No public call tells them.
    present = span.attributes or {}
    new = {key: value for key, value in annotation.attributes.items() if key not in present}
    attributes = dict(islice(new.items(), _room(limits.max_span_attributes, len(present))))
    findings = annotation.findings[: _room(limits.max_events, len(span.events))]
    span.set_attributes(attributes)
    for finding in findings:
        span.add_event(FINDING_EVENT, event_attributes(finding), timestamp)
    return len(attributes) == len(new) and len(findings) == len(annotation.findings)


def _room(limit: int | None, used: int) -> int | None:
    return None if limit is None else max(limit - used, 0)
