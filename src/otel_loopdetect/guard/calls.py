"""A tool call on its way through the guard, and the calls that it is nested in."""

import re
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic_ns
from typing import Any

from otel_loopdetect.core.config import Config
from otel_loopdetect.core.fingerprint import Action
from otel_loopdetect.core.handoff_calls import handoff_in, is_handoff
from otel_loopdetect.core.values import as_text
from otel_loopdetect.engine.steps import call_step, handoff_step

# A result that the application did not give, unlike the None that a tool may return.
NOT_GIVEN: Any = object()

# A stream or an object with no repr of its own: its text says nothing of what it holds.
_OPAQUE = re.compile(r" at 0x[0-9a-fA-F]+>")


def now_ns() -> int:
    return monotonic_ns()


@dataclass(slots=True, eq=False)
class Call:
    tool: str
    arguments: Any
    action: Action | None
    target: str | None = None  # the agent that a handoff gives control to
    request: str | None = None  # what that agent is told
    asked_by: str = ""  # the model response; "" if not known
    is_decorated: bool = False

    @property
    def digest(self) -> int | None:
        return None if self.action is None else self.action.digest


# The guarded calls that are running in this context, outermost first.
ENCLOSING: ContextVar[tuple[Call, ...]] = ContextVar("loopdetect_enclosing", default=())


def describe_call(config: Config, tool: str, arguments: Any, said: str = "") -> Call:
    """`said` is what agents have said since the last handoff, which often has no arguments."""
    arguments = {} if arguments is None else arguments
    if is_handoff(tool):
        target, request = handoff_in(tool, arguments)
        return describe_handoff(tool, target, f"{said} {request or ''}".strip())
    return Call(tool, arguments, call_step(config, tool, arguments, None, failed=False).action)


def describe_handoff(tool: str, target: str, request: str | None) -> Call:
    return Call(tool, request, handoff_step(target, request, 0).action, target, request)


def result_text(result: Any, error: BaseException | str | None) -> str | None:
    """None when what came back is unknown."""
    if isinstance(error, BaseException):
        return f"{type(error).__name__}: {error}"
    if error is not None:
        return as_text(error)
    if result is NOT_GIVEN:
        return None
    if result is None or isinstance(result, str):
        return result or ""
    text = as_text(result)
    return None if not text or _OPAQUE.search(text) else text
