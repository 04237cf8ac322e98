import os
import subprocess
import sys
from dataclasses import dataclass

import pytest

from otel_loopdetect.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def save(tmp_path):
    def save(agent, name="run.json"):
        path = tmp_path / name
        path.write_text("\n".join(span.to_json() for span in agent.finish()))
        return path

    return save


@pytest.fixture
def loopdetect(capsys):
    def loopdetect(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as leaving:
            status = leaving.code
        return Outcome(status, *capsys.readouterr())

    return loopdetect


@pytest.fixture
def process():
    """The command in a process of its own, with real standard streams."""

    def process(*words, stdin=b"", **variables):
        done = subprocess.run(
            [sys.executable, "-m", "otel_loopdetect", *words],
            input=stdin,
            env=os.environ | variables,
            capture_output=True,
            timeout=60,
        )
        return Outcome(
            done.returncode, done.stdout.decode("latin-1"), done.stderr.decode("latin-1")
        )

    return process
