"""The scores on real runs may rise. They may not fall."""

import pytest

from benchmarks.labelled import first_steps, peer_steps, read_labels, score
from otel_loopdetect import Config, scan
from tests.outside import shared

LOOPS_CAUGHT, LOOPS = 128, 142
FALSE_ALARMS, HEALTHY = 3, 515
MEDIAN_DELAY = 0


@pytest.fixture(scope="module")
def labels():
    return read_labels(shared("corpus"))


@pytest.fixture(scope="module")
def ours(labels):
    return score(labels, first_steps(scan(shared("corpus") / "runs", Config())))


def test_recall(ours):
    assert ours.recall.total == LOOPS
    assert ours.recall.count >= LOOPS_CAUGHT


def test_false_alarms(ours):
    assert ours.false_alarms.total == HEALTHY
    assert ours.false_alarms.count <= FALSE_ALARMS


def test_delay(ours):
    assert ours.delay <= MEDIAN_DELAY


def test_no_peer_catches_as_many_loops(ours, labels):
    peers = [score(labels, fired) for fired in peer_steps(labels).values()]

    assert max(peer.recall.count for peer in peers) < ours.recall.count
