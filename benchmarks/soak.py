"""Neither memory nor the time that a span takes may grow with the spans that came before."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import shapes
from benchmarks.application import Emitter
from benchmarks.figures import Figure
from benchmarks.plan import piece_by_piece, sample, tool_calls
from benchmarks.processes import MEMORY_BOUND_MIB, in_new_process, peak_mib
from benchmarks.timing import cpu_seconds, interleave, ratio, settled_heap
from otel_loopdetect import scan

_SPANS_IN_A_TREE = 10
_TRACE_ID = re.compile(rb'(?<="traceId":)( ?")\w{2}')


def of_processor(plan):
    calls = tool_calls(sample(plan.runs, 100))
    spans = _SPANS_IN_A_TREE * plan.sized(100_000, 100)
    # A smaller run ends before the tables are full, so it is still growing.
    is_whole = plan.scale == 1
    for traces in (spans // _SPANS_IN_A_TREE, 1):
        title = f"Soak, {spans:,} spans in {'one trace' if traces == 1 else f'{traces:,} traces'}"
        ours, plain, peaks = in_new_process(_soak, calls, traces, spans // traces)
        quarter = len(peaks) // 4
        early, late = (
            sum(ours[part]) / sum(plain[part])
            for part in (slice(quarter, 2 * quarter), slice(-quarter, None))
        )
        half = peaks[2 * quarter - 1]
        yield Figure(f"{title}: peak memory", peaks[-1], "MiB", MEMORY_BOUND_MIB)
        yield Figure(
            f"{title}: memory at the end, against half way",
            peaks[-1] / half,
            at_most=1.1 if is_whole else None,
            detail=" ".join(f"{peak:.0f}" for peak in peaks[len(peaks) // 10 :: len(peaks) // 10]),
        )
        yield Figure(
            f"{title}: time in the last quarter, against the second",
            late / early,
            at_most=1.2 if is_whole else None,
            detail=f"{late:.2f} against {early:.2f} times the bare SDK",
        )


def _soak(calls, traces, steps):
    """For each stretch: its seconds with the processor and without, and the peak so far."""
    ours, plain = Emitter(detect=True), Emitter(detect=False)
    size = min(traces * steps // _SPANS_IN_A_TREE // 20, 50)
    stretches = [
        (cpu_seconds(ours.emit, trees), cpu_seconds(plain.emit, trees), peak_mib())
        for trees in piece_by_piece(shapes.real_calls(calls, traces, steps), size)
    ]
    return list(zip(*stretches, strict=True))


def of_scan(plan):
    runs = sample(plan.runs, max(len(plan.runs) // 5, 1))
    calls = tool_calls(runs)
    steps = 10 * plan.sized(400)
    inputs = {
        "the runs": lambda times: (_renamed(run, copy) for copy in range(times) for run in runs),
        # The same calls ten times over, so that only the length differs.
        "the steps in one trace": lambda times: map(
            _as_json, shapes.real_calls(sample(calls, steps // 2), 1, steps * times)
        ),
    }
    for name, lines in inputs.items():
        with TemporaryDirectory() as folder:
            small, large = Path(folder, "small.jsonl"), Path(folder, "large.jsonl")
            for path, times in ((small, 1), (large, 10)):
                with path.open("wb") as file:
                    file.writelines(line.rstrip() + b"\n" for line in lines(times))
            growth, peak = in_new_process(_growth, small, large, plan.rounds(3))
            size = large.stat().st_size / 2**20
        yield Figure(f"`scan`, on ten times {name}", growth, at_most=11)
        yield Figure(f"Peak memory of `scan`, on those {size:,.0f} MiB", peak, "MiB")


def _growth(small, large, rounds):
    if scan(large).spans != 10 * scan(small).spans:
        raise RuntimeError("the large input is not ten times the small one")
    peak = peak_mib()
    sides = {
        "large": lambda _: cpu_seconds(scan, large),
        "small": lambda _: sum(cpu_seconds(scan, small) for _ in range(10)) / 10,
    }
    with settled_heap():
        return ratio(*interleave(sides, [None], rounds).values()), peak


def _renamed(run, copy):
    """With ids of its own, or the detector would join it to the run that it is a copy of."""
    run = _TRACE_ID.sub(rb"\g<1>%02x" % copy, run)
    return run.replace(b"call_", b"call%d" % copy)


def _as_json(tree):
    spans = [
        {
            "traceId": record.trace_id,
            "spanId": record.span_id,
            "parentSpanId": record.parent_id,
            "name": record.name,
            "startTimeUnixNano": str(record.start_ns),
            "endTimeUnixNano": str(record.end_ns),
            "attributes": [
                {"key": key, "value": {"stringValue": value}}
                for key, value in record.attributes.items()
            ],
        }
        for record in shapes.ended_spans([tree])
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()
