"""A pytest plugin for SDKs that are older than the OTLP file exporter.

The readers' tests write their input with that exporter, so this gives them one.
"""

import base64
import json
import sys
from types import SimpleNamespace

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans


class FileSpanExporter:
    def __init__(self, stream):
        self._stream = stream

    def export(self, spans):
        request = MessageToDict(encode_spans(spans), use_integers_for_enums=True)
        request = json.loads(json.dumps(request), object_hook=_with_hex_ids)
        self._stream.write(json.dumps(request, separators=(",", ":")) + "\n")


def _with_hex_ids(fields):
    ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
    return fields | {key: base64.b64decode(fields[key]).hex() for key in ids}


sys.modules["opentelemetry.exporter.otlp.json.file.trace_exporter"] = SimpleNamespace(
    FileSpanExporter=FileSpanExporter
)
