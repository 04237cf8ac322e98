"""A hand-written agent that traces itself with the OpenTelemetry API and knows nothing else.

Its scripted model asks for the same search eight times. plain_sdk.py and the with_*.py examples
run it; so does `opentelemetry-instrument python examples/stuck_agent.py`.
"""

import json

from opentelemetry import trace

tracer = trace.get_tracer("stuck_agent")


def scripted_model():
    for _ in range(8):
        yield "search_docs", {"query": "refund policy"}


def search_docs(query):
    return f"No documents match {query!r}."


def run():
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}
    with tracer.start_as_current_span("invoke_agent support", attributes=agent):
        for tool, arguments in scripted_model():
            with tracer.start_as_current_span(f"execute_tool {tool}") as span:
                span.set_attribute("gen_ai.operation.name", "execute_tool")
                span.set_attribute("gen_ai.tool.name", tool)
                span.set_attribute("gen_ai.tool.call.arguments", json.dumps(arguments))
                span.set_attribute("gen_ai.tool.call.result", search_docs(**arguments))


if __name__ == "__main__":
    run()
