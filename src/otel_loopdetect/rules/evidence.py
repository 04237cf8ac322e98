"""What a rule is shown, and what it answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from otel_loopdetect.core.finding import Kind
from otel_loopdetect.core.step import Step


@dataclass(slots=True)
class Window:
    steps: Sequence[Step]  # a lane's last steps, oldest first
    since_progress: Sequence[Step]  # from the last one that advanced, which a loop may repeat
    latest: Step


@dataclass(slots=True)
class Evidence:
    kind: Kind
    steps: Sequence[Step]
    count: int
    threshold: int
    summary: str  # with {name}, {count} and {period} left to fill in as the loop goes on
    doubtful: bool = False
    period: int | None = None
    similarity: float | None = None


def turns(steps: Iterable[Step]) -> int:
    """Calls requested together could not learn from each other, so they are one attempt."""
    return len({step.turn for step in steps})


def same_attempt(steps: Iterable[Step], latest: Step) -> list[Step]:
    return [step for step in steps if step.attempt == latest.attempt]
