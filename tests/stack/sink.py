"""An OTLP/gRPC backend that keeps what it is sent, for tests that account for every span."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


class Sink(trace_service_pb2_grpc.TraceServiceServicer):
    """Like most backends, it refuses a request of more than 4 MiB."""

    def __enter__(self):
        self._spans = {}
        self._server = grpc.server(ThreadPoolExecutor(2), options=[("grpc.so_reuseport", 0)])
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self.url = f"grpc://{self.address}"
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()

    def Export(self, request, context):
        for resource in request.resource_spans:
            for scope in resource.scope_spans:
                for span in scope.spans:
                    self._spans[span.trace_id.hex(), span.span_id.hex()] = span
        return trace_service_pb2.ExportTraceServiceResponse()

    @property
    def spans(self):
        """By trace id and span id."""
        return self._spans.copy()

    @property
    def findings(self):
        return {
            (*ids, values["loopdetect.kind"], values["loopdetect.severity"])
            for ids, span in self.spans.items()
            for event in span.events
            if event.name == "loopdetect.finding"
            for values in [{pair.key: pair.value.string_value for pair in event.attributes}]
        }
