"""Spans that real frameworks emitted, played through the live processor."""

import gzip
import json

import pytest

from otel_loopdetect import scan
from otel_loopdetect.otlp.json_spans import records_in
from tests.live_replay import replay_live
from tests.outside import ROOT
from tests.processor.support import finding_events, loops, marks

RECORDINGS = ROOT / "tests" / "data" / "recordings"
INDEX = json.loads((RECORDINGS / "INDEX.json").read_text())


def verdicts(findings):
    """Each finding in its final state. Its count goes on growing after it is announced."""
    latest = {finding.id: finding for finding in findings}
    return sorted(
        (f.id, f.trace_id, f.span_id, f.first_span_id, f.kind, f.severity) for f in latest.values()
    )


@pytest.mark.parametrize("attributes_at", ["start", "end"])
@pytest.mark.parametrize("entry", INDEX, ids=lambda entry: entry["file"].split(".")[0])
def test_the_live_processor_agrees_with_the_index_and_with_scan(entry, attributes_at):
    path = RECORDINGS / entry["file"]
    with gzip.open(path) as lines:
        records = [record for line in lines for record in records_in(json.loads(line))]

    spans, findings = replay_live(records, attributes_at=attributes_at)

    assert len(spans) == entry["spans"]
    if entry["expect"] != "either":
        assert len(loops(findings)) == {"loop": 1, "quiet": 0}[entry["expect"]]
    live, offline = verdicts(findings), verdicts(scan(path).findings)
    assert [verdict[-1] for verdict in live] == [verdict[-1] for verdict in offline]
    # While an agent's span is blank, a loop between agents may get another step or kind.
    if attributes_at == "start" or "handoff" not in entry["scenario"]:
        assert live == offline
    assert len(finding_events(spans)) == len(findings)
    assert any(map(marks, spans)) == bool(loops(findings))
