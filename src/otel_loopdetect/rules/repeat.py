"""The same call keeps giving the same result, or the model the same output."""

from otel_loopdetect.core.config import Config
from otel_loopdetect.core.step import Outcome, StepKind
from otel_loopdetect.rules.evidence import Evidence, Window, same_attempt
from otel_loopdetect.rules.waiting import threshold_for


def repeat(window: Window, config: Config) -> Evidence | None:
    latest = window.latest
    if latest.visits < 2 or latest.kind is StepKind.HANDOFF:
        return None
    is_call = latest.kind is StepKind.CALL
    if not config.progress_aware:
        threshold = threshold_for(window.steps, config.repeat.threshold, config)
        if latest.visits < threshold:
            return None
        summary = "{name} was called {count} times with the same arguments" if is_call else _SAID
        steps = same_attempt(window.steps, latest)
        return Evidence("repeat", steps, latest.visits, threshold, summary)

    count = latest.visits_since_progress
    if count < 2:
        return None
    usual = config.repeat.threshold
    if latest.kind is StepKind.MESSAGE and not latest.substantial:
        usual *= 2  # "Yes" is the answer to many questions.
    threshold = threshold_for(window.since_progress, usual, config)
    if count < threshold:
        return None
    steps = same_attempt(window.since_progress, latest)
    if latest.outcome is Outcome.UNKNOWN and latest.progress is None and latest.state is None:
        summary = "{name} was called {count} times with the same arguments; results not captured"
        return Evidence("repeat", steps, count, threshold, summary, doubtful=True)
    return Evidence("repeat", steps, count, threshold, _CALLED if is_call else _SAID)


_CALLED = "{name} was called {count} times with the same arguments and gave the same result"
_SAID = "{name} gave the same output {count} times"
