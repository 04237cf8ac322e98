"""Write one run as the spans of each dialect, through the real SDK."""

import json
import random
import uuid

from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from otel_loopdetect import Config, scan
from tests.scripted import ScriptedAgent


class Writer:
    """The current GenAI conventions. A history is a list of messages in OpenAI's shape."""

    settings = ()

    def __init__(self, run, *processors, dumps=json.dumps, starts_after=0, pace=1):
        limits = SpanLimits(max_span_attributes=SpanLimits.UNSET)
        provider = TracerProvider(span_limits=limits, shutdown_on_exit=False)
        self.agent = agent = ScriptedAgent(*processors, provider=provider)
        self.dumps, self.pace = dumps, pace
        self._calls_done_at = []
        agent.wait(starts_after)
        history = [{"role": "user", "content": run.request}]
        for call in run.calls:
            call_id = f"call_{uuid.uuid4().hex}"
            function = {"name": call.tool, "arguments": dumps(call.arguments)}
            asked = {"id": call_id, "type": "function", "function": function}
            reply = {"role": "assistant", "tool_calls": [asked]}
            self._model_span(history, reply)
            result = call.result if isinstance(call.result, str) else dumps(call.result)
            if attributes := self.tool(call.tool, call_id, dumps(call.arguments), result):
                agent.span(call.tool, attributes, 0.05 * pace, result if call.failed else None)
            self._calls_done_at.append(agent.now)
            history += [reply, {"role": "tool", "tool_call_id": call_id, "content": result}]
        self._model_span(history, {"role": "assistant", "content": run.answer})
        self.spans = agent.finish()

    def _model_span(self, history, reply):
        with self.agent.inside("model", self.model(history, reply)) as span:
            for name, attributes in self.events(history, reply):
                span.add_event(name, attributes)
            self.agent.wait(self.pace)
        self.agent.wait(0.001)

    @classmethod
    def config(cls, preset="default"):
        return Config.preset(preset, **dict(cls.settings))

    def verdict(self, preset="default", spans=None):
        """What `scan` finds in this run, in terms that no dialect or id changes."""
        ends = {f"{span.context.span_id:016x}": span.end_time for span in self.spans}
        return [
            {
                "kind": finding.kind,
                "severity": finding.severity,
                "message": finding.message,
                "signature": finding.signature,
                "wasted": (finding.wasted_steps, finding.wasted_tokens),
                "from_call": sum(at <= ends[finding.first_span_id] for at in self._calls_done_at),
                "at_call": sum(at <= ends[finding.span_id] for at in self._calls_done_at),
            }
            for finding in scan(spans or self.spans, self.config(preset)).findings
            if finding.span_id in ends
        ]

    def model(self, history, reply):
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": self.dumps([_with_parts(each) for each in history]),
            "gen_ai.output.messages": self.dumps([_with_parts(reply)]),
            "gen_ai.usage.input_tokens": 90,
            "gen_ai.usage.output_tokens": 10,
        }

    def events(self, history, reply):
        return ()

    def tool(self, name, call_id, arguments, result):
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": arguments,
            "gen_ai.tool.call.result": result,
        }


_OLD_MODEL = {
    "gen_ai.system": "openai",
    "gen_ai.request.model": "scripted",
    "gen_ai.usage.prompt_tokens": 90,
    "gen_ai.usage.completion_tokens": 10,
}


class HistoryOnly(Writer):
    def tool(self, *_):
        return None


class OldFlattened(HistoryOnly):
    def model(self, history, reply):
        def plain(message):
            calls = [{"id": id_, "name": name, "arguments": a} for id_, name, a in _calls(message)]
            return message | {"tool_calls": calls}

        messages = {"prompt": [plain(each) for each in history], "completion": [plain(reply)]}
        return _OLD_MODEL | _flat("gen_ai", messages)


class OldEvents(HistoryOnly):
    def model(self, history, reply):
        return _OLD_MODEL

    def events(self, history, reply):
        for message in history:
            body = {key.replace("tool_call_id", "id"): value for key, value in message.items()}
            yield f"gen_ai.{body.pop('role')}.message", {"gen_ai.event.content": self.dumps(body)}
        yield "gen_ai.choice", {"gen_ai.event.content": self.dumps({"index": 0, "message": reply})}


class OpenInference(Writer):
    def model(self, history, reply):
        def wrapped(message):
            calls = [{"tool_call": call} for call in message.get("tool_calls", ())]
            return {"message": message | {"tool_calls": calls}}

        content = {
            "input_messages": [wrapped(each) for each in history],
            "output_messages": [wrapped(reply)],
            "token_count": {"prompt": 90, "completion": 10},
        }
        return {"openinference.span.kind": "LLM"} | _flat("llm", content)

    def tool(self, name, call_id, arguments, result):
        return {
            "openinference.span.kind": "TOOL",
            "tool.name": name,
            "input.value": arguments,
            "output.value": result,
        }


class OpenLLMetry(OldFlattened):
    def model(self, history, reply):
        return super().model(history, reply) | {"traceloop.workflow.name": "support"}

    def tool(self, name, call_id, arguments, result):
        wrapped = {"args": [], "kwargs": json.loads(arguments)}
        return {
            "traceloop.span.kind": "tool",
            "traceloop.entity.name": name,
            "traceloop.entity.input": self.dumps(wrapped),
            "traceloop.entity.output": self.dumps(_data(result)),
        }


class Vercel(Writer):
    def model(self, history, reply):
        def calls(message):
            return [
                {"type": "tool-call", "toolCallId": id_, "toolName": name, "input": arguments}
                for id_, name, arguments in _calls(message)
            ]

        def content(message):
            if message["role"] != "tool":
                return calls(message) or [{"type": "text", "text": message["content"]}]
            output = {"type": "text", "value": message["content"]}
            return [
                {"type": "tool-result", "toolCallId": message["tool_call_id"], "output": output}
            ]

        messages = [{"role": each["role"], "content": content(each)} for each in history]
        return {
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.prompt.messages": self.dumps(messages),
            "ai.response.text": reply.get("content"),
            "ai.response.toolCalls": self.dumps(calls(reply)) if calls(reply) else None,
            "gen_ai.usage.input_tokens": 90,
            "gen_ai.usage.output_tokens": 10,
        }

    def tool(self, name, call_id, arguments, result):
        call = {"name": name, "id": call_id, "args": arguments, "result": self.dumps(_data(result))}
        return {"ai.operationId": "ai.toolCall"} | _flat("ai.toolCall", call)


class AdkLegacy(Writer):
    def model(self, history, reply):
        def content(message):
            if message["role"] == "tool":
                answer = {"id": message["tool_call_id"], "response": _object(message["content"])}
                return {"role": "user", "parts": [{"function_response": answer}]}
            parts = [
                {"function_call": {"id": id_, "name": name, "args": json.loads(arguments)}}
                for id_, name, arguments in _calls(message)
            ]
            role = message["role"].replace("assistant", "model")
            return {"role": role, "parts": parts or [{"text": message["content"]}]}

        request = {"model": "scripted", "contents": [content(each) for each in history]}
        return {
            "gcp.vertex.agent.llm_request": self.dumps(request),
            "gcp.vertex.agent.llm_response": self.dumps({"content": content(reply)}),
            "gen_ai.usage.input_tokens": 90,
            "gen_ai.usage.output_tokens": 10,
        }

    def tool(self, name, call_id, arguments, result):
        return super().tool(name, call_id, None, None) | {
            "gcp.vertex.agent.tool_call_args": arguments,
            "gcp.vertex.agent.tool_response": self.dumps(_object(result)),
        }


class Langfuse(Writer):
    def model(self, history, reply):
        content = {
            "type": "generation",
            "input": self.dumps(history),
            "output": self.dumps(reply),
            "usage_details": self.dumps({"input": 90, "output": 10, "total": 100}),
        }
        return _flat("langfuse.observation", content)

    def tool(self, name, call_id, arguments, result):
        wrapped = self.dumps({"args": [], "kwargs": json.loads(arguments)})
        return _flat("langfuse.observation", {"type": "tool", "input": wrapped, "output": result})


class OwnNames(Writer):
    _KEYS = "tool_name tool_call_id tool_arguments tool_result model_input model_output".split()
    settings = (
        ("attributes", {key: f"acme.{key}" for key in (*_KEYS, "input_tokens", "output_tokens")}),
    )

    def model(self, history, reply):
        content = {"model_input": self.dumps(history), "model_output": self.dumps(reply)}
        return _flat("acme", content | {"input_tokens": 90, "output_tokens": 10})

    def tool(self, *values):
        return _flat("acme", dict(zip(self._KEYS, values, strict=False)))


DIALECTS = (
    Writer,
    HistoryOnly,
    OldFlattened,
    OldEvents,
    OpenInference,
    OpenLLMetry,
    Vercel,
    AdkLegacy,
    Langfuse,
    OwnNames,
)


def untidy(seed, *, key_order=False, whitespace=False):
    """A `json.dumps` that spells the same value differently each time."""
    chance = random.Random(seed)

    def shuffled(value):
        if isinstance(value, dict):
            return {key: shuffled(value[key]) for key in chance.sample(list(value), len(value))}
        return [shuffled(item) for item in value] if isinstance(value, list) else value

    def dumps(value):
        layouts = ({}, {"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")})
        layout = chance.choice(layouts) if whitespace else {}
        text = json.dumps(shuffled(value) if key_order else value, **layout)
        return chance.choice(("{}", " {}", "{}\r\n")).format(text) if whitespace else text

    return dumps


def _calls(message):
    for call in message.get("tool_calls", ()):
        yield call["id"], call["function"]["name"], call["function"]["arguments"]


def _with_parts(message):
    if message["role"] == "tool":
        answer = {"id": message["tool_call_id"], "response": message["content"]}
        return {"role": "tool", "parts": [{"type": "tool_call_response", **answer}]}
    parts = [
        {"type": "tool_call", "id": id_, "name": name, "arguments": json.loads(arguments)}
        for id_, name, arguments in _calls(message)
    ]
    return {
        "role": message["role"],
        "parts": parts or [{"type": "text", "content": message["content"]}],
    }


def _data(result):
    return json.loads(result) if result.lstrip().startswith("{") else result


def _object(result):
    data = _data(result)
    return data if isinstance(data, dict) else {"result": data}


def _flat(prefix, value):
    if not isinstance(value, dict | list):
        return {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        key: leaf for name, item in items for key, leaf in _flat(f"{prefix}.{name}", item).items()
    }
