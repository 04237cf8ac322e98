from contextlib import ExitStack
from itertools import count

import pytest

from tests.sidecar.harness import Backend, Sidecar


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.fixture(scope="package")
def _backend():
    with Backend() as backend:
        yield backend


@pytest.fixture
def backend(_backend):
    _backend.reset()
    yield _backend
    _backend.gate.set()


@pytest.fixture(scope="package")
def _shared(_backend, tmp_path_factory):
    with ExitStack() as stack:
        yield {
            transport: stack.enter_context(
                Sidecar(tmp_path_factory.mktemp("sidecar"), "--forward", _backend.url(transport))
            )
            for transport in ("http", "grpc")
        }


@pytest.fixture
def to_http(_shared, backend):
    """A sidecar that many tests share, which forwards to `backend` over HTTP."""
    return _shared["http"]


@pytest.fixture
def to_grpc(_shared, backend):
    return _shared["grpc"]


@pytest.fixture(params=["http", "grpc"])
def sidecar(request, _shared, backend):
    return _shared[request.param]


@pytest.fixture
def start(tmp_path):
    """Starts a sidecar for this test alone."""
    numbers = count()
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            Sidecar(tmp_path / f"sidecar{next(numbers)}", *flags, **options)
        )
