"""Every acknowledged span reaches Jaeger, whatever stops along the way."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from http.client import HTTPException
from urllib.error import HTTPError

import pytest

from scripts.stacklib.services import forward_url
from tests.stack.parts import ask, eventually, part
from tests.stack.traffic import ids_of, looping_run, send

SENDERS = 4
MOST_REQUESTS_EACH = 4000
MOST_SECONDS = 180


class Load:
    """Senders that never retry, so that only an acknowledgement can account for a span."""

    def __init__(self, target):
        self.target = target
        self.acknowledged, self.refusals = [], []
        self._done = threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(SENDERS)
        self._senders = [self._pool.submit(self._send) for _ in range(SENDERS)]
        return self

    def __exit__(self, *_):
        self._done.set()
        self._pool.shutdown()
        for sender in self._senders:
            sender.result()

    def _send(self):
        deadline = time.monotonic() + MOST_SECONDS
        for _ in range(MOST_REQUESTS_EACH):
            if self._done.wait(0.03) or time.monotonic() > deadline:
                return
            spans = looping_run()
            try:
                send(self.target, spans)
            except HTTPError as refusal:
                self.refusals.append(refusal.code)
            except (OSError, HTTPException):
                self.refusals.append("no connection")
            else:
                self.acknowledged.append(ids_of(spans))

    def go_on(self, requests=50, *, accepted=False):
        """Returns once that many more requests have been answered, or accepted."""

        def count():
            return len(self.acknowledged) + (0 if accepted else len(self.refusals))

        goal = count() + requests
        eventually(lambda: count() >= goal)


def stored_in(jaeger):
    # The scripted agent's clock is not today's.
    latest = timedelta(days=50_000) // timedelta(microseconds=1)
    found = [
        ask(jaeger, "/api/traces", service=service, start=1, end=latest, limit=100_000)
        for service in ask(jaeger, "/api/services")["data"] or ()
    ]
    return {
        (span["traceID"].zfill(32), span["spanID"])
        for answer in found
        for trace in answer["data"]
        for span in trace["spans"]
    }


@pytest.mark.parametrize("entry", ["sidecar", "collector"])
def test_every_acknowledged_span_survives_restarts_of_backend_and_sidecar(stack, entry):
    part("jaeger")
    jaeger = stack.jaeger()
    target = sidecar = stack.sidecar(forward_url(jaeger))
    if entry == "collector":
        target = stack.collector("basic.yaml", {"SIDECAR_GRPC": sidecar.addresses["grpc"]})
    stack.ready()

    with Load(target) as load:
        load.go_on(accepted=True)
        for service, halt in [
            (jaeger, jaeger.stop),
            (sidecar, sidecar.kill),
            (sidecar, sidecar.stop),
        ]:
            halt()
            load.go_on()
            service.start().ready()
            load.go_on(accepted=True)
            # Let the backlog flow, so that the next blow lands on a pipeline in use.
            trace_id, _ = min(load.acknowledged[-1])
            eventually(partial(ask, jaeger, f"/api/traces/{trace_id}"))

    acknowledged = set().union(*load.acknowledged)

    def all_arrived():
        assert len(acknowledged - stored_in(jaeger)) == 0
        return True

    eventually(all_arrived)
    # The Collector's queue hides the outages; the sidecar alone asks the sender to retry.
    assert set(load.refusals) == (set() if entry == "collector" else {503, "no connection"})
    print(f"{len(acknowledged)} spans acknowledged, {len(load.refusals)} requests refused")
