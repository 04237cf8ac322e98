"""Whatever is done to a file, scanning it ends in a result or in one clear line."""

import gzip
import json
import random
import re

import pytest

from otel_loopdetect import scan
from otel_loopdetect.core.errors import InputError
from tests.readers import writers

ROUNDS = 120
SAVED = sorted(writers.SAVED.glob("pydantic_ai-*"))
SPLICES = [b"{", b"}", b"[", b"]", b'"', b"\\", b",", b"\n", b"\0", b"\xff\xfe", b"NaN", b"-1e999"]
ODD_VALUES = [None, True, -1, 1.5, 10**30, 10**400, float("nan"), float("inf"), "", "x", "\ud800"]
ODD_VALUES += ["0001-01-01T00:00:00+23:59", "9" * 5000, "{", '[{"a":', [], [None], [[]], {}]
ODD_VALUES += [
    [{}],
    {"a": {}},
    {"kwargs": 1},
    [{"key": [], "value": {}}],
    json.loads("[" * 99 + "]" * 99),
]


def with_changed_bytes(content, dice):
    data = bytearray(content)
    for _ in range(dice.randint(1, 6)):
        at, size = dice.randrange(len(data) + 1), dice.choice([0, 1, 1, 8, 300])
        data[at : at + size] = dice.choice([b"", dice.randbytes(1), dice.choice(SPLICES)])
    return bytes(data)


def with_changed_values(content, dice):
    """Still JSON, but with values of the wrong type or missing."""
    try:
        document = json.JSONDecoder().raw_decode(content.decode())[0]
    except ValueError:
        return with_changed_bytes(content, dice)
    places, containers = [], [document]
    for container in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            places.append((container, key))
            if isinstance(container[key], dict | list):
                containers.append(container[key])
    for container, key in dice.sample(places, min(dice.randint(1, 8), len(places))):
        container[key] = dice.choice(ODD_VALUES)
        if isinstance(container, dict) and dice.random() < 0.2:
            del container[key]
    return json.dumps(document).encode()


def survive(content, save, seed):
    dice = random.Random(seed)
    results = 0
    for number in range(ROUNDS):
        path = save(dice.choice([with_changed_bytes, with_changed_values])(content, dice))
        try:
            records, lines = writers.read(path)
        except InputError as error:
            records, lines = [], [str(error)]
        assert all(line.startswith(f"{path}: ") and line.isprintable() for line in lines)
        for record in records:
            ids = f"{record.trace_id} {record.span_id} {record.parent_id}"
            assert re.fullmatch(r"[0-9a-f]{32} [0-9a-f]{16} ([0-9a-f]{16})?", ids)
            assert type(record.name) is type(record.status_message) is type(record.scope) is str
            assert all(0 <= time < 2**64 for time in (record.start_ns, record.end_ns))
            assert all(type(key) is str for key in record.attributes)
        if records and number % 4 == 0:
            assert scan(path).spans == len(records)
        results += bool(records)
    assert results > 0


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("write", writers.ALL)
def test_changes_to_a_written_file(spans, save, write, large, request):
    if large:
        request.getfixturevalue("small_window")
    survive(write(spans[:3]), save, f"{write.__name__} {large}")


@pytest.mark.parametrize("file", SAVED, ids=lambda file: file.name)
def test_changes_to_a_backend_s_file(save, file):
    survive(gzip.decompress(file.read_bytes()), save, file.name)
