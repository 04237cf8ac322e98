"""The guard for LangChain's `create_agent` and for LangGraph's `ToolNode`."""

from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice, takewhile
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from otel_loopdetect.boundary import Boundary
from otel_loopdetect.core.handoff_calls import is_handoff
from otel_loopdetect.guard.gate import Gate
from otel_loopdetect.guard.loop_guard import LoopGuard, guard_from
from otel_loopdetect.guard.run import GuardedRun
from otel_loopdetect.settings import ConfigSource

__all__ = ["LoopGuardMiddleware"]

_Answer = ToolMessage | Command[Any]
_RESPONSES_SEARCHED = 16
_ADAPTING = Boundary("guarding a LangChain agent")


class LoopGuardMiddleware(AgentMiddleware[Any, Any, Any]):
    """`create_agent(model, tools, middleware=[LoopGuardMiddleware()])`

    A graph's state is copied and checkpointed, so the run cannot live there. It is kept under the
    id of the model's latest response, and moves on with each one. A user's message breaks the
    chain, while a pause for approval, a summary and a handoff do not.
    """

    def __init__(self, guard: LoopGuard | ConfigSource = None) -> None:
        super().__init__()
        self._guard = guard_from(guard)
        self._sees_model_calls = False

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _Answer]
    ) -> _Answer:
        gate = self._open_gate(request)
        if gate.refusal is not None:
            return self._refuse(gate, request)
        with gate.running(pauses=(GraphBubbleUp,)):
            answer = handler(request)
        _record(gate, answer)
        return answer

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_Answer]]
    ) -> _Answer:
        gate = self._open_gate(request)
        if gate.refusal is not None:
            return self._refuse(gate, request)
        with gate.running(pauses=(GraphBubbleUp,)):
            answer = await handler(request)
        _record(gate, answer)
        return answer

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        with self._model_call(request):
            response = handler(request)
        self._drop_if_finished(request, response)
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        with self._model_call(request):
            response = await handler(request)
        self._drop_if_finished(request, response)
        return response

    def _open_gate(self, request: ToolCallRequest) -> Gate:
        call, shelf = request.tool_call, self._guard._shelf
        run, asked_by, said = None, "", ""
        with _ADAPTING, shelf.lock:
            keys = _response_keys(request.state)
            said = _said_since_handoff(request.state) if is_handoff(call["name"]) else ""
            if keys:
                key, run = self._find(keys)
                shelf.take(key)
                run, asked_by = run or self._guard.run(), str(keys[0])
                shelf.put(keys[0], run)
        return Gate(run, call["name"], call["args"], asked_by, said)

    def _refuse(self, gate: Gate, request: ToolCallRequest) -> ToolMessage:
        # Halting at the next model call instead leaves every tool call answered, so that the
        # thread can be resumed. A bare ToolNode has no such hook.
        if not self._sees_model_calls:
            gate.raise_if_halted()
        call = request.tool_call
        return ToolMessage(gate.refusal, tool_call_id=call["id"], name=call["name"], status="error")

    @contextmanager
    def _model_call(self, request: ModelRequest[Any]) -> Iterator[None]:
        self._sees_model_calls = True
        run = None
        with _ADAPTING:
            _, run = self._find(_response_keys(request.state))
        with (run or self._guard.run()).model_call():
            yield

    def _drop_if_finished(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> None:
        with _ADAPTING:
            if not any(getattr(message, "tool_calls", None) for message in response.result):
                key, run = self._find(_response_keys(request.state))
                # After a handoff, an answer may only send control back to a supervisor.
                if run is not None and not run._witness.has_handed_off:
                    self._guard._shelf.take(key)

    def _find(self, keys: Sequence[Hashable]) -> tuple[Hashable, GuardedRun | None]:
        for key in keys:
            if (run := self._guard._shelf.get(key)) is not None:
                return key, run
        return None, None


def _responses(state: Any) -> Iterator[AIMessage]:
    """The model's latest messages since the user last spoke, newest first."""
    if isinstance(state, Mapping):
        messages = state.get("messages", ())
    else:
        messages = getattr(state, "messages", state if isinstance(state, list) else ())
    recent = takewhile(lambda message: not isinstance(message, HumanMessage), reversed(messages))
    return islice((each for each in recent if isinstance(each, AIMessage)), _RESPONSES_SEARCHED)


def _response_keys(state: Any) -> list[Hashable]:
    asking = (message for message in _responses(state) if message.tool_calls)
    return [("langchain", message.id, message.tool_calls[0]["id"]) for message in asking]


def _said_since_handoff(state: Any) -> str:
    said: list[str] = []
    for message in _responses(state):
        # A supervisor's graph puts a "transfer_back" of its own after each worker's answer.
        names = (call["name"] for call in message.tool_calls)
        if said and any(is_handoff(name) and "_back_" not in name for name in names):
            break
        said.append(message.text)
    return " ".join(reversed(said)).strip()


def _record(gate: Gate, answer: object) -> None:
    with _ADAPTING:
        if isinstance(answer, ToolMessage) and answer.status == "error":
            gate.record(error=str(answer.content))
        elif isinstance(answer, ToolMessage):
            gate.record(answer.content)
        elif isinstance(answer, Command) and isinstance(answer.update, dict):
            last = answer.update.get("messages", [])[-1:]
            gate.record(answer.update | {"messages": [getattr(m, "content", m) for m in last]})
        else:
            gate.record()
