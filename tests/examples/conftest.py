import gzip
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.outside import ROOT


class Receiver(ThreadingHTTPServer):
    """An OTLP/HTTP endpoint on loopback. It is also the programs' proxy, and passes nothing on."""

    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans = []
        self.calls_to_other_hosts = []
        self._home = home

    @property
    def loops(self):
        events = [
            {pair.key: pair.value.string_value for pair in event.attributes}
            for span in self.spans
            for event in span.events
            if event.name == "loopdetect.finding"
        ]
        return [
            (event["loopdetect.kind"], event["loopdetect.name"])
            for event in events
            if event["loopdetect.severity"] == "loop"
        ]

    @property
    def marked(self):
        return [
            span.name
            for span in self.spans
            if any(pair.key == "loopdetect.detected" for pair in span.attributes)
        ]

    def run(self, *command, **variables):
        """Run a program with none of the shell's settings or keys."""
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self._home),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "examples")]),
            "HTTP_PROXY": self.url,
            "HTTPS_PROXY": self.url,
            "NO_PROXY": "127.0.0.1",
        }
        done = subprocess.run(
            command,
            cwd=self._home,
            env=env | variables,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert self.calls_to_other_hosts == []
        return done


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        if self.path.endswith("/v1/traces"):
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [s for scope in resource.scope_spans for s in scope.spans]
        self._answer(200)

    def do_GET(self):
        self._answer(404)

    do_CONNECT = do_GET

    def _answer(self, status):
        if not self.path.startswith("/"):
            self.server.calls_to_other_hosts.append(self.path)
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(tmp_path):
    with Receiver(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
