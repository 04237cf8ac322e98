"""Read a source into runs. A trace may hold several runs, and a run may cross several traces."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from io import IOBase
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

from otel_loopdetect.assemble.tally import StepContent
from otel_loopdetect.core.span import SpanRecord
from otel_loopdetect.core.step import StepKind
from otel_loopdetect.scanning import Analysis, OnProgress, analyse
from otel_loopdetect.settings import ConfigSource

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

Source: TypeAlias = "str | PathLike[str] | Iterable[str | PathLike[str] | ReadableSpan]"
Run = list[StepContent]

_SPEECH = (StepKind.MESSAGE, StepKind.HANDOFF)


@dataclass(frozen=True, slots=True)
class Recording:
    analysis: Analysis
    runs: list[Run]
    problems: list[str]  # with the files, which the report's notes also hold


def read(source: Source, config: ConfigSource, on_progress: OnProgress | None = None) -> Recording:
    problems: list[str] = []
    traces_of: dict[str, set[str]] = {}
    roots: set[tuple[str, str]] = set()

    def noted() -> Iterator[SpanRecord]:
        for record in _records(source, problems.append, on_progress):
            traces_of.setdefault(record.span_id, set()).add(record.trace_id)
            if not record.parent_id:
                roots.add((record.trace_id, record.span_id))
            yield record

    analysis = analyse(noted(), config)
    report = replace(analysis.report, notes=(*problems, *analysis.report.notes))
    joined = _joined(analysis.steps, traces_of, roots)
    runs = [run for steps in joined for run in _split(steps)]
    return Recording(replace(analysis, report=report), runs, problems)


def _records(
    source: Source, on_problem: Callable[[str], None], on_progress: OnProgress | None
) -> Iterator[SpanRecord]:
    from otel_loopdetect.readers import read_spans
    from otel_loopdetect.sdk_spans import record_of

    # A loaded document's keys, or an open file's lines, would pass for paths.
    is_one = not isinstance(source, Iterable) or isinstance(source, str | bytes | Mapping | IOBase)
    items: Any = [source] if is_one else source
    paths = []
    for item in items:
        if isinstance(item, str | PathLike):
            paths.append(item)
        elif hasattr(item, "get_span_context"):
            yield record_of(item)
        else:
            advice = ": pass its get_finished_spans()" * hasattr(item, "get_finished_spans")
            kind = type(item).__name__
            raise TypeError(f"expected a path, paths or SDK spans, not {kind}{advice}")
    yield from read_spans(paths, on_problem=on_problem, on_progress=on_progress)


def _joined(
    steps: list[StepContent], traces_of: dict[str, set[str]], roots: set[tuple[str, str]]
) -> Iterable[Run]:
    """A trace goes on with the run whose model asked for its call."""
    first_trace: dict[str, str] = {}
    runs: dict[str, Run] = {}
    for content in steps:
        step = content.step
        if step.trace_id not in first_trace:
            askers = traces_of.get(step.asked_by, set())
            key = next(iter(askers)) if len(askers) == 1 else step.trace_id
            is_stray = step.kind is StepKind.CALL and not step.asked_by
            if is_stray and (step.trace_id, step.span_id) in roots:
                key = ""  # With no span round the agent, each of its tool calls is a trace.
            first_trace[step.trace_id] = first_trace.get(key, key)
        runs.setdefault(first_trace[step.trace_id], []).append(content)
    return runs.values()


def _split(steps: Run) -> Iterator[Run]:
    """For a new request the engine counts speech from 0 again; the last run ended on an answer."""
    start = 0
    answered = None
    for position, content in enumerate(steps):
        if content.step.kind in _SPEECH:
            if content.step.index == 0 and answered is not None:
                yield steps[start:answered]
                start = answered
            answered = position + 1
    yield steps[start:]
