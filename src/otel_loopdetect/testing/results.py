"""What `detect_loops` returns."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopFinding:
    """One call, or one model output, that came more often in a run than is allowed."""

    kind: Literal["repeat", "near_duplicate"]
    tool: str | None  # None for a model's output
    signature: str  # the call or the output, shortened to one line
    count: int
    max_allowed: int
    trace_id: str  # of the first occurrence
    span_ids: tuple[str, ...]
    message: str  # several lines that show the repeated steps


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopReport:
    findings: tuple[LoopFinding, ...]
    unchecked: str | None  # why an absence of findings proves nothing
    notes: tuple[str, ...]  # what was skipped or could not be seen

    @property
    def has_loops(self) -> bool:
        return bool(self.findings)
