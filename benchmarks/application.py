"""An application's tracing: the SDK, a batch processor and OTLP encoding, with no network."""

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import SpanKind, Status, StatusCode, set_span_in_context

from otel_loopdetect import LoopDetectProcessor


class Application:
    """`on_request` is given each encoded batch."""

    def __init__(self, *, detect, on_request=len):
        self.findings = 0
        self._exporter = _Encoder(on_request)
        # The default of 128 attributes would cut a long flattened history short.
        limits = SpanLimits(max_span_attributes=10_000)
        self._provider = TracerProvider(span_limits=limits, shutdown_on_exit=False)
        self._provider.add_span_processor(
            BatchSpanProcessor(self._exporter, max_queue_size=1_000_000)
        )
        if detect:
            self._provider.add_span_processor(LoopDetectProcessor(on_finding=self._count))
        self.tracer = self._provider.get_tracer("benchmark")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._provider.shutdown()

    @property
    def exported(self):
        return self._exporter.spans

    def flush(self):
        self._provider.force_flush()

    def _count(self, _finding):
        self.findings += 1


class _Encoder(SpanExporter):
    def __init__(self, on_request):
        self.spans = 0
        self._on_request = on_request

    def export(self, spans):
        self._on_request(encode_spans(spans).SerializeToString())
        self.spans += len(spans)
        return SpanExportResult.SUCCESS


def as_tree(records):
    """Each root with its children, and theirs, in the order that they started."""
    children = {record.span_id: [] for record in records}
    roots = []
    for record in sorted(records, key=lambda record: record.start_ns):
        children.get(record.parent_id, roots).append((record, children[record.span_id]))
    return roots


def emit_tree(tracer, tree, context=None):
    for record, children in tree:
        span = tracer.start_span(
            record.name, context, attributes=record.attributes, start_time=record.start_ns
        )
        if children:
            emit_tree(tracer, children, set_span_in_context(span))
        if record.failed:
            span.set_status(Status(StatusCode.ERROR, record.status_message))
        span.end(record.end_ns)


def emit_web_requests(tracer, count):
    """Traffic with no agent in it: a server span with three queries, for each request."""
    for number in range(count):
        request = {
            "http.request.method": "GET",
            "http.route": "/orders/{id}",
            "http.response.status_code": 200,
            "url.path": f"/orders/{number}",
            "url.scheme": "https",
            "server.address": "shop.example",
            "server.port": 443,
            "user_agent.original": "curl/8.5.0",
        }
        with tracer.start_as_current_span("GET /orders/{id}", None, SpanKind.SERVER, request):
            for table in ("orders", "items", "customers"):
                query = {
                    "db.system.name": "postgresql",
                    "db.collection.name": table,
                    "db.query.text": f"SELECT * FROM {table} WHERE order_id = $1",
                }
                with tracer.start_as_current_span("SELECT", None, SpanKind.CLIENT, query):
                    pass


class Emitter:
    """Plays the trees of a shape through an SDK that exports nothing, and so holds nothing."""

    def __init__(self, *, detect):
        provider = TracerProvider(shutdown_on_exit=False)
        if detect:
            provider.add_span_processor(LoopDetectProcessor())
        self._tracer = provider.get_tracer("benchmark")
        self._trace_id = self._context = None

    def emit(self, trees):
        for root, children in trees:
            if root.trace_id != self._trace_id:  # The last trace's root is abandoned.
                span = self._tracer.start_span(root.name, start_time=root.start_ns)
                self._trace_id, self._context = root.trace_id, set_span_in_context(span)
            emit_tree(self._tracer, children, self._context)
