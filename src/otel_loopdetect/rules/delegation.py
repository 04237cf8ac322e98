"""The same agent is handed the same work again."""

from otel_loopdetect.core.config import Config
from otel_loopdetect.core.step import Outcome, StepKind
from otel_loopdetect.rules.evidence import Evidence, Window, same_attempt, turns
from otel_loopdetect.rules.waiting import threshold_for

_SAME_WORK = "{name}: the same work was handed over {count} times"
_NOTHING_DONE = "{name}: work was passed on {count} times and nothing new came of it"


def delegation(window: Window, config: Config) -> Evidence | None:
    latest = window.latest
    if latest.kind in (StepKind.CALL, StepKind.EXCHANGE) and not latest.delegates:
        return None
    usual = config.delegation.threshold
    if not config.progress_aware:
        threshold = threshold_for(window.steps, usual, config)
        if latest.kind is StepKind.MESSAGE or latest.visits < threshold:
            return None
        steps = same_attempt(window.steps, latest)
        return Evidence("delegation", steps, latest.visits, threshold, _SAME_WORK)

    if latest.outcome is not Outcome.STALE:
        return None
    recent = window.since_progress
    threshold = threshold_for(recent, usual, config)
    steps = same_attempt(recent, latest)
    if latest.delegates:
        if turns(steps) < threshold:
            return None
        return Evidence("delegation", steps, turns(steps), threshold, _SAME_WORK)

    handoffs = [step for step in recent if step.kind is StepKind.HANDOFF]
    # An agent that answers in the same words each time has had the same work, however worded.
    if turns(steps) >= threshold and len(handoffs) >= turns(steps):
        stretch = recent[recent.index(steps[0]) :]
        return Evidence("delegation", stretch, turns(steps), threshold, _SAME_WORK)
    if latest.kind is StepKind.HANDOFF and len(handoffs) >= 2 * threshold - 1:
        return Evidence("delegation", handoffs, len(handoffs), 2 * threshold - 1, _NOTHING_DONE)
    return None
