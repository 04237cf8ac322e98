import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest


class _Accept(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def environment():
    """A snippet's exporter sends to a receiver of ours, never to its default address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Accept) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        yield {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUTF8": "1",
            "PYTHONUNBUFFERED": "1",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.server_port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "2",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HUB_OFFLINE": "1",
        }
        receiver.shutdown()


@pytest.fixture(scope="session")
def demo_trace(tmp_path_factory, environment):
    path = tmp_path_factory.mktemp("demo") / "demo.jsonl"
    command = ["loopdetect", "demo", "--output", path]
    subprocess.run(command, env=environment, check=True, capture_output=True, timeout=120)
    return path


@pytest.fixture
def run(tmp_path, demo_trace, environment):
    """Runs a command in `tmp_path`, where the reader has saved the demo's trace."""
    shutil.copy(demo_trace, tmp_path)

    def run(*command):
        return subprocess.run(
            command,
            cwd=tmp_path,
            env=environment | {"HOME": str(tmp_path)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )

    return run
