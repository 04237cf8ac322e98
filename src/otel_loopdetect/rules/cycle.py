"""A sequence of distinct actions comes round again, or the run keeps wandering back."""

from itertools import takewhile

from otel_loopdetect.core.config import Config
from otel_loopdetect.core.step import Outcome, StepKind
from otel_loopdetect.core.tune import T
from otel_loopdetect.rules.evidence import Evidence, Window, turns
from otel_loopdetect.rules.waiting import threshold_for

# Retracing this many steps is as telling as a short cycle's third round.
_LONG_RETRACE = 8
_ROUNDS = "{name}: the same {period} steps came round {count} times"
_WANDERING = "{name}: the run went back {count} times to steps that it had already taken"


def cycle(window: Window, config: Config) -> Evidence | None:
    latest = window.latest
    period = latest.period
    if period < 2:
        return None
    recent = window.since_progress if config.progress_aware else window.steps
    retraced = latest.periodic_steps
    rounds = retraced // period + 1
    doubtful = config.progress_aware and latest.outcome is Outcome.UNKNOWN
    usual = config.cycle.threshold
    threshold = threshold_for(recent, usual, config)
    steps = window.steps[-(retraced + period) :]
    if len({step.attempt for step in steps if step.kind is not StepKind.HANDOFF}) < 2:
        return None
    if turns(steps) >= threshold <= rounds:
        return Evidence("cycle", steps, rounds, threshold, _ROUNDS, doubtful, period)
    # The first action's third visit comes before the third round ends, and is as much proof.
    begun = (retraced - 1) // period + 2
    if config.progress_aware and rounds >= 2 and turns(steps) >= threshold <= begun:
        return Evidence("cycle", steps, begun, threshold, _ROUNDS, doubtful, period)
    if not config.progress_aware:
        return None
    revisits = list(takewhile(lambda step: step.visits > 1, reversed(recent)))
    needed = T.retrace * threshold // 3
    if turns(revisits) < needed:
        return None
    if rounds >= 2:
        return Evidence("cycle", steps, rounds, 2, _ROUNDS, doubtful, period)
    return Evidence("cycle", revisits[::-1], turns(revisits), needed, _WANDERING, doubtful, period)
