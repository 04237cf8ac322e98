import sys

import pytest

from scripts.stacklib.services import Stack
from tests.stack.parts import part
from tests.stack.sink import Sink


@pytest.fixture
def stack(tmp_path):
    part("collector")
    with Stack(tmp_path, sys.executable) as stack:
        yield stack
        # Only to end quickly: a Collector that is asked to stop first tries to drain.
        for service in stack.services:
            service.kill()


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink
