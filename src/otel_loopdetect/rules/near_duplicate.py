"""Calls or model outputs are rewordings of each other, and bring nothing new."""

from otel_loopdetect.core.config import Config
from otel_loopdetect.core.step import Outcome, Step, StepKind
from otel_loopdetect.core.tune import T
from otel_loopdetect.rules.evidence import Evidence, Streak, Window, streak, turns
from otel_loopdetect.rules.likeness import same_answer, similarity
from otel_loopdetect.rules.waiting import threshold_for


def near_duplicate(window: Window, config: Config) -> Evidence | None:
    latest = window.latest
    is_message = latest.kind is StepKind.MESSAGE
    literal = is_message and not config.progress_aware
    if latest.kind is StepKind.HANDOFF or not (literal or _is_fruitless(latest)):
        return None
    settings = config.near_duplicate

    def is_rewording(step: Step) -> bool:
        return similarity(step, latest) >= settings.similarity and (
            is_message
            or latest.failed
            and _is_fruitless(step)
            and step.failed
            or same_answer(step, latest, T.res)
        )

    if literal:
        steps = list(filter(is_rewording, window.steps))
        tries = Streak(steps, window.steps, turns(steps))
    else:
        tries = streak(window, is_rewording)
    steps = list(tries.attempts)
    if tries.net < 2 or all(step.attempt == latest.attempt for step in steps):
        return None
    usual = settings.threshold
    if config.progress_aware and not (latest.substantial or latest.failed or latest.empty):
        usual += T.ackextra  # A bare acknowledgement does not say that nothing happened.
    if latest.drifting:
        usual += T.drift
    threshold = threshold_for(tries.stretch, usual, config)
    if tries.net < threshold:
        return None
    summary = (
        "{name} said nearly the same thing {count} times"
        if is_message
        else "{name} was called {count} times with like arguments and brought nothing new"
    )
    mean = sum(similarity(step, latest) for step in steps[:-1]) / (len(steps) - 1)
    return Evidence("near_duplicate", steps, turns(steps), threshold, summary, similarity=mean)


def _is_fruitless(step: Step) -> bool:
    return step.outcome is Outcome.STALE or (step.failed and step.outcome is Outcome.NEWS)
