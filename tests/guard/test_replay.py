import json

import pytest

from benchmarks import guard_replay
from tests.guard.shop import NOTHING
from tests.outside import ROOT


def span(trace, step, query, result):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "search",
        "gen_ai.tool.call.arguments": json.dumps({"query": query}),
        "gen_ai.tool.call.result": result,
    }
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{trace:012x}{step:04x}",
        "name": "execute_tool search",
        "startTimeUnixNano": (step + 1) * 10**9,
        "endTimeUnixNano": (step + 1) * 10**9 + 1000,
        "attributes": [{"key": key, "value": {"stringValue": v}} for key, v in attributes.items()],
    }


@pytest.mark.usefixtures("clock")  # which puts back the clock that the replay replaces
def test_the_replay_counts_what_was_saved_and_prints_the_rows_of_the_docs(tmp_path, capsys):
    spans = [span(1, step, "refunds", NOTHING) for step in range(10)]
    spans += [span(2, step, f"order {step}", f"{step * 37} grams") for step in range(10)]
    labels = [
        {"trace_id": f"{1:032x}", "label": "loop", "kind": "repeat", "evident_at": 1},
        {"trace_id": f"{2:032x}", "label": "healthy"},
    ]
    (tmp_path / "runs").mkdir()
    request = {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
    (tmp_path / "runs/two.json").write_text(json.dumps(request))
    lines = (json.dumps(label | {"source": "shop"}) for label in labels)
    (tmp_path / "labels.jsonl").write_text("\n".join(lines))

    guard_replay.main([str(tmp_path)])

    rows = capsys.readouterr().out.splitlines()[2:]
    assert rows[:2] == [
        "| Wasted calls saved | 7 of 8 (87.5%) | 8 of 8 (100.0%) |",
        "| Healthy runs touched | 0 of 1 (0.0%) | 0 of 1 (0.0%) |",
    ]
    docs = (ROOT / "docs/guard.md").read_text()
    assert all(f"|{row.split('|')[1]}|" in docs for row in rows)
