"""Calls or model outputs are rewordings of each other, and bring nothing new."""

from otel_loopdetect.core.config import Config
from otel_loopdetect.core.step import Outcome, StepKind
from otel_loopdetect.rules.evidence import Evidence, Window, turns
from otel_loopdetect.rules.likeness import same_action, similarity
from otel_loopdetect.rules.waiting import threshold_for


def near_duplicate(window: Window, config: Config) -> Evidence | None:
    latest = window.latest
    is_message = latest.kind is StepKind.MESSAGE
    literal = is_message and not config.progress_aware
    if latest.kind is StepKind.HANDOFF or (latest.outcome is not Outcome.STALE and not literal):
        return None
    recent = window.steps if literal else window.since_progress
    settings = config.near_duplicate
    scores = {step: similarity(step, latest) for step in recent}
    steps = [step for step, score in scores.items() if score >= settings.similarity]
    if len(steps) < 2 or all(same_action(step, latest) for step in steps):
        return None
    usual = settings.threshold
    if config.progress_aware and not (latest.substantial or latest.failed or latest.empty):
        usual += 2  # A bare acknowledgement does not say that nothing happened.
    threshold = threshold_for(recent[recent.index(steps[0]) :], usual, config)
    if turns(steps) < threshold:
        return None
    summary = (
        "{name} said nearly the same thing {count} times"
        if is_message
        else "{name} was called {count} times with reworded arguments and brought nothing new"
    )
    mean = sum(scores[step] for step in steps[:-1]) / (len(steps) - 1)
    return Evidence("near_duplicate", steps, turns(steps), threshold, summary, similarity=mean)
