"""SDK releases differ in what a processor may write, so the processor's tests run on each."""

import os
import subprocess

import pytest

from tests.outside import ROOT, cached

TESTS = [
    f"tests/processor/test_{name}.py"
    for name in ("marking", "harmless", "concurrency", "open_spans", "sdk_spans")
]


@pytest.mark.parametrize("release", ["1.27", "1.39", "1.42", "1.45", "1.46"])
def test_the_processor_on(release):
    python = cached(f"envs/sdk-{release}", "scripts/test-envs") / "bin" / "python"

    def run(*arguments):
        env = os.environ | {"PYTHONPATH": str(ROOT / "src")}
        done = subprocess.run(
            [python, *arguments], cwd=ROOT, env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    version = run("-c", "from opentelemetry.sdk.version import __version__; print(__version__)")
    assert version.startswith(f"{release}.")
    assert " passed" in run("-m", "pytest", "-q", "--no-skips", "-p", "no:cacheprovider", *TESTS)
