"""Score the detector on labelled runs, beside the other detectors that the labels record.

    python -m benchmarks.accuracy FOLDER [--config FILE] [--wrong] [--markdown] [--leave-one-out]

benchmarks/labelled.py describes the folder. Ranges are Wilson 95% intervals.
"""

import argparse
import itertools
import sys
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.labelled import first_steps, peer_steps, read_labels, score
from otel_loopdetect import Config, ConfigError, InputError, scan
from otel_loopdetect.readers import read_spans

MAX_FALSE_ALARMS = 0.01
# Each setting is moved alone by these amounts.
_MOVES = {
    ("repeat", "threshold"): (-1, 1, 2),
    ("retry_storm", "threshold"): (-1, 1, 2),
    ("near_duplicate", "threshold"): (-2, -1, 1, 2),
    ("near_duplicate", "similarity"): (-0.2, -0.1, 0.1, 0.2),
    ("cycle", "threshold"): (-1, 1),
    ("thrash", "threshold"): (-4, -2, 2, 4),
    ("delegation", "threshold"): (-1, 1),
    ("waiting", "threshold"): (-10, 10),
}
# Those that decide most runs are also moved together, by one of these amounts or not at all.
_JOINT_MOVES = {
    ("retry_storm", "threshold"): (-1, 0, 1),
    ("near_duplicate", "threshold"): (-1, 0, 1),
    ("thrash", "threshold"): (-2, 0, 2),
}


def main(argv=None):
    arguments = _parser().parse_args(argv)
    try:
        config = Config.load(arguments.config)
        labels = read_labels(arguments.folder)
        spans = list(read_spans([arguments.folder / "runs"], on_problem=_warn))
        if missing := {run["trace_id"] for run in labels} - {span.trace_id for span in spans}:
            raise InputError(f"{len(missing)} labelled runs are not in runs/: {min(missing)}, ...")
    except (ConfigError, InputError) as error:
        _warn(error)
        return 2
    first = first_steps(scan(spans, config))
    tables = [detectors(labels, first), *(split(labels, first, by) for by in ("source", "kind"))]
    if arguments.leave_one_out:
        verdicts = {each: first_steps(scan(spans, each)) for each in grid(config)}
        tables += [left_out(labels, verdicts, config), neighbours(labels, verdicts, config)]
    print("\n\n".join(map(_markdown if arguments.markdown else _columns, tables)))
    if arguments.wrong:
        print("", *mistakes(labels, first), sep="\n")
    return 0


def detectors(labels, first):
    peers = [(name, score(labels, fired)) for name, fired in peer_steps(labels).items()]
    peers.sort(key=lambda peer: -peer[1].recall.value)
    return _table("Detector", [("loopdetect", score(labels, first)), *peers])


def split(labels, first, by):
    values = sorted({run[by] for run in labels if run.get(by) and run["label"] != "borderline"})
    rows = [(each, score([run for run in labels if run.get(by) == each], first)) for each in values]
    return _table(by.capitalize(), rows)


def mistakes(labels, first):
    for run in labels:
        step = first.get(run["trace_id"])
        if (run["label"], step is None) in (("loop", True), ("healthy", False)):
            verdict = "missed" if step is None else f"false alarm at step {step}"
            yield f"{run['trace_id']} {run['source']}: {verdict}: {run.get('why', '')}"


def grid(config):
    alone = [{setting: move} for setting, moves in _MOVES.items() for move in moves]
    together = [
        dict(zip(_JOINT_MOVES, moves, strict=True))
        for moves in itertools.product(*_JOINT_MOVES.values())
    ]
    moved = (_moved(config, moves) for moves in ({}, *alone, *together))
    return [each for each in dict.fromkeys(moved) if each is not None]


def best(labels, verdicts):
    """The highest recall within the false-alarm budget, or else the fewest false alarms.

    A tie goes to the higher thresholds. Giving it to the defaults would let in what their
    author knew of the source that is left out.
    """

    def merit(config):
        result = score(labels, verdicts[config])
        alarms = result.false_alarms.value
        caution = sum(_value(config, setting) for setting in _MOVES)
        return -max(alarms, MAX_FALSE_ALARMS), result.recall.value, -alarms, caution

    return max(verdicts, key=merit)


def left_out(labels, verdicts, config):
    """Each source, under the settings that did best on all the others."""
    rows, pooled = [], {}
    for source in sorted({run["source"] for run in labels}):
        chosen = best([run for run in labels if run["source"] != source], verdicts)
        own = [run for run in labels if run["source"] == source]
        ids = {run["trace_id"] for run in own} & verdicts[chosen].keys()
        pooled |= {trace_id: verdicts[chosen][trace_id] for trace_id in ids}
        rows.append((f"{source}: {_changes(config, chosen)}", score(own, pooled)))
    rows.append((f"pooled, choosing among {len(verdicts)} settings", score(labels, pooled)))
    return _table("Left out: chosen on the rest", rows)


def neighbours(labels, verdicts, config):
    rows = []
    for setting, moves in _MOVES.items():
        for move in sorted((0, *moves)):
            if (moved := _moved(config, {setting: move})) is not None:
                name = f"{'.'.join(setting)} = {_value(moved, setting)}"
                rows.append((name + ("" if move else " (in use)"), score(labels, verdicts[moved])))
    return _table("One setting moved", rows)


def _value(config, setting):
    section, key = setting
    return getattr(getattr(config, section), key)


def _moved(config, moves):
    """None if a setting would leave its range."""
    for (section, key), move in moves.items():
        value = round(_value(config, (section, key)) + move, 2)
        try:
            config = replace(config, **{section: asdict(getattr(config, section)) | {key: value}})
        except ConfigError:
            return None
    return config


def _changes(config, other):
    changed = [setting for setting in _MOVES if _value(config, setting) != _value(other, setting)]
    return ", ".join(f"{'.'.join(each)} = {_value(other, each)}" for each in changed) or "no change"


def _table(heading, scores):
    rows = [(heading, "Loops caught", "False alarms", "Median delay")]
    for name, result in scores:
        delay = "-" if result.delay is None else f"{result.delay:g}"
        rows.append((name, result.recall.text(".2f"), result.false_alarms.text(".1%"), delay))
    return rows


def _columns(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _markdown(rows):
    lines = [f"| {' | '.join(row)} |".replace("*", r"\*") for row in rows]
    return "\n".join((lines[0], "|---" * len(rows[0]) + "|", *lines[1:]))


def _warn(problem):
    print(problem, file=sys.stderr)


def _parser():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.accuracy", description=__doc__.partition("\n")[0]
    )
    parser.add_argument("folder", type=Path, help="holds runs/ and labels.jsonl")
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings")
    parser.add_argument("--wrong", action="store_true", help="list misses and false alarms")
    parser.add_argument("--markdown", action="store_true", help="print the tables for the docs")
    parser.add_argument(
        "--leave-one-out",
        action="store_true",
        help="also score each source with thresholds chosen on the others (some 45 scans)",
    )
    return parser


if __name__ == "__main__":
    sys.exit(main())
