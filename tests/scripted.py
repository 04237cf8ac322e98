"""An agent whose run is written out step by step, traced by the real SDK on a fake clock."""

import json
import uuid
from contextlib import contextmanager

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Status, StatusCode, set_span_in_context

SECOND = 10**9


class ScriptedAgent:
    """Emits GenAI-convention spans under one root, which stays open until `finish`."""

    def __init__(self, *processors, provider=None):
        self.provider = provider or TracerProvider(shutdown_on_exit=False)
        self.exporter = InMemorySpanExporter()
        for processor in (*processors, SimpleSpanProcessor(self.exporter)):
            self.provider.add_span_processor(processor)
        self.tracer = self.provider.get_tracer("scripted")
        self.now = 1_800_000_000 * SECOND
        self._open = [self.tracer.start_span("request", start_time=self.now)]
        self._inbox = []

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def finish(self):
        self._open.pop().end(self.wait(0.01))
        return self.spans

    def wait(self, seconds):
        self.now += int(seconds * SECOND)
        return self.now

    def hear(self, text):
        """The next model call opens with this user message."""
        self._inbox.append({"role": "user", "parts": [{"type": "text", "content": text}]})

    def say(self, text, *, agent=None):
        self._model([{"type": "text", "content": text}], agent)

    def tool(self, name, args=None, result=None, *, agent=None, **details):
        """One model turn that asks for one call, and the call."""
        self.batch([(name, args, result)], agent=agent, **details)

    def batch(self, calls, *, agent=None, error=None, takes=0.05, attributes=None, asks=()):
        """One model turn that asks for several calls, run one after another. `asks` never end."""
        ids = [f"call_{uuid.uuid4().hex}" for _ in calls]
        parts = [
            {"type": "tool_call", "id": id_, "name": name, "arguments": args}
            for id_, (name, args, _) in zip(ids, calls, strict=True)
        ]
        parts += [{"type": "tool_call", "name": name, "arguments": args} for name, args in asks]
        self._model(parts, agent)
        for id_, (name, args, result) in zip(ids, calls, strict=True):
            content = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.agent.name": agent,
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.id": id_,
                "gen_ai.tool.call.arguments": _text(args),
                "gen_ai.tool.call.result": _text(result),
            }
            self.span(f"execute_tool {name}", content | (attributes or {}), takes, error)

    def delegate(self, name, request=None):
        """Steps inside the block belong to a sub-agent."""
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        if request is not None:
            message = {"role": "user", "parts": [{"type": "text", "content": request}]}
            attributes["gen_ai.input.messages"] = json.dumps([message])
        return self.inside(f"invoke_agent {name}", attributes)

    @contextmanager
    def inside(self, name, attributes):
        span = self._start(name, attributes)
        self._open.append(span)
        yield span
        self._open.pop().end(self.wait(0.01))

    def span(self, name, attributes, takes=0.05, error=None):
        span = self._start(name, attributes)
        if error is not None:
            span.set_status(Status(StatusCode.ERROR, error))
        span.end(self.wait(takes))

    def _start(self, name, attributes):
        return self.tracer.start_span(
            name,
            context=set_span_in_context(self._open[-1]),
            attributes={key: value for key, value in attributes.items() if value is not None},
            start_time=self.wait(0.01),
        )

    def _model(self, parts, agent):
        inbox, self._inbox = self._inbox, []
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.agent.name": agent,
            "gen_ai.input.messages": json.dumps(inbox) if inbox else None,
            "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": parts}]),
            "gen_ai.usage.input_tokens": 90,
            "gen_ai.usage.output_tokens": 10,
        }
        self.span("chat", attributes, takes=1)


def _text(value):
    return value if value is None or isinstance(value, str) else json.dumps(value)
