"""Runs and views of spans that the processor's tests share."""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

REPEATS = 10
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}


def tool_call(arguments='{"q": "refund policy"}', result="no matches", name="search"):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": result,
    }


def traced(*processors, exporter_first=False, **options):
    """A tracer, and the exporter that gets its spans."""
    provider = TracerProvider(shutdown_on_exit=False, **options)
    exporter = InMemorySpanExporter()
    chain = [*processors]
    chain.insert(0 if exporter_first else len(chain), SimpleSpanProcessor(exporter))
    for processor in chain:
        provider.add_span_processor(processor)
    return provider.get_tracer("test"), exporter


def repeat_call(tracer, attributes=None, times=REPEATS):
    for _ in range(times):
        tracer.start_span("execute_tool", attributes=attributes or tool_call()).end()


def run_loop(tracer, attributes=None, times=REPEATS):
    with tracer.start_as_current_span("request"):
        repeat_call(tracer, attributes, times)


def marks(span):
    return {key: value for key, value in span.attributes.items() if key.startswith("loopdetect.")}


def finding_events(spans):
    return [event for span in spans for event in span.events if event.name == "loopdetect.finding"]


def loop_events(spans):
    return [e for e in finding_events(spans) if e.attributes["loopdetect.severity"] == "loop"]


def loops(findings):
    return [finding for finding in findings if finding.severity == "loop"]
