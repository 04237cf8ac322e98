"""A model's input or output, in the shape of whichever client logged it, as GenAI messages."""

from collections.abc import Iterator
from typing import Any

from otel_loopdetect.otlp.json_spans import text_of
from otel_loopdetect.readers.json_format import Object
from otel_loopdetect.readers.values import as_text, mapping, objects, parsed

_WRAPPERS = ("messages", "choices", "candidates", "generations", "contents", "message", "kwargs")
_ROLES = {"ai": "assistant", "model": "assistant", "human": "user", "developer": "system"}
_ROLES |= {"AIMessage": "assistant", "HumanMessage": "user", "ToolMessage": "tool"}
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call", "function")
_RESULTS = ("tool_call_response", "tool-result", "tool_result", "function_call_output")
_CALL_HOLDERS = ("function_call", "functionCall", "toolUse")
_RESULT_HOLDERS = ("function_response", "functionResponse", "toolResult")
_ID_KEYS = ("call_id", "tool_use_id", "toolUseId", "toolCallId", "id")


def standard_messages(logged: Any, role: str) -> list[Object]:
    """`role` is for what names none. The value must not be nested too deeply to recurse into."""
    return list(_messages(logged, role))


def _messages(logged: Any, role: str) -> Iterator[Object]:
    if isinstance(logged, list):
        for item in logged:
            yield from _messages(item, role)
    elif not isinstance(logged, dict):
        if logged not in (None, ""):
            yield {"role": role, "parts": [_text(logged)]}
    elif logged.get("type") in (*_CALLS, *_RESULTS):
        role = "tool" if logged["type"] in _RESULTS else "assistant"
        yield {"role": role, "parts": list(_parts(logged))}
    elif (inner := _unwrapped(logged)) is not None:
        yield from _messages(inner, role)
    elif logged.keys() & {"role", "content", "parts", "tool_calls"}:
        yield from _message(logged, role)
    elif logged.get("type") != "reasoning":
        # Structured output, or a block of text.
        yield {"role": role, "parts": list(_parts(logged)) or [_text(logged)]}


def _unwrapped(logged: Object) -> Any:
    if "role" in logged:
        return None
    if "finish_reason" in logged and isinstance(logged.get("message"), str):
        return {"content": parsed(logged["message"])}
    if "parts" in mapping(logged.get("content")):
        return logged["content"]
    keys = (*_WRAPPERS, "input", "output") if "model" in logged else _WRAPPERS
    return next((logged[key] for key in keys if isinstance(logged.get(key), dict | list)), None)


def _message(logged: Object, role: str) -> Iterator[Object]:
    named = text_of(logged.get("role") or logged.get("type"))
    role = _ROLES.get(named, named if "role" in logged or named in ("tool", "system") else role)
    content = logged.get("parts", logged.get("content"))
    extra = mapping(logged.get("additional_kwargs"))
    call_id = logged.get("tool_call_id") or extra.get("tool_call_id")
    if role == "tool" and not call_id:
        if mapping(content).keys() & {"function", "parameters", "input_schema"}:
            return  # Langfuse's LangChain handler lists the tools on offer as messages.
        call_id = logged.get("id") if isinstance(content, str) else None
    if call_id:
        parts = [{"type": "tool_call_response", "id": call_id, "response": content}]
        yield {"role": "tool", "parts": parts}
        return
    parts = list(_parts(content))
    if not any(part["type"] == "tool_call" for part in parts):
        calls = parsed(logged.get("tool_calls")) or extra.get("tool_calls")
        parts += map(_call, objects(calls))
    yield {"role": role, "parts": parts}


def _parts(content: Any) -> Iterator[Object]:
    for block in content if isinstance(content, list) else [content]:
        if not isinstance(block, dict):
            if block not in (None, ""):
                yield _text(block)
        elif block.get("type") in _RESULTS or _first(block, _RESULT_HOLDERS):
            result = mapping(_first(block, _RESULT_HOLDERS)) or block
            response = _first(result, ("response", "result", "output", "content"))
            yield {
                "type": "tool_call_response",
                "id": _first(result, _ID_KEYS),
                "response": response,
            }
        elif block.get("type") in _CALLS or _first(block, _CALL_HOLDERS):
            yield _call(mapping(_first(block, _CALL_HOLDERS)) or block)
        elif isinstance(block.get("text"), str):
            yield _text(block["text"])
        elif isinstance(block.get("type"), str):
            yield block
        elif block:
            yield _text(block)


def _call(call: Object) -> Object:
    function = mapping(call.get("function")) or call
    return {
        "type": "tool_call",
        "id": _first(call, _ID_KEYS),
        "name": _first(function, ("name", "toolName")),
        "arguments": _first(function, ("arguments", "args", "input")),
    }


def _text(value: Any) -> Object:
    return {"type": "text", "content": as_text(value)}


def _first(holder: Object, keys: tuple[str, ...]) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)
