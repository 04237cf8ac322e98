"""The same error keeps coming back, with no growing backoff and no change of approach."""

from otel_loopdetect.core.config import Config
from otel_loopdetect.core.step import SECOND, Step
from otel_loopdetect.core.words import jaccard
from otel_loopdetect.rules.evidence import Evidence, Window, turns
from otel_loopdetect.rules.likeness import same_action, similarity
from otel_loopdetect.rules.waiting import backs_off, threshold_for, waits_between

_SAME_ERROR = 0.7
_SAME_APPROACH = 0.4
_NO_WAIT_NS = SECOND // 4
_SUMMARY = "{name} failed {count} times in the same way, with no growing backoff"


def retry_storm(window: Window, config: Config) -> Evidence | None:
    latest = window.latest
    if not latest.failed:
        return None
    recent = window.since_progress
    failures = [step for step in recent if step.failed and _same_failure(step, latest)]
    if len(failures) < 2:
        return None
    stretch = recent[recent.index(failures[0]) :]
    usual = config.retry_storm.threshold
    retries = [step for step in failures if similarity(step, latest) >= _SAME_APPROACH]
    if not config.progress_aware:
        if backs_off(stretch):
            return None
        if max(waits_between(stretch)) > _NO_WAIT_NS:
            usual += 1  # It takes two waits to see whether they grow.
        tiers = [(retries, usual)]
    else:
        exact = [step for step in failures if same_action(step, latest)]
        # The more the attempts differ, the more of them it takes to rule out honest trying.
        tiers = [(exact, usual), (retries, usual + 1), (failures, usual + 2)]
    for steps, needed in tiers if latest.action is not None else [(failures, usual + 2)]:
        threshold = threshold_for(stretch, needed, config)
        if turns(steps) >= threshold:
            steps = failures if config.progress_aware else steps
            doubtful = latest.action is None
            return Evidence("retry_storm", steps, turns(steps), threshold, _SUMMARY, doubtful)
    return None


def _same_failure(step: Step, latest: Step) -> bool:
    if same_action(step, latest):
        return True  # However the error is worded this time.
    if step.answer is None or latest.answer is None:
        return (step.name, step.error_type) == (latest.name, latest.error_type)
    return step.answer == latest.answer or jaccard(step.gist, latest.gist) >= _SAME_ERROR
