"""A bound on the request bytes held in memory.

Requests share a pool, and pay as their bytes arrive, so a stalled sender holds only what it has
sent. One request at a time may go outside the pool, up to the size limit. That lets a large one
through, and means that half-read requests cannot all end up waiting for each other.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from otel_loopdetect.sidecar.refusal import busy

_POOL = 6 << 20
_COST_OF_REQUEST = 16 << 10
_MAX_WAITING = 128  # each has a socket buffer's worth that the pool does not see
_PATIENCE = 5.0  # seconds: half of an SDK's timeout, which leaves it time to try again
_RECEIVE_SECONDS = 30.0
_TURN_SECONDS = 3.0  # less than the patience, so that those behind a stalled sender get through
_FULL = "too much is waiting for the next hop: try again"


class Claim:
    """One request's share."""

    size = 0
    outside_since = 0.0


class Budget:
    def __init__(self, pool: int = _POOL, patience: float = _PATIENCE) -> None:
        self._pool = pool
        self._patience = patience
        self._pooled = 0
        self._outside: Claim | None = None
        # In order of arrival: the bytes wanted (None if unknown), and whom to tell.
        self._waiting: dict[Claim, tuple[int | None, asyncio.Future[None]]] = {}
        self.requests = 0

    @property
    def held(self) -> int:
        return self._pooled + (self._outside.size if self._outside else 0)

    @contextmanager
    def claim(self) -> Iterator[Claim]:
        claim = Claim()
        self.requests += 1
        try:
            yield claim
        finally:
            self.requests -= 1
            if claim is self._outside:
                self._outside = None
            else:
                self._pooled -= claim.size
            self._serve_waiting()

    @asynccontextmanager
    async def receiving(self, claim: Claim) -> AsyncIterator[None]:
        """Cuts a sender off when it is too slow, and sooner if it keeps others waiting."""
        timer: asyncio.TimerHandle
        loop, started = asyncio.get_running_loop(), time.monotonic()

        def check() -> None:
            nonlocal timer
            now = time.monotonic()
            in_the_way = claim is self._outside and now - claim.outside_since > _TURN_SECONDS
            if (in_the_way and self._waiting) or now - started > _RECEIVE_SECONDS:
                timeout.reschedule(loop.time())
            else:
                timer = loop.call_later(0.5, check)

        timer = loop.call_later(_TURN_SECONDS, check)
        try:
            async with asyncio.timeout(None) as timeout:
                yield
        except TimeoutError:
            raise busy("the request did not arrive in time") from None
        finally:
            timer.cancel()

    async def hold(self, claim: Claim, size: int | None) -> None:
        """Wait until the request may hold this many bytes in all; None for any number."""
        wanted = None if size is None else size + _COST_OF_REQUEST
        if self._grant(claim, wanted):
            return
        if len(self._waiting) >= _MAX_WAITING:
            raise busy(_FULL)
        granted = asyncio.get_running_loop().create_future()
        self._waiting[claim] = wanted, granted
        try:
            async with asyncio.timeout(self._patience):
                await granted
        except TimeoutError:
            raise busy(_FULL) from None
        finally:
            self._waiting.pop(claim, None)

    def settle(self, claim: Claim, size: int) -> None:
        """The request holds this many bytes, and will not ask for more."""
        size += _COST_OF_REQUEST
        if claim is not self._outside:
            self._pooled += size - claim.size
        elif self._pooled + size <= self._pool:
            self._pooled += size
            self._outside = None
        claim.size = size
        self._serve_waiting()

    def _grant(self, claim: Claim, wanted: int | None) -> bool:
        if claim is not self._outside:
            if wanted is not None and self._pooled - claim.size + wanted <= self._pool:
                self._pooled += wanted - claim.size
            elif self._outside is None:
                self._pooled -= claim.size
                self._outside = claim
                claim.outside_since = time.monotonic()
            else:
                return False
        claim.size = wanted or claim.size
        return True

    def _serve_waiting(self) -> None:
        for claim, (wanted, granted) in list(self._waiting.items()):
            if not granted.done() and self._grant(claim, wanted):
                del self._waiting[claim]
                granted.set_result(None)
