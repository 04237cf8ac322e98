"""Import time, as a share of the SDK's own."""

import os
import subprocess
import sys
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.figures import Figure
from benchmarks.timing import ratio

_PROGRAM = """
from time import process_time
start = process_time()
import opentelemetry.sdk.trace.export
middle = process_time()
{statement}
print(process_time() - middle, middle - start)
"""


def import_times(plan):
    for statement in ("import otel_loopdetect", "from otel_loopdetect import LoopDetectProcessor"):
        with TemporaryDirectory() as bytecode:
            # The first start compiles both sides, as an installer would.
            _, *starts = [_start(statement, bytecode) for _ in range(1 + plan.rounds(15))]
        ours, sdk = zip(*starts, strict=True)
        detail = f"{median(ours) * 1e3:.1f} against {median(sdk) * 1e3:.1f} ms"
        name = f"`{statement}`, against the SDK"
        yield Figure(name, ratio(ours, sdk), at_most=0.5, detail=detail)


def _start(statement, bytecode):
    command = [sys.executable, "-c", _PROGRAM.format(statement=statement)]
    environment = os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    return map(float, subprocess.check_output(command, env=environment).split())
