"""Model spans that replay a conversation, which is made of the corpus's tool calls."""

import json

_TASK = "Work through the task with the tools, one call at a time."


def genai(calls, asked):
    """The whole history as one JSON attribute. `calls` and `asked` carry their ids."""
    messages = [
        {"role": role, "parts": [{"type": "text", "content": _TASK}]} for role in ("system", "user")
    ]
    for call_id, name, arguments, result in calls:
        response = {"type": "tool_call_response", "id": call_id, "response": result}
        messages += [genai_call(call_id, name, arguments), {"role": "tool", "parts": [response]}]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "model",
        "gen_ai.usage.input_tokens": 100 * len(messages),
        "gen_ai.usage.output_tokens": 50,
        "gen_ai.input.messages": json.dumps(messages),
        "gen_ai.output.messages": json.dumps([genai_call(*asked[:3])]),
    }


def genai_call(call_id, name, arguments):
    part = {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
    return {"role": "assistant", "parts": [part]}


def openinference(calls, asked):
    """Several attributes for each message."""
    messages = [{"role": role, "content": _TASK} for role in ("system", "user")]
    for call_id, name, arguments, result in calls:
        response = {"role": "tool", "tool_call_id": call_id, "content": result}
        messages += [_flat_call(call_id, name, arguments), response]
    attributes = {
        "openinference.span.kind": "LLM",
        "llm.model_name": "model",
        "llm.token_count.prompt": 100 * len(messages),
        "llm.token_count.completion": 50,
    }
    for side, listed in (("input", messages), ("output", [_flat_call(*asked[:3])])):
        for index, message in enumerate(listed):
            prefix = f"llm.{side}_messages.{index}.message."
            attributes |= {prefix + key: value for key, value in message.items()}
    return attributes


def _flat_call(call_id, name, arguments):
    return {
        "role": "assistant",
        "tool_calls.0.tool_call.id": call_id,
        "tool_calls.0.tool_call.function.name": name,
        "tool_calls.0.tool_call.function.arguments": arguments,
    }


def turns(dialect, calls, last, messages):
    """Five turns of a growing conversation, which replay `messages` messages on average.

    The newest call is `calls[last]`, so a long and a short conversation bring the same news.
    """
    count = (messages - 2) // 2 + 3
    chosen = [(f"call_{n}", *calls[n % len(calls)]) for n in range(last - count + 1, last + 1)]
    return [dialect(chosen[:done], chosen[done]) for done in range(count - 5, count)]
