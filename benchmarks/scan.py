"""`scan`, against `json.loads` on the same bytes, the semantic extra and two other detectors."""

import json
import subprocess
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure
from benchmarks.plan import CACHE, in_pieces, sample
from benchmarks.timing import cpu_seconds, interleave, microseconds, ratio, settled_heap
from otel_loopdetect import Config, scan

_PEERS = CACHE / "envs/peers/bin/python"
_MODEL = CACHE / "minilm"


def against_json(plan):
    with _files(plan.runs, 48) as files:
        steps = scan(files).steps
        seconds = interleave({"scan": _scan, "json": _parse}, files, plan.rounds(7)).values()
    detail = microseconds(*seconds, steps, "step")
    yield Figure("`scan`, against `json.loads`", ratio(*seconds), at_most=15, detail=detail)


def against_semantic(plan):
    name = "`scan` with the semantic extra, against `scan`"
    if not (_MODEL.exists() and find_spec("onnxruntime")):
        yield Figure(name, None, at_least=100, detail="needs the extra, and scripts/fetch-model")
        return
    config = Config(semantic={"enabled": True, "model_folder": str(_MODEL)})
    with _files(sample(plan.runs, plan.sized(24, 1 if plan.scale < 0.1 else 8)), 8) as files:
        steps = scan(files).steps
        _load_model(config)
        sides = {"semantic": lambda file: cpu_seconds(scan, file, config), "scan": _scan}
        seconds = interleave(sides, files, plan.sized(3)).values()
    yield Figure(name, ratio(*seconds), at_least=100, detail=microseconds(*seconds, steps, "step"))


def beside_peers(plan):
    for peer in ("evalcraft", "agent-loop-detector"):
        name = f"{peer}, against `json.loads`"
        if not _PEERS.exists():
            yield Figure(name, None, detail="needs scripts/package-envs")
            continue
        with _files(plan.runs, 48) as files, _peer(peer) as ask:
            steps = scan(files).steps
            seconds = interleave({"peer": ask, "json": _parse}, files, plan.rounds(3)).values()
        detail = microseconds(*seconds, steps, "step")
        yield Figure(name, ratio(*seconds), detail=detail)


def _load_model(config):
    from otel_loopdetect.semantic.encoder import load_encoder

    load_encoder(config.semantic.model_folder)


def _scan(file):
    return cpu_seconds(scan, file)


def _parse(file):
    """Only the parsing: `scan` pays for reading the file too."""
    lines = file.read_bytes().splitlines()

    def parse():
        for line in lines:
            json.loads(line)

    # So short that one interruption would show.
    return median(cpu_seconds(parse) for _ in range(3))


@contextmanager
def _files(runs, runs_in_each):
    with TemporaryDirectory() as folder:
        files = []
        for number, piece in enumerate(in_pieces(runs, runs_in_each)):
            files.append(Path(folder, f"{number}.jsonl"))
            files[-1].write_bytes(b"".join(run.rstrip() + b"\n" for run in piece))
        with settled_heap():
            yield files


@contextmanager
def _peer(name):
    command = [_PEERS, "-I", Path(__file__).with_name("peers.py"), name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # An empty environment holds no key for a hosted service.
    with subprocess.Popen(command, env={}, **pipes) as process:

        def ask(file):
            print(file, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield ask
