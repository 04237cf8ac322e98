"""Runs in the peers' own environment: given a file's name, prints the CPU seconds it took.

Neither package reads OTLP, so the time includes the least code that hands it a run.
"""

import json
import sys
import time


def steps_in(line):
    spans = [
        span
        for resource in json.loads(line)["resourceSpans"]
        for scope in resource["scopeSpans"]
        for span in scope["spans"]
    ]
    for span in sorted(spans, key=lambda span: int(span["startTimeUnixNano"])):
        yield {each["key"]: each["value"].get("stringValue") for each in span.get("attributes", ())}


def evalcraft():
    from evalcraft.core.models import Cassette, Span, SpanKind
    from evalcraft.eval.loops import detect_loops

    def check(steps):
        spans = []
        for step in steps:
            if name := step.get("gen_ai.tool.name"):
                arguments = _arguments(step.get("gen_ai.tool.call.arguments"))
                spans.append(Span("", SpanKind.TOOL_CALL, tool_name=name, tool_args=arguments))
            elif output := step.get("gen_ai.output.messages"):
                parts = [part for message in json.loads(output) for part in message["parts"]]
                text = " ".join(part["content"] for part in parts if part["type"] == "text")
                spans.append(Span("", SpanKind.LLM_RESPONSE, output=text))
        detect_loops(Cassette(spans=spans))

    return check


def _arguments(text):
    try:
        return json.loads(text)
    except (TypeError, ValueError):
        return {"input": text}


def agent_loop_detector():
    from agent_loop_detector import LoopDetector

    def check(steps):
        detector = LoopDetector()
        for step in steps:
            if result := step.get("gen_ai.tool.call.result"):
                detector.check(result)

    return check


def main():
    check = {"evalcraft": evalcraft, "agent-loop-detector": agent_loop_detector}[sys.argv[1]]()
    for name in sys.stdin:
        start = time.process_time()
        with open(name.rstrip("\n"), "rb") as file:
            for line in file:
                check(steps_in(line))
        print(time.process_time() - start, flush=True)


if __name__ == "__main__":
    main()
