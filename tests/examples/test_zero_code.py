import sys
from pathlib import Path

from tests.outside import ROOT

AGENT = ROOT / "examples" / "stuck_agent.py"
AGENT_SPANS = 9
# The development environment's other instrumentors, which take seconds to import.
OTHERS = "langchain,openai_agents"


def instrument(receiver, *arguments, **variables):
    return receiver.run(
        Path(sys.executable).with_name("opentelemetry-instrument"),
        sys.executable,
        *arguments,
        OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url,
        OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
        **{"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": OTHERS} | variables,
    )


def test_installing_the_package_is_enough(receiver):
    done = instrument(receiver, AGENT)

    assert receiver.loops == [("repeat", "search_docs")]
    assert "invoke_agent support" in receiver.marked
    assert done.stderr == ""


def test_it_can_be_turned_off(receiver):
    instrument(receiver, AGENT, OTEL_PYTHON_DISABLED_INSTRUMENTATIONS=f"loopdetect,{OTHERS}")

    assert (len(receiver.spans), receiver.marked) == (AGENT_SPANS, [])


def test_a_bad_setting_is_logged_and_the_application_runs_on(receiver):
    done = instrument(receiver, AGENT, OTEL_LOOPDETECT_PRESET="strickt")

    assert (len(receiver.spans), receiver.loops) == (AGENT_SPANS, [("repeat", "search_docs")])
    [line] = done.stderr.splitlines()
    assert "strickt" in line


def test_a_processor_added_in_code_takes_over(receiver):
    program = (
        "import stuck_agent; from opentelemetry import trace\n"
        "from otel_loopdetect import Config, LoopDetectProcessor\n"
        "config = Config(repeat={'threshold': 7})\n"
        "ours = LoopDetectProcessor(config, lambda finding: print(finding.severity))\n"
        "trace.get_tracer_provider().add_span_processor(ours)\n"
        "stuck_agent.run()"
    )

    done = instrument(receiver, "-c", program)

    assert receiver.loops == [("repeat", "search_docs")]
    assert receiver.marked == ["execute_tool search_docs"] * 2 + ["invoke_agent support"]
    assert done.stdout.split().count("loop") == 1


def test_without_an_sdk_provider_it_says_so(receiver):
    done = instrument(receiver, AGENT, OTEL_PYTHON_CONFIGURATOR="none")

    assert "loopdetect is off: no SDK tracer provider" in done.stderr
