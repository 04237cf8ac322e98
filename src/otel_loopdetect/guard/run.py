"""One run under guard: ask before each call, record after it."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from otel_loopdetect.boundary import Boundary, logger
from otel_loopdetect.core.config import Config, tool_settings
from otel_loopdetect.core.finding import Finding
from otel_loopdetect.core.step import Step, StepKind
from otel_loopdetect.core.values import as_text
from otel_loopdetect.engine.steps import call_step, handoff_step, state_digest
from otel_loopdetect.guard import calls, messages, telemetry
from otel_loopdetect.guard.breaker import Breaker, Ruling
from otel_loopdetect.guard.calls import ENCLOSING, NOT_GIVEN, Call
from otel_loopdetect.guard.decision import ALLOW, Decision, LoopDetected, Reason
from otel_loopdetect.guard.hearsay import Hearsay
from otel_loopdetect.guard.witness import Testimony, Witness
from otel_loopdetect.schema import REFUSAL_PREFIX
from otel_loopdetect.semantic.encoder import Encoder
from otel_loopdetect.semantic.quadrants import embed_call

OnResult = Callable[[str, Any, Any], Any]  # given the tool's name, its arguments and its result

_IN_FLIGHT_KEPT = 256
_RUN_BYTES = 8000

_CHECKING = Boundary("checking a call")
_RECORDING = Boundary("recording a call")
_ASKING = Boundary("calling the guard's progress or state function")
_WRITING = Boundary("writing a decision on a span")
_ANNOUNCING = Boundary("calling on_decision")

# The runs whose `with` block this context is in, outermost first.
ENTERED: ContextVar[tuple["GuardedRun", ...]] = ContextVar("loopdetect_runs", default=())


@dataclass(frozen=True, slots=True, eq=False)
class Setup:
    """What a guard's runs share."""

    config: Config
    encoder: Encoder | None
    processor: Any
    progress: OnResult | None
    state: OnResult | None
    on_decision: Callable[[Decision], object] | None


@dataclass(slots=True, eq=False)
class _Flight:
    """A call that was let through and has not been recorded yet."""

    digest: int | None
    start_ns: int
    turn: int
    asked_by: str
    is_probe: bool


@dataclass(slots=True)
class _Notice:
    """A decision to report, once the lock is released."""

    decision: Decision
    breaker: str


class GuardedRun:
    """Made by `LoopGuard.run`. Its methods may be called from several threads."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._config = setup.config
        self._lock = threading.RLock()
        self._breaker = Breaker(setup.config.guard)
        self._witness = Witness(setup.config)
        self._hearsay = None if setup.processor is None else Hearsay(setup.processor)
        self._flights: deque[_Flight] = deque(maxlen=_IN_FLIGHT_KEPT)
        self._turn = 0
        self._turn_asked_by = ""
        self._responses = 0
        self._model_ns = 0
        self._has_logged = False

    def __enter__(self) -> Self:
        ENTERED.set((*ENTERED.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        # No token: a generator or a fixture can leave the block in another context.
        ENTERED.set(tuple(run for run in ENTERED.get() if run is not self))

    def check(self, tool: str, args: Any = None) -> Decision:
        """Ask before a call. Unless the action is "allow", give the model `message` instead."""
        return self._check(self._describe(tool, args))

    def record(
        self,
        tool: str,
        args: Any = None,
        result: Any = NOT_GIVEN,
        error: BaseException | str | None = None,
        *,
        progress: bool | None = None,
        state: Any = None,
    ) -> None:
        """Tell what a call gave. `progress` and `state` override what the guard would infer."""
        self._record(self._describe(tool, args), result, error, progress, state)

    def handoff(self, agent: str, request: Any) -> Decision:
        """Ask before passing control to another agent. An allowed handoff is recorded too."""
        call = None
        with _CHECKING:
            call = calls.describe_handoff(f"transfer_to_{agent}", agent, as_text(request))
        decision = self._check(call)
        if decision.action == "allow":
            self._record(call)
        return decision

    @contextmanager
    def model_call(self) -> Iterator[None]:
        """Wrap a request to the model. Raises `LoopDetected` if the run has been halted.

        Its time is not taken for waiting, and the calls that it asks for count as one attempt.
        """
        self._raise_if_halted()
        start_ns = calls.now_ns()
        try:
            yield
        finally:
            self._responded(start_ns)

    def new_request(self) -> None:
        """The user has spoken: forget the run so far, and go on even if it was halted."""
        with self._lock:
            notice = self._close("request", forgive=True)
            self._witness = Witness(self._config)
            self._flights.clear()
            if self._hearsay is not None:
                self._hearsay.dismiss()
        self._report("", notice)

    # For the decorator and the adapters, which hold on to a call from its check to its record.

    @property
    def _size(self) -> int:
        with self._lock:
            return _RUN_BYTES + self._witness.size

    def _describe(self, tool: str, args: Any, asked_by: str = "", said: str = "") -> Call | None:
        """None for a call that the guard leaves alone."""
        with _CHECKING:
            if self._config.guard.mode != "off" and not tool_settings(self._config, tool).ignore:
                call = calls.describe_call(self._config, tool, args, said)
                call.asked_by = asked_by
                return call
        return None

    def _raise_if_halted(self) -> None:
        with self._lock:
            loop = self._breaker.loop if self._breaker.is_halted else None
        if loop is not None and self._config.guard.mode == "enforce":
            raise LoopDetected(loop.finding)

    def _responded(self, start_ns: int) -> None:
        with self._lock:
            self._responses += 1
            self._model_ns += calls.now_ns() - start_ns

    def _check(self, call: Call | None, *, can_steer: bool = True) -> Decision:
        if call is None or self._config.guard.mode == "off":
            return ALLOW
        with _CHECKING:
            ids = _current_ids()
            with self._lock:
                closing = self._listen(ids)
                notice = self._decide(call, ids, can_steer)
            self._report(call.tool, closing)
            self._report(call.tool, notice)
            return ALLOW if notice is None else notice.decision
        return ALLOW

    def _record(
        self,
        call: Call | None,
        result: Any = NOT_GIVEN,
        error: BaseException | str | None = None,
        progress: bool | None = None,
        state: Any = None,
    ) -> None:
        if call is None or self._config.guard.mode == "off":
            return
        with _RECORDING:
            end_ns, setup = calls.now_ns(), self._setup
            text = calls.result_text(result, error)
            if text is not None and text.startswith(REFUSAL_PREFIX):
                return  # Our own words must not pass for a new result.
            embedded = None
            if call.target is not None and error is None:
                step = handoff_step(call.target, call.request, 0)
            else:
                step = call_step(
                    self._config, call.tool, call.arguments, text, failed=error is not None
                )
                step.action = call.action
                outcome = error if error is not None or result is NOT_GIVEN else result
                progress = _ask(setup.progress, call, outcome) if progress is None else progress
                step.progress = None if progress is None else bool(progress)
                step.state = state_digest(
                    _ask(setup.state, call, outcome) if state is None else state
                )
                if setup.encoder is not None:
                    embedded = embed_call(setup.encoder, call.arguments, text)
            ids = _current_ids()
            with self._lock:
                self._hearsay = None  # Two witnesses would count each call twice.
                flight = self._land(call, end_ns)
                self._stamp(step, flight, end_ns, ids)
                self._model_ns = 0
                if step.kind is StepKind.HANDOFF:
                    testimony = self._witness.add_handoff(call, step)
                else:
                    testimony = self._witness.add_call(call, step, text, embedded)
                notice = self._judge(call, step, flight, testimony)
            self._report(call.tool, notice)

    # Under the lock.

    def _decide(self, call: Call, ids: tuple[str, str] | None, can_steer: bool) -> _Notice | None:
        breaker = self._breaker
        flight = self._begin(call, calls.now_ns())
        step = Step(StepKind.CALL, call.tool, call.action)
        self._stamp(step, flight, flight.start_ns, ids)
        foreseen = self._witness.foresee(call, step, ENCLOSING.get())
        if foreseen is not None:
            breaker.forbid(foreseen)
        ruling = breaker.rule(call.tool, call.digest, flight.turn, flight.start_ns)
        if ruling.action == "steer" and not can_steer:
            breaker.is_halted, ruling = True, Ruling("halt", "stuck")
        observes = self._config.guard.mode == "observe"
        if ruling.action == "allow" or observes:
            flight.is_probe = ruling.reason == "probe"
            self._flights.append(flight)
            if flight.is_probe and self._hearsay is not None:
                self._hearsay.probe = (call.tool, call.digest, flight.turn)
        if breaker.loop is None:
            return None
        loop = breaker.loop if foreseen is None or ruling.action == "allow" else foreseen
        message = ""
        if ruling.action != "allow":
            attempts = self._witness.attempts(loop, call)
            message = messages.refusal(ruling, loop.finding, attempts, breaker.tools)
        decision = Decision(
            action="allow" if observes else ruling.action,
            intended=ruling.action,
            reason=ruling.reason,
            message=message,
            finding=loop.finding,
            retry_after=ruling.retry_after,
        )
        return _Notice(decision, breaker.state(flight.turn))

    def _judge(
        self, call: Call, step: Step, flight: _Flight, testimony: Testimony
    ) -> _Notice | None:
        breaker, loop = self._breaker, testimony.loop
        if testimony.is_novel and loop is None:
            return self._close("progress", forgive=testimony.is_news)
        if breaker.loop is None:
            if loop is not None:
                breaker.trip(loop)
            return None
        if loop is not None and loop.finding.id == breaker.loop.finding.id:
            breaker.loop.finding = loop.finding
        if flight.is_probe:
            patience = self._patience(step)
            breaker.probe_failed(call.tool, call.digest, flight.turn, patience=patience)
        return None

    def _patience(self, step: Step) -> int:
        overrides, waiting = tool_settings(self._config, step.name), self._config.waiting
        if overrides.threshold is not None:
            return overrides.threshold
        if overrides.poller:
            return waiting.poller_threshold
        waits = step.pending or (step.action is not None and step.action.waits)
        return waiting.threshold if waits else 1

    def _listen(self, ids: tuple[str, str] | None) -> _Notice | None:
        """Catch up with what the processor has seen since the last check."""
        if self._hearsay is None or ids is None:
            return None
        heard = self._hearsay.listen(ids[0])
        notice = self._close("progress", forgive=True) if heard.has_advanced else None
        if heard.loop is not None and self._breaker.loop is None:
            self._breaker.trip(heard.loop)
        elif heard.failed_probe is not None:
            self._breaker.probe_failed(*heard.failed_probe, patience=1)
        return notice

    def _close(self, reason: Reason, *, forgive: bool) -> _Notice | None:
        loop = self._breaker.loop
        self._breaker.close(forgive=forgive)
        if loop is None:
            return None
        self._has_logged = False
        return _Notice(Decision(reason=reason, finding=loop.finding), "closed")

    def _begin(self, call: Call, now_ns: int) -> _Flight:
        asked_by = call.asked_by or (str(self._responses) if self._responses else "")
        if not asked_by or asked_by != self._turn_asked_by:
            self._turn, self._turn_asked_by = self._turn + 1, asked_by
        return _Flight(call.digest, now_ns, self._turn, asked_by, is_probe=False)

    def _land(self, call: Call, now_ns: int) -> _Flight:
        for flight in reversed(self._flights):
            if flight.digest == call.digest:
                self._flights.remove(flight)
                return flight
        return self._begin(call, now_ns)

    def _stamp(self, step: Step, flight: _Flight, end_ns: int, ids: tuple[str, str] | None) -> None:
        self._witness.identify(step, ids)
        step.start_ns = step.decided_ns = flight.start_ns
        step.end_ns, step.asked_by, step.model_ns = end_ns, flight.asked_by, self._model_ns

    # Outside the lock.

    def _report(self, tool: str, notice: _Notice | None) -> None:
        if notice is None:
            return
        decision = notice.decision
        with _WRITING:
            telemetry.write(telemetry.current_span(), tool, decision, notice.breaker)
            if decision.intended != decision.action and decision.finding and not self._has_logged:
                self._has_logged = True
                _log_observed(decision.finding)
        if self._setup.on_decision is not None:
            with _ANNOUNCING:
                self._setup.on_decision(decision)


def _log_observed(finding: Finding) -> None:
    logger.warning("loopdetect: the guard would have refused a call. %s.", finding.message)


def _current_ids() -> tuple[str, str] | None:
    span = telemetry.current_span()
    return None if span is None else telemetry.ids_of(span)


def _ask(function: OnResult | None, call: Call, outcome: Any) -> Any:
    if function is not None:
        with _ASKING:
            return function(call.tool, call.arguments, outcome)
    return None
