"""Read spans from saved trace files."""

import gzip
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from os import PathLike
from pathlib import Path

import orjson

from otel_loopdetect.core.errors import InputError
from otel_loopdetect.core.span import SpanRecord
from otel_loopdetect.otlp.json_spans import records_in


def read_spans(
    paths: Iterable[str | PathLike[str]],
    *,
    on_problem: Callable[[str], None],
    on_progress: Callable[[int, int | None], None] | None = None,
) -> Iterator[SpanRecord]:
    for path in map(Path, paths):
        files = sorted(path.rglob("*.json*")) if path.is_dir() else [path]
        for file in files:
            try:
                data = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
                if data.startswith(b"\x1f\x8b"):
                    data = gzip.decompress(data)
                try:
                    documents = [orjson.loads(data)]
                except ValueError:
                    documents = [json.loads(line) for line in data.splitlines() if line.strip()]
            except (OSError, ValueError) as error:
                raise InputError(f"{file}: {error}") from None
            for document in documents:
                for request in document if isinstance(document, list) else [document]:
                    yield from records_in(request, on_problem)
