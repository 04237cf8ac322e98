import os
import subprocess
import sys

import pytest

SHOP = """
import json, os
from opentelemetry import trace

tracer = trace.get_tracer("shop")

def search(query, tracer=tracer):
    with tracer.start_as_current_span("execute_tool search") as span:
        span.set_attribute("gen_ai.operation.name", "execute_tool")
        span.set_attribute("gen_ai.tool.name", "search")
        span.set_attribute("gen_ai.tool.call.arguments", json.dumps({"q": query}))
        span.set_attribute("gen_ai.tool.call.result", "No matches.")

@tracer.start_as_current_span("request")
def run(*queries):
    for query in queries or os.environ.get("QUERIES", "refunds,delivery").split(","):
        search(query)

async def run_async():
    run()

class desk:
    answer = staticmethod(run)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder, with an agent in it that is traced through the global provider."""
    (tmp_path / "shop.py").write_text(SHOP)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_pytest(project):
    """A fresh process, since the global provider can be set only once in each."""

    def run(*arguments, autoload=False, cwd=project, **variables):
        env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        if not autoload:  # The frameworks' own plugins take seconds to load.
            env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        return subprocess.run(
            [sys.executable, "-m", "pytest", "-rA", "--strict-markers", *arguments],
            cwd=cwd,
            env=env | {"COLUMNS": "200"} | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run
