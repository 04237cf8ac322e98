"""Follow control as it passes from agent to agent."""

from collections.abc import Callable
from typing import Any

from otel_loopdetect.assemble.agents import Agent
from otel_loopdetect.core.fingerprint import Action
from otel_loopdetect.core.step import Outcome, Step
from otel_loopdetect.dialects.observation import Observation
from otel_loopdetect.engine.run import Run
from otel_loopdetect.engine.steps import addressed, handoff_step

Emit = Callable[[Step, str, Any, bool], None]  # the step, its sender, its text, whether excused


class Handoffs:
    __slots__ = ("is_announced", "_emit", "_run", "active_ns", "holder", "hops", "name")

    def __init__(self, run: Run, emit: Emit) -> None:
        self._run = run
        self._emit = emit
        self.holder: Agent | None = None  # the last agent to act
        self.name: str | None = None  # who has control, which may be an agent yet to act
        self.hops = 0
        self.active_ns = 0
        self.is_announced = (
            False  # a call has named the next agent, so its arrival is no second hop
        )

    def acts(self, agent: Agent, now_ns: int) -> None:
        self.holder, self.name, self.hops = agent, agent.name, agent.hops
        self.active_ns = agent.last_ns = now_ns

    def call(self, sender: Agent, target: str, request: str | None, span: Observation) -> None:
        """A handoff through a tool such as `transfer_to_billing`."""
        sender.hops += 1
        step = _timed(handoff_step(target, request, sender.hops), span, span.end_ns)
        step.asked_by = sender.model_id
        step.tokens, sender.tokens = sender.tokens, None
        self._emit(step, sender.name, request, sender.did_work)
        sender.did_work = step.advanced
        sender.has_yielded, sender.yielded_ns = True, span.end_ns
        self.hops, self.is_announced = sender.hops, True

    def enter(
        self, name: str, request: str | None, span: Observation, since_ns: int, *, nested: bool
    ) -> bool:
        """An agent takes over. Returns whether it was handed the work by another."""
        holder = self.holder
        if self.is_announced:
            self.is_announced, self.name = False, name
            return True
        if since_ns < self.active_ns:
            return False  # It runs beside the last agent, not after it.
        is_first = self.name is None
        if name == self.name and not nested:
            return False
        self.hops += not is_first
        step = _timed(handoff_step(name, request, self.hops), span, since_ns)
        step.implied = True
        speaker = holder if holder is not None and holder.name == self.name else None
        said = None if speaker is None else speaker.message
        if request is None and said is not None and said.action is not None:
            step.action = Action(addressed(name, said.action.digest), *_words(said.action))
            step.outcome, request = said.outcome, None
        elif speaker is not None and speaker.was_stale:
            step.outcome = Outcome.STALE  # A new wording does not make up for an idle turn.
        if not (is_first and request is None):
            self._emit(step, self.name or "", request, False)
        self.name = name
        return True


def _words(action: Action) -> tuple[frozenset[int], frozenset[int]]:
    return action.words, action.figures


def _timed(step: Step, span: Observation, at_ns: int) -> Step:
    step.trace_id, step.span_id = span.trace_id, span.span_id
    step.start_ns = step.end_ns = step.decided_ns = at_ns
    return step
