"""The same error keeps coming back, with no growing backoff and no change of approach."""

from otel_loopdetect.core.config import Config
from otel_loopdetect.core.step import SECOND, Step
from otel_loopdetect.core.tune import T
from otel_loopdetect.core.words import jaccard
from otel_loopdetect.rules.evidence import Evidence, Window, streak, turns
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
    failures = streak(window, lambda step: step.failed and _same_failure(step, latest))
    if failures.net < 2:
        return None
    usual = config.retry_storm.threshold
    likeness = {step: similarity(step, latest) for step in failures.attempts}
    # The more the attempts differ, the more of them it takes to rule out honest trying.
    tiers = [(T.big, usual), (T.approach, usual + T.tier2), (0.0, usual + T.tier3)]
    if not config.progress_aware and latest.action is not None:
        if backs_off(failures.stretch):
            return None
        # It takes two waits to see whether they grow.
        tiers = [(T.approach, usual + (max(waits_between(failures.stretch)) > _NO_WAIT_NS))]
    for least, needed in tiers:
        tries = streak(window, lambda step, least=least: likeness.get(step, -1) >= least)
        threshold = threshold_for(tries.stretch, needed, config)
        if tries.net >= threshold:
            steps, doubtful = tries.attempts, latest.action is None
            return Evidence("retry_storm", steps, turns(steps), threshold, _SUMMARY, doubtful)
    return None


def _same_failure(step: Step, latest: Step) -> bool:
    if same_action(step, latest):
        return True  # However the error is worded this time.
    if step.answer is None or latest.answer is None:
        return (step.name, step.error_type) == (latest.name, latest.error_type)
    return step.answer == latest.answer or jaccard(step.gist, latest.gist) >= T.same
