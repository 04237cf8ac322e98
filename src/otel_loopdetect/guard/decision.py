"""What the guard answers, and what it raises."""

from dataclasses import dataclass, field
from typing import Any, Literal

from otel_loopdetect.core.finding import Finding

Verb = Literal["allow", "steer", "halt"]
Reason = Literal["", "repeated", "backoff", "cooldown", "stuck", "probe", "progress", "request"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    action: Verb = "allow"
    intended: Verb = "allow"  # differs from `action` only in observe mode
    reason: Reason = ""
    # For the model, in place of the result. It quotes arguments and results: keep it out of logs.
    message: str = field(default="", repr=False)
    finding: Finding | None = None
    retry_after: float | None = None  # seconds until a failing call may be tried again


ALLOW = Decision()


class LoopDetected(Exception):
    """The guard stopped a run that kept looping after it was told.

    Nobody knows whether the task could have been done, so the verdict is never "failed" or "done".
    """

    reason = "loop_detected"
    verdict = "unknown"

    def __init__(self, finding: Finding) -> None:
        super().__init__(f"Stopped a run that was stuck in a loop. {finding.message}.")
        self.finding = finding

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.finding,), vars(self)
