"""Turn one run's observations into steps, in the order in which their spans end."""

from itertools import islice
from typing import Any

from otel_loopdetect.assemble.agents import Agent, Agents, FindSpan, Place
from otel_loopdetect.assemble.calls import Asked, Calls, is_unique, waiting_call
from otel_loopdetect.assemble.handoffs import Handoffs
from otel_loopdetect.assemble.tally import OnStep, StepContent, Tally
from otel_loopdetect.core.config import Config, tool_settings
from otel_loopdetect.core.fingerprint import action_of, result_of
from otel_loopdetect.core.handoff_calls import handoff_in, is_delegation, is_handoff
from otel_loopdetect.core.step import SECOND, Step, StepKind
from otel_loopdetect.core.values import parsed
from otel_loopdetect.dialects.observation import Answer, Call, Observation, Role, Round
from otel_loopdetect.dialects.payloads import result_in
from otel_loopdetect.engine.run import Run, Verdict
from otel_loopdetect.engine.steps import call_step, message_step, state_digest

# A framework's nudge follows an answer at once; a person or a scheduler takes longer.
_NEW_TURN_NS = 5 * SECOND
_BACKFILL_ROUNDS = 32
_CALLS_PER_TURN = 256
_MODELS_KEPT = 8


class Assembler:
    def __init__(self, config: Config, capacity: int, tally: Tally, on_step: OnStep | None) -> None:
        self._config = config
        self._tally = tally
        self._on_step = on_step
        self.run = Run(config, capacity)
        self._agents = Agents(self.run)
        self.calls = Calls()
        self._handoffs = Handoffs(self.run, self._emit_handoff)
        self._models: list[tuple[str, str, int, int, int | None, bool]] = []
        self._verdicts: list[Verdict] = []

    @property
    def size(self) -> int:
        return self.run.size + self._agents.size + self.calls.size

    @property
    def is_waiting(self) -> bool:
        holder = self._handoffs.holder
        return holder is not None and any(not asked.answered_by for asked in holder.calls)

    def add(self, span: Observation, step: Step | None, find: FindSpan) -> list[Verdict]:
        """`step` is a tool span's own content, which the caller has fingerprinted."""
        self._verdicts = []
        if span.role is Role.MODEL:
            self._model(span, find)
        elif step is not None:
            self._tool(span, step, find)
        elif span.role is Role.AGENT:
            self._agent_ended(span, find)
        if span.role in (Role.AGENT, Role.OTHER) and (
            span.state is not None or span.progress is not None
        ):
            self._declaration(span)
        return self._verdicts

    # Who acts

    def _actor(
        self, span: Observation, find: FindSpan, asked: Asked | None, latest: Round | None
    ) -> tuple[Agent, bool]:
        """The span's agent, and whether this span is its first since it got control."""
        place, unseen = self._agents.locate(span, find)
        if span.role is Role.TOOL and place.tool == span.name and place.outer is not None:
            place = place.outer  # a second span of the same call
        name = span.agent[:200] or place.name
        opens = latest is not None and latest.is_opening
        if asked is not None and asked.answered_by != "handoff" and _may_be(asked.agent, span):
            agent = self._agents.resume(asked.agent, place)
            agent.has_yielded = False
            return agent, False
        found = self._agents.find(name, place)
        if found and opens and not place.span_id and any(not c.answered_by for c in found.calls):
            # With no ancestors to go by, a fresh request amid an unanswered call is another agent.
            found, place = None, Place("~" + span.span_id, outer=found.place)
        if found is not None and not found.has_yielded:
            return found, False
        remembers = latest is not None and not opens
        agent = found or self._agents.start(name, place, span.start_ns, remembers=remembers)
        request = _text(latest.heard) if latest is not None and opens else None
        return agent, self._enter(agent, span, unseen, request, is_new=found is None)

    def _enter(
        self,
        agent: Agent,
        span: Observation,
        unseen: list[Observation],
        request: str | None,
        *,
        is_new: bool,
    ) -> bool:
        handoffs = self._handoffs
        holder, place = handoffs.holder, agent.place
        nearest = unseen.pop() if unseen and unseen[-1].span_id == place.span_id else None
        for outer in unseen:
            if outer.arguments is not None and outer.agent != agent.name:
                handoffs.enter(outer.agent, outer.arguments, span, outer.start_ns, nested=False)
        if request is None and nearest is not None:
            request = nearest.arguments
        since_ns = place.start_ns if is_new and nearest is not None else span.start_ns
        is_idle = since_ns - handoffs.active_ns >= _NEW_TURN_NS
        has_answered = holder is not None and holder.has_yielded
        nested = is_new and holder is not None and not has_answered and place.outer is not None
        if (
            is_new
            and has_answered
            and not agent.last_ns
            and (is_idle or agent.name == handoffs.name)
        ):
            self._restart()  # another top-level invocation
        handed = handoffs.enter(agent.name, request, span, since_ns, nested=nested)
        if handed and agent.last_ns and self.run.progress_ns > agent.yielded_ns:
            self.run.progress(agent.lane, self.run.progress_ns)  # The others got somewhere.
        agent.hops = handoffs.hops
        agent.has_yielded = agent.was_stale = False
        return handed

    def _restart(self) -> None:
        if not self._handoffs.is_announced:
            self.run.restart()
            self._handoffs.hops = 0

    def _agent_ended(self, span: Observation, find: FindSpan) -> None:
        had_steps = self._agents.has_children(span) or self._handoffs.active_ns > span.start_ns
        self._agents.finish(span)
        if had_steps:
            return
        # Its span is all that we have of this agent. Those around it may be just as bare.
        _, unseen = self._agents.locate(span, find)
        for depth, each in enumerate((*unseen, span)):
            if each is span or each.arguments is not None:
                self._handoffs.enter(
                    each.agent, each.arguments, each, each.start_ns, nested=depth > 0
                )
        self._tally.agent_calls += 1
        self._handoffs.active_ns = span.end_ns

    def _declaration(self, span: Observation) -> None:
        """The application's signal on a span of its own, such as one round of its loop."""
        place = Place("declared")
        agent = self._agents.find("", place) or self._agents.start("", place, 0, remembers=False)
        step = Step(StepKind.CALL, span.agent or span.name, None)
        self._add_call(agent, _timed(step, span), span, None, None)
        if step.advanced and self._handoffs.holder is not None:
            self.run.progress(self._handoffs.holder.lane, span.end_ns)

    # Tools

    def _tool(self, span: Observation, step: Step, find: FindSpan) -> None:
        asked = self.calls.get(span.call_id)
        has_children = self._agents.has_children(span)
        if has_children:
            self._agents.finish(span)
        if asked is not None and asked.answered_by == "history":
            return
        if is_handoff(span.name) and not span.failed:
            self._handoff_span(span, asked, find)
            return
        agent, _ = self._actor(span, find, asked, None)
        if _wraps_last(agent, step, span):
            return
        if asked is None or asked.answered_by:
            asked = waiting_call(agent, span.name)
        if span.skipped:
            if span.refused and asked is not None:
                self.calls.answer(asked, "span")
            return
        is_bare = span.result is None and span.state is None and span.progress is None
        if asked is not None and is_bare and agent.sees_answers and asked.arguments is not None:
            return  # The next model call will show the result.
        arguments = span.arguments
        _timed(step, span)
        if asked is None:
            agent.stray_tool_ns = span.end_ns
        else:
            if step.action is None and asked.arguments is not None:
                arguments = asked.arguments
                volatile = tool_settings(self._config, span.name).volatile_arguments
                step.action = action_of(span.name, arguments, volatile)
            _requested(step, asked)
            self.calls.answer(asked, "span")
        step.error_type = span.error_type
        step.delegates = is_delegation(span.name) or (
            self._handoffs.holder not in (None, agent)
            and self._handoffs.active_ns > span.start_ns
            and has_children
        )
        self._count(step, span)
        self._add_call(agent, step, span, arguments, span.result)
        self._handoffs.acts(agent, span.end_ns)

    def _handoff_span(self, span: Observation, asked: Asked | None, find: FindSpan) -> None:
        if asked is not None or self._handoffs.is_announced or span.skipped:
            return  # The model's span has told of it.
        target, request = handoff_in(span.name, span.arguments)
        if request or not self._models:
            agent, _ = self._actor(span, find, None, None)
            self._handoffs.acts(agent, span.end_ns)
            self._tally.agent_calls += 1
            self._handoffs.call(agent, target, request or None, span)

    def _count(self, step: Step, span: Observation) -> None:
        tally = self._tally
        tally.tool_calls += 1
        tally.with_arguments += step.action is not None
        tally.with_results += step.result is not None
        if step.action is None or step.result is None:
            tally.note_blind(span.scope)

    def _add_call(
        self, agent: Agent, step: Step, span: Observation, request: Any, result: Any
    ) -> None:
        if tool_settings(self._config, step.name).ignore:
            return
        own = span if span.role is not Role.MODEL else None
        _settle(step, agent, own)
        before = self.run.progress_ns
        # A sub-agent may do real work and report only "done".
        self._add(
            agent.lane, step, agent.name, request, result, step.delegates and before > step.start_ns
        )
        moved = self.run.progress_ns != before
        agent.did_work |= moved
        agent.was_stale = not agent.did_work
        if step.kind is StepKind.CALL:
            agent.used_tools, agent.message = True, None

    def _add(
        self, lane: Any, step: Step, agent: str, request: Any, result: Any, excused: bool
    ) -> None:
        self._verdicts += self.run.add(lane, step, excused=excused)
        if self._on_step is not None:
            self._on_step(StepContent(step, agent, request, result))

    def _emit_handoff(self, step: Step, sender: str, request: Any, excused: bool) -> None:
        self._add(self.run.conversation, step, sender, request, None, excused)

    # Models

    def _model(self, span: Observation, find: FindSpan) -> None:
        twin = self._twin(span)
        if twin is not None and (twin[5] or span.output is None):
            return
        self._models.append(
            (
                span.response_id[:200],
                span.parent_id,
                span.start_ns,
                span.end_ns,
                span.tokens,
                span.output is not None,
            )
        )
        del self._models[:-_MODELS_KEPT]
        latest = span.latest
        answered = None
        if latest is not None and latest.answers and is_unique(latest.answers[-1].call_id):
            answered = self.calls.get(latest.answers[-1].call_id)
        idle_ns = span.start_ns - self._handoffs.active_ns
        agent, handed = self._actor(span, find, answered, latest)
        if latest is not None:
            if latest.answers:
                self._answers(agent, span, latest)
            if latest.heard:
                self._heard(agent, span, _text(latest.heard), handed, idle_ns)
        self._tally.with_output += span.output is not None
        if twin is None:
            self._tally.model_calls += 1
            agent.model_ns += span.end_ns - span.start_ns
            if span.tokens is not None:
                agent.tokens = (agent.tokens or 0) + span.tokens
        agent.model_id = span.span_id
        agent.model_start_ns, agent.model_end_ns = span.start_ns, span.end_ns
        agent.state, agent.progress = span.state, span.progress
        self._handoffs.acts(agent, span.end_ns)
        if span.output is None:
            self._tally.note_blind(span.scope)
        elif span.output.calls:
            self._asks(agent, span, span.output.calls, span.output.text)
        else:
            self._says(agent, span, span.output.text)

    def _twin(self, span: Observation) -> tuple[str, str, int, int, int | None, bool] | None:
        """An earlier span of the same request, from a second instrumentation."""
        for call in span.output.calls[:1] if span.output is not None else ():
            asked = self.calls.get(call.id) if is_unique(call.id) else None
            if asked is not None and _overlap(span, asked.model_start_ns, asked.model_end_ns):
                return ("", "", 0, 0, None, True)
        for model in reversed(self._models):
            response_id, parent_id, start_ns, end_ns, _, _ = model
            if parent_id == span.span_id or (
                response_id and response_id == span.response_id and _overlap(span, start_ns, end_ns)
            ):
                return model
        return None

    def _asks(self, agent: Agent, span: Observation, calls: Any, text: str | None) -> None:
        agent.calls, agent.message = [], None
        for call in calls[:_CALLS_PER_TURN]:
            asked = self.calls.ask(call, agent, span)
            agent.calls.append(asked)
            if is_handoff(call.name) and not tool_settings(self._config, call.name).ignore:
                self.calls.answer(asked, "handoff")
                target, request = handoff_in(call.name, call.arguments)
                if request is not None:
                    request = None if text is None else f"{text} {request}".strip()
                self._handoffs.call(agent, target, request, span)

    def _says(self, agent: Agent, span: Observation, text: str | None) -> None:
        step = _timed(message_step(agent.name or "model", text), span)
        _settle(step, agent, span)
        # A report of real work may well be in the same words as the last.
        self._add(self.run.conversation, step, agent.name, text, None, agent.did_work)
        agent.message, agent.did_work, agent.was_stale = step, False, not step.advanced
        agent.has_yielded, agent.yielded_ns = True, span.end_ns

    def _heard(
        self, agent: Agent, span: Observation, text: str | None, handed: bool, idle_ns: int
    ) -> None:
        heard = result_of(text)
        digest = None if heard is None else heard.digest
        message, agent.message = agent.message, None
        asks_again = agent.used_tools and digest is not None and digest == agent.request
        if message is not None and not handed and (idle_ns >= _NEW_TURN_NS or asks_again):
            self.run.forget(agent.lane)
            self._restart()
            agent.lane, agent.hops = self.run.new_lane(), 0
            agent.request, agent.used_tools, message = None, False, None
        if agent.request is None:
            agent.request = digest
        if message is None or heard is None or handed:
            before = self.run.progress_ns
            self.run.hear(agent.lane, heard, span.start_ns)
            agent.did_work |= self.run.progress_ns != before
            return
        step = Step(StepKind.EXCHANGE, message.name, message.action, heard)
        step.implied = True
        step.trace_id, step.span_id = span.trace_id, span.span_id
        step.start_ns = step.end_ns = span.start_ns
        step.decided_ns = message.decided_ns
        step.model_ns = message.end_ns - message.start_ns
        self.run.conversation.memory.hear(heard)
        self._add_call(agent, step, span, None, text)

    def _answers(self, agent: Agent, span: Observation, latest: Round) -> None:
        """Make steps of the results that no tool span has claimed."""
        agent.sees_answers = True
        rounds = [latest]
        if not agent.model_id and agent.stray_tool_ns < 0 and not agent.lane.steps:
            # We have joined late, and the history is all that there is of the steps before.
            for earlier in islice(span.earlier or (), _BACKFILL_ROUNDS):
                if earlier.heard or not earlier.answers or latest.heard:
                    break
                rounds.append(earlier)
        for age, each in reversed(list(enumerate(rounds))):
            for position, answer in enumerate(each.answers[:_CALLS_PER_TURN]):
                self._answer(agent, span, each, position, answer, age)

    def _answer(
        self, agent: Agent, span: Observation, turn: Round, position: int, answer: Answer, age: int
    ) -> None:
        asked = self.calls.get(answer.call_id)
        if asked is None and not answer.call_id and position < len(agent.calls):
            asked = agent.calls[position]
        if asked is not None and asked.answered_by:
            return
        if agent.stray_tool_ns >= (agent.model_start_ns if asked is None else asked.model_start_ns):
            return
        call = (
            Call(asked.id, asked.name, asked.arguments)
            if asked
            else _call_for(turn, position, answer)
        )
        result, failed = result_in(parsed(answer.result))
        if call is None:
            if agent.message is not None and result is not None:  # code, run by the framework
                self._heard(agent, span, str(result), False, 0)
            return
        if is_handoff(call.name):
            return
        step = call_step(
            self._config, call.name, call.arguments, result, failed=failed or answer.failed
        )
        step.trace_id, step.span_id = span.trace_id, span.span_id
        step.start_ns = step.end_ns = step.decided_ns = span.start_ns
        step.asked_by = f"{span.span_id}/{age}"
        step.delegates = is_delegation(call.name) or (
            asked is not None
            and self._handoffs.holder not in (None, agent)
            and self._handoffs.holder.name == call.name
        )
        if asked is None:
            asked = self.calls.ask(call, agent, span)
        else:
            _requested(step, asked)
        self.calls.answer(asked, "history")
        self._count(step, span)
        self._add_call(agent, step, span, call.arguments, result)


def _call_for(turn: Round, position: int, answer: Answer) -> Call | None:
    for call in turn.calls:
        if call.id and call.id == answer.call_id:
            return call
    return turn.calls[position] if position < len(turn.calls) else None


def _may_be(agent: Agent, span: Observation) -> bool:
    return not span.agent or not agent.name or span.agent == agent.name


def _text(heard: list[str | None]) -> str | None:
    return None if None in heard else "\n".join(map(str, heard))


def _overlap(span: Observation, start_ns: int, end_ns: int) -> bool:
    return span.start_ns < end_ns and start_ns < span.end_ns


def _wraps_last(agent: Agent, step: Step, span: Observation) -> bool:
    """A second instrumentation's span round the call that has just ended."""
    if not agent.lane.steps:
        return False
    last = agent.lane.steps[-1]
    if last.name != step.name or not span.start_ns <= last.start_ns < span.end_ns:
        return False
    return span.span_id == agent.last_parent_id or (
        span.call_id != "" and span.call_id == agent.last_call_id
    )


def _timed(step: Step, span: Observation) -> Step:
    step.trace_id, step.span_id = span.trace_id, span.span_id
    step.start_ns = step.decided_ns = span.start_ns
    step.end_ns = span.end_ns
    return step


def _requested(step: Step, asked: Asked) -> None:
    step.asked_by = asked.model_id
    # The middle of the model call, as two spans' clocks can be a little out at their edges.
    step.decided_ns = (asked.model_start_ns + asked.model_end_ns) // 2


def _settle(step: Step, agent: Agent, span: Observation | None) -> None:
    """Charge the step with the model calls that led to it, and note what the application said."""
    state, progress = agent.state, agent.progress
    if span is not None:
        state = state if span.state is None else span.state
        progress = progress if span.progress is None else span.progress
        agent.last_parent_id, agent.last_call_id = span.parent_id, span.call_id[:200]
    step.state, step.progress = state_digest(state), progress
    if step.kind is not StepKind.EXCHANGE:
        step.tokens = agent.tokens
        step.model_ns = 0 if step.kind is StepKind.MESSAGE else agent.model_ns
    agent.tokens = agent.state = agent.progress = None
    agent.model_ns = 0
