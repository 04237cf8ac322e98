"""One run under guard: ask before each call, record after it."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Self

from otel_loopdetect.guard.decision import Decision
from otel_loopdetect.guard.options import Options
from otel_loopdetect.guard.referee import Referee
from otel_loopdetect.guard.replies import NOT_GIVEN, Reply

# The runs whose `with` block this context is in, outermost first.
_ENTERED: ContextVar[tuple["GuardedRun", ...]] = ContextVar("loopdetect_runs", default=())


class GuardedRun:
    """Made by `LoopGuard.run`. Its methods may be called from several threads."""

    def __init__(self, options: Options, /) -> None:
        self._options = options
        self._referee = Referee(options)

    def __enter__(self) -> Self:
        _ENTERED.set((*_ENTERED.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        # No token: a generator or a fixture can leave the block in another context.
        entered = _ENTERED.get()
        if self in entered:
            last = max(at for at, run in enumerate(entered) if run is self)
            _ENTERED.set(entered[:last] + entered[last + 1 :])

    def check(self, tool: str, args: Any = None) -> Decision:
        """Ask before a call. Unless the action is "allow", give the model `message` instead."""
        return self._referee.check(self._referee.describe(_name(tool), args))

    def record(
        self,
        tool: str,
        args: Any = None,
        result: Any = NOT_GIVEN,
        error: BaseException | str | None = None,
        *,
        progress: bool | None = None,
        state: Any = None,
    ) -> None:
        """Tell what a call gave. `progress` and `state` override what the guard would infer."""
        call = self._referee.describe(_name(tool), args)
        self._referee.record(call, Reply(result, error, progress, state))

    def handoff(self, agent: str, request: Any) -> Decision:
        """Ask before passing control to another agent. An allowed handoff is recorded too."""
        name = _name(agent)
        return self._referee.hand_off(
            f"transfer_to_{name}", name, "" if request is None else request
        )

    def model_call(self) -> AbstractContextManager[None]:
        """Wrap a request to the model. Raises `LoopDetected` if the run has been halted.

        Its time is not taken for waiting, and the calls that it asks for count as one attempt.
        """
        return self._referee.model_call()

    def new_request(self) -> None:
        """The user has spoken: forget the run so far, and go on even if it was halted."""
        self._referee.start_afresh()


def entered_run(options: Options) -> Referee | None:
    """The innermost of one guard's runs whose `with` block this context is in."""
    return next((run._referee for run in reversed(_ENTERED.get()) if run._options is options), None)


def _name(given: object) -> str:
    """A model can send any value for a name, and the application may pass the tool itself."""
    if isinstance(given, str):
        return given
    return str(getattr(given, "name", None) or getattr(given, "__name__", given))
