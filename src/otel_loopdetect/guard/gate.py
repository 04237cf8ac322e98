"""One call's passage, for code that sits round a tool: the decorator and the adapters."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from otel_loopdetect.guard.calls import ENCLOSING, Call
from otel_loopdetect.guard.decision import ALLOW, LoopDetected
from otel_loopdetect.guard.referee import Referee
from otel_loopdetect.guard.replies import NOT_GIVEN, Reply


class Gate:
    """Checks the call as it is made. With no run or no call, it lets everything through."""

    def __init__(self, run: Referee | None = None, call: Call | None = None) -> None:
        self.run, self.call = run, call
        self.decision = ALLOW if run is None else run.check(call)
        self._outer = ENCLOSING.get()

    @property
    def refusal(self) -> str | None:
        return None if self.decision.action == "allow" else self.decision.message

    def raise_if_halted(self) -> None:
        if self.decision.action == "halt" and self.decision.finding is not None:
            raise LoopDetected(self.decision.finding)

    def enter(self) -> None:
        """Calls made from here on are nested in this one."""
        if self.call is not None:
            ENCLOSING.set((*self._outer, self.call))

    def leave(self) -> None:
        ENCLOSING.set(self._outer)

    def record(
        self, result: Any = NOT_GIVEN, error: BaseException | str | None = None, effect: Any = None
    ) -> None:
        if self.run is not None:
            self.run.record(self.call, Reply(result, error, effect=effect))

    @contextmanager
    def running(self, pauses: tuple[type[BaseException], ...] = ()) -> Iterator[None]:
        """Records an exception as the call's error, unless it is one that only pauses the run."""
        self.enter()
        try:
            yield
        except pauses:
            raise
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # A caller's timeout shows here as a cancellation.
            self.record(error=error)
            raise
        finally:
            self.leave()
