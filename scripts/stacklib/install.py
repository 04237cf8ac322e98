"""Builds each outside program, at a pinned version, into its own folder of the cache."""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
PINS = HERE / "pins"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "otel-loopdetect/stack"
# Written last, so that an interrupted build is never taken for a finished one.
STAMP = "installed"

BUILDER = "go.opentelemetry.io/collector/cmd/builder@v0.164.0"
# Jaeger v2 is this command of the v1 module: v1.75.0 holds v2.12.0.
JAEGER, JAEGER_VERSION = "github.com/jaegertracing/jaeger/cmd/jaeger", "v1.75.0"

GO_FLAGS = ("-trimpath", "-buildvcs=false", "-ldflags=-s -w")
# Compiles much faster. Never for code on the Collector's data path: benchmarks time that.
UNOPTIMISED = "-N -l -dwarf=false"

# By the command that a part is built with.
NEEDS = {
    "go": "Go 1.26 or later (https://go.dev/dl/)",
    "uv": "uv (pip install uv)",
    "npm": "Node.js 20 or later, with npm (https://nodejs.org/)",
    "sh": "prometheus and promtool on PATH (https://prometheus.io/download/), or apt-get",
}


class StackError(Exception):
    """A failure whose message is all that the user needs."""


@dataclass(frozen=True)
class Part:
    """Commands to run in an empty folder, after copying `pins` into it."""

    commands: tuple[tuple[str, ...], ...]
    pins: tuple[str, ...] = ()

    def recipe(self) -> str:
        pinned = [(PINS / name).read_text() for name in self.pins]
        return hashlib.sha256(repr((self.commands, pinned)).encode()).hexdigest()


def _python_environment(pins: str) -> Part:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    create = ("uv", "venv", "--no-project", "--python", python, "venv")
    return Part((create, ("uv", "pip", "install", "--python", "venv", "-r", pins)), (pins,))


PARTS = {
    "collector": Part(
        (
            ("go", "run", BUILDER, "--config=collector-builder.yaml", "--skip-compilation"),
            (
                *("go", "build", "-C", "source", *GO_FLAGS),
                "-gcflags=all=-dwarf=false",
                f"-gcflags=k8s.io/...={UNOPTIMISED}",
                f"-gcflags=github.com/aws/...={UNOPTIMISED}",
                "-o=../otelcol",
            ),
        ),
        ("collector-builder.yaml",),
    ),
    "jaeger": Part(
        (
            ("go", "mod", "init", "jaeger-build"),
            ("go", "get", "-tool", f"{JAEGER}@{JAEGER_VERSION}"),
            ("go", "build", *GO_FLAGS, f"-gcflags=all={UNOPTIMISED}", "-o=jaeger", JAEGER),
        )
    ),
    "phoenix": _python_environment("phoenix.txt"),
    "schemas": _python_environment("schemas.txt"),
    "node": Part(
        (("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"),),
        ("package.json", "package-lock.json"),
    ),
    "prometheus": Part((("sh", "prometheus.sh"),), ("prometheus.sh",)),
}


def install(names: Iterable[str], say: Callable[[str], None]) -> None:
    stale = [name for name in dict.fromkeys(names) if not _is_current(name)]
    _require_tools(stale)
    if stale:
        say(f"Building {', '.join(stale)} in {CACHE}. A first Go build takes several minutes.")
    # Side by side, so that one part downloads while another compiles.
    with ThreadPoolExecutor(len(PARTS)) as pool:
        builds = [pool.submit(_build, name, say) for name in stale]
    if failures := [str(error) for build in builds if (error := build.exception())]:
        raise StackError("\n\n".join(failures))


def _is_current(name: str) -> bool:
    stamp = CACHE / name / STAMP
    return stamp.exists() and stamp.read_text() == PARTS[name].recipe()


def _search_path() -> str:
    return os.pathsep.join([str(ROOT / ".venv/bin"), os.environ.get("PATH", os.defpath)])


def _require_tools(names: Iterable[str]) -> None:
    missing = [
        f"  {name} needs {NEEDS[tool]}"
        for name in names
        if not shutil.which(tool := PARTS[name].commands[0][0], path=_search_path())
    ]
    if missing:
        raise StackError("\n".join(["Nothing was built, as a tool is not on PATH:", *missing]))


def _build(name: str, say: Callable[[str], None]) -> None:
    part, folder, started = PARTS[name], CACHE / name, time.monotonic()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for pin in part.pins:
        shutil.copy(PINS / pin, folder)
    environment = os.environ | {"PATH": _search_path(), "CGO_ENABLED": "0", "GOWORK": "off"}
    log = folder / "build.log"
    with log.open("w") as output:
        for command in part.commands:
            ran = subprocess.run(command, cwd=folder, env=environment, stdout=output, stderr=output)
            if ran.returncode:
                raise StackError(
                    f"Could not build {name}, which needs {NEEDS[command[0]]}.\n" + end_of(log)
                )
    (folder / STAMP).write_text(part.recipe())
    say(f"Built {name} in {time.monotonic() - started:.0f} s.")


def end_of(log: Path) -> str:
    lines = log.read_text(errors="replace").splitlines()
    return "\n".join([f"The end of {log}:", *lines[-20:]])
