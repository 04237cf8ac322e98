"""Spans to send: real frameworks' recordings, and scripted runs."""

import gzip
import json
from dataclasses import dataclass
from itertools import zip_longest

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from tests.outside import ROOT
from tests.scripted import ScriptedAgent
from tests.stack.parts import fetch

RECORDINGS = ROOT / "tests/data/recordings"


@dataclass
class Recording:
    # OTLP JSON, one span each, in the order in which they were exported.
    resource_spans: list

    @property
    def ids(self):
        return {
            (span["traceId"], span["spanId"])
            for resource in self.resource_spans
            for scope in resource["scopeSpans"]
            for span in scope["spans"]
        }

    @property
    def trace_id(self):
        return self.resource_spans[0]["scopeSpans"][0]["spans"][0]["traceId"]


def recorded(*, several_traces):
    """Routing and sampling go by trace, so a run of several traces is another matter to them."""
    return [
        Recording(_read(RECORDINGS / entry["file"]))
        for entry in json.loads((RECORDINGS / "INDEX.json").read_text())
        if (entry["traces"] > 1) == several_traces
    ]


def _read(path):
    with gzip.open(path) as lines:
        return [resource for line in lines for resource in json.loads(line)["resourceSpans"]]


def send_interleaved(collector, recordings):
    """As if all the agents ran at once: each request has the next span of every run."""
    for row in zip_longest(*(recording.resource_spans for recording in recordings)):
        body = json.dumps({"resourceSpans": [resource for resource in row if resource]})
        fetch(collector, "/v1/traces", body.encode())


def looping_run(rounds=6, result="no matches"):
    agent = ScriptedAgent()
    for _ in range(rounds):
        agent.tool("search", {"query": "refund policy"}, result)
    return agent.finish()


def send(service, spans):
    fetch(service, "/v1/traces", encode_spans(spans).SerializeToString(), "application/x-protobuf")


def ids_of(spans):
    return {(f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}") for span in spans}


def all_ids(recordings):
    return set().union(*(recording.ids for recording in recordings))
