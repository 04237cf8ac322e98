"""A request body, put together within the size limit and the memory budget."""

import asyncio
import io
import zlib

from otel_loopdetect.sidecar.budget import Budget, Claim
from otel_loopdetect.sidecar.refusal import Refusal, too_large

_STEP = 64 << 10
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Body:
    def __init__(self, budget: Budget, claim: Claim, limit: int, *, compressed: bool) -> None:
        self._budget = budget
        self._claim = claim
        self._limit = limit
        self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB) if compressed else None
        self._received = 0
        self._buffer = io.BytesIO()

    async def add(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > self._limit:
            raise too_large(self._limit)
        if self._inflater is None:
            await self._keep(data)
            return
        for at in range(0, len(data), _STEP):
            await self._inflate(data[at : at + _STEP])

    def finish(self) -> bytes:
        if self._inflater is not None and self._received and not self._inflater.eof:
            raise Refusal("malformed", 400, "the compressed body is cut short")
        with self._buffer:
            return self._buffer.getvalue()

    async def _inflate(self, data: bytes) -> None:
        assert self._inflater is not None
        while True:
            if self._inflater.eof:  # gzip allows several members, one after another
                self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._inflater.decompress(data, _STEP)
            except zlib.error:
                raise Refusal("malformed", 400, "the body is not valid gzip") from None
            await self._keep(piece)
            ended = self._inflater.eof
            data = self._inflater.unused_data if ended else self._inflater.unconsumed_tail
            if not data and (ended or len(piece) < _STEP):
                return
            await asyncio.sleep(0)

    async def _keep(self, piece: bytes) -> None:
        size = self._buffer.tell() + len(piece)
        if size > self._limit:
            raise too_large(self._limit)
        await self._budget.hold(self._claim, size)
        self._buffer.write(piece)
