"""What a run measures on, and at what size."""

import gzip
import json
import os
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

from otel_loopdetect.otlp.json_spans import records_in

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "otel-loopdetect"


@dataclass(frozen=True)
class Plan:
    folder: Path
    scale: float  # 1 is the size that the targets are stated for

    def sized(self, full, least=1):
        return max(round(full * self.scale), least)

    def rounds(self, full):
        return min(full, self.sized(3 * full, 3 if self.scale >= 0.1 else 1))

    @cached_property
    def runs(self):
        """One line of OTLP/JSON for each run; below full scale, an even sample of them."""
        lines = []
        for path in sorted((self.folder / "runs").glob("*.jsonl*")):
            with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
                lines += [line for line in file if line.strip()]
        return sample(lines, self.sized(len(lines)))


def sample(items, count):
    count = min(count, len(items))
    return [items[(2 * n + 1) * len(items) // (2 * count)] for n in range(count)]


def in_pieces(items, size):
    return list(piece_by_piece(items, size))


def piece_by_piece(items, size):
    items = iter(items)
    while piece := list(islice(items, size)):
        yield piece


def records_of(run):
    """Parsed anew each time, as a string that has been used keeps its hash and its UTF-8."""
    return list(records_in(json.loads(run)))


def tool_calls(runs):
    """The name, arguments and result of each tool call that has all three."""
    keys = ("gen_ai.tool.name", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result")
    return [
        tuple(record.attributes[key] for key in keys)
        for run in runs
        for record in records_of(run)
        if all(key in record.attributes for key in keys)
    ]
