"""The sidecar's baseline, a process that serves OTLP/HTTP and OTLP/gRPC on loopback.

proxy.py HTTP_PORT GRPC_PORT URL   parses each request, reads four attributes and forwards it
proxy.py HTTP_PORT GRPC_PORT       is a backend that accepts everything and keeps nothing
"""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import aiohttp
import grpc
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
LARGEST = 32 << 20
OPTIONS = [("grpc.max_receive_message_length", LARGEST), ("grpc.enable_http_proxy", 0)]
PROTOBUF = {"Content-Type": "application/x-protobuf"}
_KEYS = {
    "gen_ai.operation.name",
    "gen_ai.tool.name",
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.call.result",
}


def read(body):
    request = ExportTraceServiceRequest.FromString(body)
    for resource in request.resource_spans:
        for scope in resource.scope_spans:
            for span in scope.spans:
                _ = [each.value.string_value for each in span.attributes if each.key in _KEYS]
    return request.SerializeToString()


def serve_grpc(port, url):
    if url:
        channel = grpc.insecure_channel(urlsplit(url).netloc, OPTIONS)
        forward = channel.unary_unary(f"/{SERVICE}/Export")

    def export(body, _context):
        return forward(read(body), timeout=60) if url else b""

    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    handlers = [grpc.method_handlers_generic_handler(SERVICE, methods)]
    server = grpc.server(ThreadPoolExecutor(4), handlers, options=OPTIONS)
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    return server


async def serve_http(port, url):
    async def export(request):
        body, answer = await request.read(), b""
        if url:
            async with session.post(url + request.path, data=read(body), headers=PROTOBUF) as reply:
                reply.raise_for_status()
                answer = await reply.read()
        return web.Response(body=answer, headers=PROTOBUF)

    application = web.Application(client_max_size=LARGEST)
    application.router.add_post("/v1/traces", export)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    async with aiohttp.ClientSession() as session:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        # Ends when the benchmark does, however that ends.
        await asyncio.to_thread(sys.stdin.read)


def main(http_port, grpc_port, url=""):
    server = serve_grpc(int(grpc_port), url)
    asyncio.run(serve_http(int(http_port), url))
    server.stop(None)


if __name__ == "__main__":
    main(*sys.argv[1:])
