"""Pair the calls that a model asks for with the spans or messages that answer them."""

import re
from dataclasses import dataclass
from typing import Any

from otel_loopdetect.assemble.agents import Agent
from otel_loopdetect.core.recent import put
from otel_loopdetect.core.values import canonical
from otel_loopdetect.dialects.observation import Call, Observation

_CALLS_KEPT = 256
_CALL_BYTES = 500
_ARGUMENTS_KEPT = 64 * 1024
_UNIQUE_ID = re.compile(r"[A-Za-z0-9]{16}|[0-9a-f]{8}-[0-9a-f]{4}-")
_NOT_NAME = re.compile(r"[\W_]+")


@dataclass(slots=True, eq=False)
class Asked:
    id: str
    name: str
    arguments: Any
    size: int
    agent: Agent
    model_id: str
    model_start_ns: int
    model_end_ns: int
    answered_by: str = ""  # "span", "history" or "handoff"


def is_unique(call_id: str) -> bool:
    """Ids such as `search_0` come back on every turn and in every run."""
    return 16 <= len(call_id) <= 200 and _UNIQUE_ID.search(call_id) is not None


class Calls:
    __slots__ = ("_by_id", "size")

    def __init__(self) -> None:
        self._by_id: dict[str, Asked] = {}
        self.size = 0

    def ask(self, call: Call, agent: Agent, model: Observation) -> Asked:
        size = len(canonical(call.arguments) or b"")
        arguments = call.arguments if size <= _ARGUMENTS_KEPT else None
        asked = Asked(
            call.id[:200],
            call.name[:200],
            arguments,
            0 if arguments is None else 8 * size,  # parsed JSON is far larger than its text
            agent,
            model.span_id,
            model.start_ns,
            model.end_ns,
        )
        key = asked.id or f"{model.span_id}/{len(agent.calls)}"
        if key in self._by_id or len(self._by_id) >= _CALLS_KEPT:
            self._drop(key if key in self._by_id else next(iter(self._by_id)))
        put(self._by_id, key, asked, _CALLS_KEPT)
        self.size += _CALL_BYTES + asked.size
        return asked

    def get(self, call_id: str) -> Asked | None:
        return self._by_id.get(call_id)

    def answer(self, asked: Asked, by: str) -> None:
        asked.answered_by = by
        self._release(asked)

    def _release(self, asked: Asked) -> None:
        self.size -= asked.size
        asked.arguments, asked.size = None, 0

    def _drop(self, key: str) -> None:
        self._release(self._by_id.pop(key))
        self.size -= _CALL_BYTES


def waiting_call(agent: Agent, name: str) -> Asked | None:
    """The agent's first unanswered call to a tool, for spans that carry no call id."""
    plain = None
    for asked in agent.calls:
        if asked.answered_by in ("", "handoff"):
            plain = plain or _NOT_NAME.sub("", name).lower()
            if asked.name == name or _NOT_NAME.sub("", asked.name).lower() == plain:
                return asked  # type: ignore[no-any-return]
    return None
