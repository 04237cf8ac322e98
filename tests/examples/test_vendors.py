"""The lines that docs/processor.md gives, each with the vendor's own package and exporter."""

import re

import pytest

from tests.outside import ROOT, cached

SETTINGS = {
    "phoenix": {
        "PHOENIX_COLLECTOR_ENDPOINT": "{url}",
        # Over gRPC it ignores the endpoint's port, and would send to whatever is on 4317.
        "PHOENIX_GRPC_PORT": "{port}",
        "PHOENIX_TELEMETRY_ENABLED": "false",
    },
    "logfire": {"LOGFIRE_BASE_URL": "{url}", "LOGFIRE_TOKEN": "test"},
    "traceloop": {
        "TRACELOOP_BASE_URL": "{url}",
        "TRACELOOP_API_KEY": "test",
        "TRACELOOP_TELEMETRY": "false",
    },
    "langfuse": {
        "LANGFUSE_BASE_URL": "{url}",
        "LANGFUSE_PUBLIC_KEY": "test",
        "LANGFUSE_SECRET_KEY": "test",
    },
}


def run(receiver, vendor, *arguments):
    python = cached(f"envs/{vendor}", "scripts/test-envs") / "bin" / "python"
    settings = {
        name: value.format(url=receiver.url, port=receiver.server_port)
        for name, value in SETTINGS[vendor].items()
    }
    return receiver.run(python, *arguments, **settings)


@pytest.mark.parametrize("vendor", SETTINGS)
def test_the_vendors_exporter_sends_the_finding(vendor, receiver):
    done = run(receiver, vendor, ROOT / "examples" / f"with_{vendor}.py")

    assert receiver.loops == [("repeat", "search_docs")]
    assert "invoke_agent support" in receiver.marked
    assert not re.search("^loopdetect", done.stderr, re.MULTILINE)


OBVIOUS = {
    "phoenix": (
        "from phoenix.otel import register\n"
        "register(protocol='http/protobuf').add_span_processor(ours)"
    ),
    "traceloop": "from traceloop.sdk import Traceloop; Traceloop.init(processor=ours)",
}


def program(setup):
    return (
        "import stuck_agent; from otel_loopdetect import LoopDetectProcessor\n"
        "ours = LoopDetectProcessor(on_finding=lambda finding: print('found', finding.name))\n"
        f"{setup}\nstuck_agent.run()"
    )


@pytest.mark.parametrize("vendor", OBVIOUS)
def test_the_obvious_line_still_removes_the_vendors_exporter_as_the_docs_warn(vendor, receiver):
    done = run(receiver, vendor, "-c", program(OBVIOUS[vendor]))

    assert "found search_docs" in done.stdout
    assert receiver.spans == []


def test_logfires_tail_sampling_changes_nothing(receiver):
    setup = (
        "import logfire\n"
        "keep_at_the_end = lambda info: float(info.event == 'end' and not info.span.parent)\n"
        "sampling = logfire.SamplingOptions(tail=keep_at_the_end)\n"
        "logfire.configure(sampling=sampling, additional_span_processors=[ours])"
    )

    run(receiver, "logfire", "-c", program(setup))

    assert receiver.loops == [("repeat", "search_docs")]
