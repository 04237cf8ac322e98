"""Put runs through the real Jaeger and Phoenix, and save them in each way that a user would.

scripts/stack install jaeger phoenix && python -m tests.readers.save_from_backends
"""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

from scripts.stacklib.install import CACHE
from scripts.stacklib.services import Stack, clean_environment
from tests.readers import writers
from tests.stack.parts import ask, eventually, fetch

SAVE_DATAFRAME = """
import sys
from phoenix.client import Client

client = Client(base_url=sys.argv[1])
for project in sys.argv[2:]:
    spans = client.spans.get_spans_dataframe(project_identifier=project, limit=1000)
    spans.to_json(f"{project}.phoenix_lines.jsonl", orient="records", lines=True)
    spans.to_json(f"{project}.phoenix_records.json", orient="records", date_format="iso")
    spans.to_json(f"{project}.phoenix_columns.json", date_unit="us")
    spans.to_json(f"{project}.phoenix_split.json", orient="split", date_unit="ns")
    spans.to_json(f"{project}.phoenix_index.json", orient="index", date_format="iso")
    spans.to_csv(f"{project}.phoenix_table.csv")
"""


def save(runs, folder):
    with tempfile.TemporaryDirectory() as scratch, Stack(Path(scratch), sys.executable) as stack:
        jaeger, phoenix = stack.jaeger(), stack.phoenix()
        stack.ready()
        files = Path(scratch, "files")
        files.mkdir()
        projects = [run.replace("/", "-") for run in runs]
        for run, project in zip(runs, projects, strict=True):
            spans = writers.sdk_spans(run)
            saved = _from_jaeger(jaeger, spans) | _from_phoenix(phoenix, spans, project)
            for name, content in saved.items():
                (files / f"{project}.{name}").write_bytes(content)
        python, url = CACHE / "phoenix/venv/bin/python", f"http://{phoenix.addresses['http']}"
        command = [python, "-W", "ignore", "-c", SAVE_DATAFRAME, url, *projects]
        subprocess.run(command, cwd=files, env=clean_environment({}), check=True)
        folder.mkdir(exist_ok=True)
        for file in files.iterdir():
            (folder / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes(), mtime=0))


def _from_jaeger(jaeger, spans):
    exporter = OTLPSpanExporter(jaeger.addresses["grpc"], insecure=True)
    for span in spans:
        exporter.export([span])
    exporter.shutdown()
    traces = dict.fromkeys(f"{span.context.trace_id:032x}" for span in spans)
    return {
        f"jaeger{version.replace('/', '_')}.json": b"".join(
            fetch(jaeger, f"/api{version}/traces/{trace}") for trace in traces
        )
        for version in ("", "/v3")
    }


def _from_phoenix(phoenix, spans, project):
    request = encode_spans(spans)
    for resource_spans in request.resource_spans:
        name = resource_spans.resource.attributes.add(key="openinference.project.name")
        name.value.string_value = project
    fetch(phoenix, "/v1/traces", request.SerializeToString(), "application/x-protobuf")
    path = f"/v1/projects/{project}/spans"
    eventually(lambda: len(ask(phoenix, path, limit=1000)["data"]) == len(spans))
    return {
        "phoenix_api.json": fetch(phoenix, path, limit=1000),
        "phoenix_otlp.json": fetch(phoenix, f"{path}/otlpv1", limit=1000),
    }


if __name__ == "__main__":
    save(writers.SAVED_RUNS, writers.SAVED)
