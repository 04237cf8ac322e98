"""Guard a plain function, sync or async."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from otel_loopdetect.boundary import Boundary
from otel_loopdetect.guard.calls import ENCLOSING
from otel_loopdetect.guard.gate import Gate
from otel_loopdetect.guard.run import GuardedRun

_FINDING_RUN = Boundary("finding a call's run")
# Frameworks pass these in. They change with every step, and the model did not choose them.
_INJECTED = ("RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime")


def guarded(
    function: Callable[..., Any], find_run: Callable[[], GuardedRun | None]
) -> Callable[..., Any]:
    if not callable(function) or not hasattr(function, "__name__"):
        raise TypeError("@guard.tool takes a function: put it below the framework's own decorator")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{function.__name__} is a generator: guard it with check and record")
    signature = inspect.signature(function)

    def open_gate(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Gate:
        run = None
        arguments = _arguments(signature, args, kwargs)
        with _FINDING_RUN:
            if arguments is not None and not _is_guarded_already(function.__name__):
                run = find_run()
        gate = Gate(run, function.__name__, arguments)
        if gate.call is not None:
            gate.call.is_decorated = True
        gate.raise_if_halted()
        return gate

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        gate = open_gate(args, kwargs)
        if gate.refusal is not None:
            return gate.refusal
        with gate.running():
            result = function(*args, **kwargs)
        gate.record(result)
        return result

    @wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        gate = open_gate(args, kwargs)
        if gate.refusal is not None:
            return gate.refusal
        with gate.running():
            result = await function(*args, **kwargs)
        gate.record(result)
        return result

    return call_async if inspect.iscoroutinefunction(function) else call


def _is_guarded_already(name: str) -> bool:
    """By an adapter, which is running this very call."""
    return any(call.tool == name and not call.is_decorated for call in ENCLOSING.get()[-1:])


def _arguments(
    signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any] | None:
    """None if they do not fit: the function will say so itself."""
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError:
        return None
    bound.apply_defaults()
    return {
        name: value
        for name, value in bound.arguments.items()
        if name not in ("self", "cls") and type(value).__name__ not in _INJECTED
    }
