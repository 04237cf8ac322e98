import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import (
    ConcurrentMultiSpanProcessor,
    SynchronousMultiSpanProcessor,
    TracerProvider,
)
from opentelemetry.trace import ProxyTracer

from otel_loopdetect import LoopDetectProcessor
from otel_loopdetect.testing import capture_spans
from tests.scripted import ScriptedAgent

PLUGIN = ("-p", "otel_loopdetect.testing.plugin")
IMPORTS = """
import pytest, shop, unittest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter = InMemorySpanExporter()

def set_up_tracing():
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    assert trace.get_tracer_provider() is provider
"""


def outcomes(done):
    found = re.findall(r"^(PASSED|FAILED|ERROR) \S+::(\w+)", done.stdout, re.MULTILINE)
    return {name: outcome for outcome, name in found}


@pytest.mark.parametrize(
    ("on_import", "in_test", "later"),
    [("set_up_tracing()", "", ""), ("", "set_up_tracing()", ""), ("", "", "set_up_tracing()")],
    ids=["before the test", "in the test", "in a later test"],
)
def test_the_fixture_captures_whenever_the_provider_is_set(
    project, run_pytest, on_import, in_test, later
):
    (project / "test_shop.py").write_text(f"""{IMPORTS}
{on_import}

def test_first(agent_spans):
    {in_test}
    shop.run("a")
    assert [span.name for span in agent_spans] == ["execute_tool search", "request"]
    assert agent_spans[0].instrumentation_scope.name == "shop"
    assert agent_spans[0].parent.span_id == agent_spans[1].context.span_id

def test_second(agent_spans):
    shop.run("a", "b")
    assert len(agent_spans) == 3

def test_the_applications_own_tracing_is_as_it_was():
    assert shop.tracer.start_span("idle").is_recording() is {not later}
    {later}
    shop.run("a")
    assert len(exporter.get_finished_spans()) == {2 if later else 7}
""")

    done = run_pytest(*PLUGIN)

    assert list(outcomes(done).values()) == ["PASSED"] * 3, done.stdout


def test_the_marker(project, run_pytest):
    (project / "test_shop.py").write_text(f"""{IMPORTS}
pytestmark = pytest.mark.no_loops

@pytest.fixture
def answer():
    shop.run("a", "a", "a")

def test_healthy():
    shop.run("a", "a", "b")

def test_looping():
    shop.run("refunds", "refunds", "refunds")

def test_looping_in_a_fixture(answer):
    pass

@pytest.mark.no_loops(max_tool_repeats=3)
def test_allowed(answer, agent_spans):
    shop.run("b")
    assert len(agent_spans) == 2

def test_no_agent():
    pass

def test_own_failure():
    raise KeyError("its own")

def test_skipping():
    pytest.skip("not today")

@pytest.mark.no_loops(max_repeats=3)
def test_misspelt():
    shop.run()

class TestOldStyle(unittest.TestCase):
    def test_unittest(self):
        shop.run("a", "a", "a")

    def test_unittest_skipping(self):
        self.skipTest("not today")
""")

    done = run_pytest(*PLUGIN)

    assert outcomes(done) == {
        "test_healthy": "PASSED",
        "test_allowed": "PASSED",
        "test_looping": "FAILED",
        "test_looping_in_a_fixture": "FAILED",
        "test_no_agent": "FAILED",
        "test_own_failure": "FAILED",
        "test_misspelt": "FAILED",
        "test_unittest": "FAILED",
    }, done.stdout
    assert "2 skipped" in done.stdout
    assert 'step 3: search({"q":"refunds"}) -> No matches.' in done.stdout
    assert "test_no_agent - Failed: There are no spans" in done.stdout
    assert "test_own_failure - KeyError: 'its own'" in done.stdout
    assert "@pytest.mark.no_loops: assert_no_loops() got an unexpected keyword" in done.stdout


def test_the_marker_on_a_real_framework_with_no_provider(project, run_pytest):
    pytest.importorskip("pydantic_ai")
    (project / "test_shop.py").write_text("""
import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

Agent.instrument_all()
pytestmark = pytest.mark.no_loops

def search(query: str) -> str:
    return "No matches."

def ask(*queries):
    parts = iter([*(ToolCallPart("search", {"query": q}) for q in queries), TextPart("Sorry.")])
    model = FunctionModel(lambda messages, info: ModelResponse(parts=[next(parts)]))
    Agent(model, tools=[search]).run_sync("Can I have a refund?")

def test_healthy():
    for _ in range(3):
        ask("refunds", "returns")

def test_looping():
    ask("refunds", "refunds", "refunds")
""")

    done = run_pytest(*PLUGIN)

    assert outcomes(done) == {"test_healthy": "PASSED", "test_looping": "FAILED"}, done.stdout
    assert "search was called 3 times" in done.stdout


def test_the_plugin_is_installed_and_can_be_switched_off(project, run_pytest, pytestconfig):
    assert pytestconfig.pluginmanager.get_plugin("loopdetect").__name__ == PLUGIN[1]
    (project / "test_shop.py").write_text("def test_it(agent_spans): pass")

    done = run_pytest("-p", "no:loopdetect", autoload=True)

    assert "fixture 'agent_spans' not found" in done.stdout


def test_the_plugin_imports_nothing_that_pytest_has_not():
    script = (
        f"import sys, pytest; before = set(sys.modules); import {PLUGIN[1]}; "
        "print(*sorted(set(sys.modules) - before))"
    )

    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert loaded == ["otel_loopdetect", "otel_loopdetect.testing", PLUGIN[1]]


@pytest.mark.parametrize("fan_out", [SynchronousMultiSpanProcessor, ConcurrentMultiSpanProcessor])
def test_a_private_provider_on_another_thread_is_captured_once(fan_out):
    provider = TracerProvider(active_span_processor=fan_out(), shutdown_on_exit=False)
    provider.add_span_processor(SynchronousMultiSpanProcessor())
    agent = ScriptedAgent(LoopDetectProcessor(), provider=provider)

    with capture_spans() as spans, ThreadPoolExecutor() as pool:
        pool.submit(agent.tool, "search", {}, "no matches").result()
    agent.finish()

    assert [span.name for span in spans] == ["chat", "execute_tool search"]
    assert len(agent.spans) == 3


def test_overlapping_captures_leave_the_sdk_as_it_was(agent):
    def patched():
        return SynchronousMultiSpanProcessor.on_end, vars(ProxyTracer)["_tracer"]

    before = patched()
    first, second = capture_spans(), capture_spans()

    early = first.__enter__()
    agent.span("one", {})
    late = second.__enter__()
    first.__exit__(None, None, None)
    agent.span("two", {})
    second.__exit__(KeyError, KeyError(), None)

    assert [[span.name for span in spans] for spans in (early, late)] == [["one"], ["two"]]
    assert patched() == before
