"""The real command in a process of its own, and a backend for it, both on loopback."""

import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from gzip import decompress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from prometheus_client.parser import text_string_to_metric_families

PROTOBUF, JSON = "application/x-protobuf", "application/json"
SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
ANY_PORTS = ("--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0")
NO_LIMITS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Sidecar:
    def __init__(self, folder, *flags, env=None, program=("-m", "otel_loopdetect"), stdout=None):
        folder.mkdir(exist_ok=True)
        self._out, self._err = folder / "out", folder / "err"
        clean = {k: v for k, v in os.environ.items() if "LOOPDETECT_" not in k}
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, *program, "serve", *ANY_PORTS, *map(str, flags)],
                stdout=stdout or out,
                stderr=err,
                env=clean | (env or {}),
            )
        eventually(lambda: "\n" in self.stderr or self.process.poll() is not None)
        assert '"listening"' in self.stderr, self.stderr
        [listening] = self.logged("listening")
        self.grpc, self.http = listening["grpc"], listening["http"]
        self.tls = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def logged(self, event):
        lines = map(json.loads, self.stderr.split("\n")[:-1])
        return [line for line in lines if line["event"] == event]

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def connect(self):
        host, port = self.http.split(":")
        return socket.create_connection((host, int(port)), timeout=30)

    def request(self, method, path, body=None, headers=()):
        if self.tls:
            connection = http.client.HTTPSConnection(self.http, timeout=30, context=self.tls)
        else:
            connection = http.client.HTTPConnection(self.http, timeout=30)
        try:
            connection.request(method, path, body, dict(headers))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()

    def post(self, body, content_type=PROTOBUF, signal="traces", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.request("POST", f"/v1/{signal}", body, {"content-type": content_type} | headers)

    def call(self, body, signal="traces", **options):
        """The response's bytes, or the error."""
        with grpc.insecure_channel(self.grpc, NO_LIMITS) as channel:
            try:
                export = channel.unary_unary(f"/{SERVICES[signal]}/Export")
                return export(body, **{"timeout": 30} | options)
            except grpc.RpcError as error:
                return error

    def metric(self, name, **labels):
        page = self.request("GET", "/metrics").body.decode()
        values = [
            sample.value
            for family in text_string_to_metric_families(page)
            for sample in family.samples
            if sample.name == f"loopdetect_{name}" and labels.items() <= sample.labels.items()
        ]
        assert values, f"no metric {name}"
        return sum(values)


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes


class Backend:
    """Takes OTLP over HTTP and gRPC. A test may hold its answers back, or script them."""

    def __init__(self, certificate=None, clients_of=None):
        self.gate = threading.Event()
        self.reset()
        self._certificate, self._clients_of = certificate, clients_of
        self.ports = {"http": 0, "grpc": 0}
        self.start()

    def reset(self):
        self.received = []
        self.gate.set()
        self.http_answer = lambda body: (200, {"Content-Type": PROTOBUF}, b"")
        self.grpc_answer = lambda body, context: b""

    def url(self, transport):
        return f"{transport}{'s' if self._certificate else ''}://127.0.0.1:{self.ports[transport]}"

    @property
    def bodies(self):
        return [request.body for request in self.received]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._http = _HttpServer(("127.0.0.1", self.ports["http"]), _HttpHandler)
        self._http.backend, self._http.connections = self, []
        handlers = [self._grpc_handler(service) for service in SERVICES.values()]
        self._grpc = grpc.server(ThreadPoolExecutor(32), handlers, options=NO_LIMITS)
        address = f"127.0.0.1:{self.ports['grpc']}"
        if self._certificate is None:
            port = self._grpc.add_insecure_port(address)
        else:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._certificate.configure_cert(context)
            self._clients_of.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
            self._http.socket = context.wrap_socket(self._http.socket, server_side=True)
            pair = self._certificate.private_key_pem, self._certificate.cert_chain_pems[0]
            credentials = grpc.ssl_server_credentials(
                [tuple(pem.bytes() for pem in pair)], self._clients_of.cert_pem.bytes(), True
            )
            port = self._grpc.add_secure_port(address, credentials)
        self.ports = {"http": self._http.server_port, "grpc": port}
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.gate.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in self._http.connections:
            if connection.fileno() >= 0:
                connection.shutdown(socket.SHUT_RDWR)
        self._grpc.stop(0).wait()

    def _grpc_handler(self, service):
        def export(body, context):
            self.received.append(Received(service, dict(context.invocation_metadata()), body))
            self.gate.wait(30)
            return self.grpc_answer(body, context)

        method = grpc.unary_unary_rpc_method_handler(export)
        return grpc.method_handlers_generic_handler(service, {"Export": method})


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """The sidecar hangs up on us in several tests."""


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections.append(self.connection)

    def do_POST(self):
        backend = self.server.backend
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = decompress(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        backend.received.append(Received(self.path, headers, body))
        backend.gate.wait(30)
        status, headers, answer = backend.http_answer(body)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(answer)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass
