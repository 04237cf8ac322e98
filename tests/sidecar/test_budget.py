import asyncio

import pytest

from otel_loopdetect.sidecar.budget import Budget
from otel_loopdetect.sidecar.refusal import Refusal

MIB = 1 << 20


def test_half_read_requests_never_wait_for_each_other_for_ever():
    budget, peak = Budget(pool=4 * MIB, patience=60), 0

    async def receive():
        nonlocal peak
        with budget.claim() as claim:
            for size in range(MIB, 11 * MIB, MIB):
                await budget.hold(claim, size)
                peak = max(peak, budget.held)
                await asyncio.sleep(0)

    async def crowd():
        await asyncio.gather(*(receive() for _ in range(20)))

    asyncio.run(crowd())

    assert 10 * MIB < peak < 15 * MIB
    assert (budget.held, budget.requests) == (0, 0)


def test_a_small_request_passes_a_large_one_and_a_second_large_one_is_told_to_retry():
    budget = Budget(pool=MIB, patience=0.01)

    async def scenario():
        with budget.claim() as large, budget.claim() as small, budget.claim() as second:
            await budget.hold(large, 9 * MIB)
            await budget.hold(small, 1000)
            await budget.hold(second, 9 * MIB)

    with pytest.raises(Refusal) as refused:
        asyncio.run(scenario())

    assert (refused.value.http_status, budget.held) == (503, 0)


def test_a_request_of_unknown_size_gives_way_once_it_proves_small():
    budget = Budget(pool=MIB, patience=60)

    async def scenario():
        with budget.claim() as first, budget.claim() as second:
            await budget.hold(first, None)
            waiting = asyncio.create_task(budget.hold(second, None))
            await asyncio.sleep(0)
            assert not waiting.done()
            budget.settle(first, 1000)
            await waiting

    asyncio.run(scenario())
