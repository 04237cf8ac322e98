"""Break a loop in the agent's own process: steer first, halt second."""

from otel_loopdetect.guard.decision import Decision, LoopDetected
from otel_loopdetect.guard.loop_guard import LoopGuard
from otel_loopdetect.guard.run import GuardedRun

__all__ = ["Decision", "GuardedRun", "LoopDetected", "LoopGuard"]
