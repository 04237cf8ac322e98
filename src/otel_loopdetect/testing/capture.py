"""Collect the spans that end during a test, and leave the application's tracing as it was.

The global provider can be set only once, and a processor can never be removed. Doing either
would change the tests that follow, so the SDK's classes are patched for the while instead.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from opentelemetry.sdk.trace import (
    ConcurrentMultiSpanProcessor,
    ReadableSpan,
    SynchronousMultiSpanProcessor,
    TracerProvider,
)
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import ProxyTracer, Tracer


@contextmanager
def capture_spans() -> Iterator[list[ReadableSpan]]:
    """Yield a list that gets each span as it ends, from any SDK provider and any thread.

    While no global provider is set, the API's tracers record too.
    """
    spans: list[ReadableSpan] = []
    _listeners[id(spans)] = spans
    try:
        if len(_listeners) == 1:
            _install()
        yield spans
    finally:
        del _listeners[id(spans)]
        if not _listeners:
            _patches.close()


# Captures may overlap and end in any order, so they share one set of patches.
_listeners: dict[int, list[ReadableSpan]] = {}
_patches = ExitStack()


def _install() -> None:
    seen: dict[int, ReadableSpan] = {}
    for fan_out in (SynchronousMultiSpanProcessor, ConcurrentMultiSpanProcessor):
        _patches.enter_context(patch.object(fan_out, "on_end", _tapped(fan_out.on_end, seen)))
    _patches.enter_context(patch.object(ProxyTracer, "_tracer", _recording_tracer()))


def _tapped(
    on_end: Callable[[Any, ReadableSpan], None], seen: dict[int, ReadableSpan]
) -> Callable[[Any, ReadableSpan], None]:
    def tapped(self: Any, span: ReadableSpan) -> None:
        if id(span) not in seen:  # One fan-out may hold another.
            seen[id(span)] = span
            for spans in tuple(_listeners.values()):
                spans.append(span)
        on_end(self, span)

    return tapped


def _recording_tracer() -> property:
    usual = vars(ProxyTracer)["_tracer"]
    stand_in = TracerProvider(sampler=ALWAYS_ON, shutdown_on_exit=False)

    def tracer(proxy: ProxyTracer) -> Tracer:
        real: Tracer = usual.__get__(proxy)
        if real is not proxy._noop_tracer:
            return real
        return stand_in.get_tracer(
            proxy._instrumenting_module_name, proxy._instrumenting_library_version
        )

    return property(tracer)
