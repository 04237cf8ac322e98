"""Spans in, annotations out: the one path that the processor, the sidecar and `scan` share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from otel_loopdetect import schema
from otel_loopdetect.assemble.agents import FindSpan
from otel_loopdetect.assemble.assembler import Assembler
from otel_loopdetect.assemble.blind_spots import blind_spots
from otel_loopdetect.assemble.runs import RunTable, TrackedRun
from otel_loopdetect.assemble.tally import OnStep, Tally
from otel_loopdetect.core.config import Config
from otel_loopdetect.core.finding import Finding
from otel_loopdetect.core.recent import put
from otel_loopdetect.core.span import SpanRecord
from otel_loopdetect.dialects import Observer
from otel_loopdetect.dialects.observation import Observation, Role, blank
from otel_loopdetect.engine.episode import Episode
from otel_loopdetect.engine.lane import window_size
from otel_loopdetect.engine.run import Verdict
from otel_loopdetect.engine.steps import call_step
from otel_loopdetect.schema import Annotation

_ANNOTATIONS_KEPT = 8192
_LOOPS_PER_TRACE = 64
_DEFERRED_KEPT = 256


class Detector:
    def __init__(
        self,
        config: Config,
        *,
        on_step: OnStep | None = None,
        on_episode: Callable[[Episode], None] | None = None,
    ) -> None:
        self.config = config
        self.tally = Tally()
        self.wasted_tokens = 0
        self.unreadable_steps = 0
        self._observer = Observer(config)
        self.marker_keys = self._observer.marker_keys
        self._on_step, self._on_episode = on_step, on_episode
        self._window = window_size(config)
        self._runs = RunTable(config.limits)
        self._annotations: OrderedDict[str, Annotation] = OrderedDict()
        self._deferred: dict[str, Finding] = {}
        # Re-entrant, because the garbage collector can end a span on the thread that holds it.
        self._lock = threading.RLock()

    @property
    def evictions(self) -> int:
        return self._runs.evictions

    @property
    def open_runs(self) -> int:
        return len(self._runs)

    def is_flagged(self, trace_id: str) -> bool:
        return trace_id in self._runs.loops

    def flagged_traces(self) -> Collection[str]:
        return self._runs.loops.keys()

    def blind_spots(self) -> list[str]:
        with self._lock:
            return blind_spots(self.tally)

    def observe(self, span: SpanRecord) -> Observation:
        try:
            return self._observer.observe(span)
        except (TypeError, ValueError, AttributeError, LookupError, RecursionError):
            # An attribute of an unforeseen shape costs this step and nothing more.
            self.unreadable_steps += 1
            return blank(span)

    def process(
        self, span: SpanRecord, find_span: Callable[[str], SpanRecord | None]
    ) -> Annotation | None:
        """Take a span as it ends. `find_span` gives an open ancestor by its id."""

        def find(span_id: str) -> Observation | None:
            ancestor = find_span(span_id)
            return None if ancestor is None else self.observe(ancestor)

        return self.feed(self.observe(span), find)

    def process_batch(self, spans: Sequence[SpanRecord]) -> list[Annotation | None]:
        """Take ended spans in any order. The annotations are in the order given."""
        observations = [self.observe(span) for span in spans]
        annotations = {id(span): annotation for span, annotation in self.replay(observations)}
        return [annotations[id(span)] for span in observations]

    def replay(
        self, spans: Sequence[Observation]
    ) -> Iterable[tuple[Observation, Annotation | None]]:
        """Feed ended spans in the order in which they ended."""
        traces: dict[str, dict[str, Observation]] = {}
        for span in spans:
            traces.setdefault(span.trace_id, {})[span.span_id] = span
        for span in in_end_order(spans, traces):
            yield span, self.feed(span, traces[span.trace_id].get)

    def feed(self, span: Observation, find: FindSpan) -> Annotation | None:
        step = None
        if span.role is Role.TOOL:
            step = call_step(
                self.config, span.name, span.arguments, span.result, failed=span.failed
            )
        elif span.role is Role.OTHER and not span.is_root and not _declares(span):
            return None
        with self._lock:
            key = span.trace_id + span.span_id
            if key in self._annotations:
                return replace(self._annotations[key], resent=True)
            run = self._runs.get(span.trace_id)
            if run is None:
                if span.role is Role.OTHER and not _declares(span):
                    return None
                run = self._runs.joined(span) or self._new_run()
            # Exporters resend a whole batch after a timeout. Counting it again would turn two
            # honest calls into four.
            if key in run.seen:
                return None
            run.seen.update((key,))
            run.is_marked |= span.marked
            self._runs.register(run, span)
            verdicts = run.assembler.add(span, step, find)
            annotation = self._annotate(span, verdicts)
            has_ended = span.is_root and not run.assembler.is_waiting
            self._runs.touch(run, span.end_ns, has_ended=has_ended)
            if annotation is None or run.is_marked:
                return None
            self._annotations[key] = annotation
            if len(self._annotations) > _ANNOTATIONS_KEPT:
                self._annotations.popitem(last=False)
            return annotation

    def _new_run(self) -> TrackedRun:
        return TrackedRun(Assembler(self.config, self._window, self.tally, self._on_step))

    def _annotate(self, span: Observation, verdicts: list[Verdict]) -> Annotation | None:
        loops = self._runs.loops.get(span.trace_id)
        if not verdicts and loops is None and not self._deferred:
            return None
        attributes: dict[str, schema.Value] = {}
        findings = []
        if (deferred := self._deferred.pop(span.trace_id + span.span_id, None)) is not None:
            findings.append(deferred)
            if deferred.severity == "loop":
                attributes = schema.step_attributes(deferred)
        for verdict in sorted(verdicts, key=lambda each: each.episode.kind != "hop_ceiling"):
            episode = verdict.episode
            finding = episode.finding()
            if verdict.is_new and self._on_episode is not None:
                self._on_episode(episode)
            if verdict.is_new and finding.span_id != span.span_id:
                # It fired on an enclosing agent's span, which ends later.
                put(self._deferred, finding.trace_id + finding.span_id, finding, _DEFERRED_KEPT)
            elif verdict.is_new:
                findings.append(finding)
            if finding.severity == "loop":
                attributes = schema.step_attributes(finding)
                loops = self._runs.loops.setdefault(span.trace_id, {})
                put(loops, episode.id, episode, _LOOPS_PER_TRACE)
                self.wasted_tokens += episode.take_uncounted_tokens()
        if loops and span.is_root:
            attributes |= schema.root_attributes([loop.finding() for loop in loops.values()])
        elif loops and span.role is Role.AGENT:
            # Some backends drop a root that is not an agent's span.
            inside = [loop.finding() for loop in loops.values() if loop.last_ns > span.start_ns]
            attributes |= schema.agent_attributes(inside) if inside else {}
        if attributes and self.config.langfuse_aliases:
            attributes |= schema.langfuse_attributes(attributes)
        return Annotation(attributes, tuple(findings)) if attributes or findings else None


def _declares(span: Observation) -> bool:
    return span.state is not None or span.progress is not None


def in_end_order(
    spans: Sequence[Observation], traces: dict[str, dict[str, Observation]]
) -> list[Observation]:
    """Of spans that end at the same instant, children come first."""

    def depth(span: Observation) -> int:
        ancestor: Observation | None = span
        for level in range(64):
            if ancestor is None:
                return level
            ancestor = traces[span.trace_id].get(ancestor.parent_id)
        return 64

    ends: dict[int, int] = {}
    for span in spans:
        ends[span.end_ns] = ends.get(span.end_ns, 0) + 1
    return sorted(
        spans,
        key=lambda span: (span.end_ns, -depth(span) if ends[span.end_ns] > 1 else 0, span.span_id),
    )
