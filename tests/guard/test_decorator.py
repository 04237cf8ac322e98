import asyncio
import inspect
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import wraps

import pytest
from langchain_core.runnables import RunnableConfig
from opentelemetry.sdk.trace import TracerProvider

from otel_loopdetect import Config, LoopDetected, LoopGuard
from tests.guard.shop import NOTHING, is_refusal

guard = LoopGuard()


@guard.tool
def search(query: str, limit: int = 10) -> str:
    """Search the help centre."""
    return NOTHING


@guard.tool
async def search_later(query: str) -> str:
    await asyncio.sleep(0)
    return NOTHING


def test_a_refusal_is_returned_and_a_halt_is_raised():
    with guard.run():
        results = [search("refunds"), search(query="refunds"), search("refunds", 10)]
        results += [search("refunds") for _ in range(3)]
        with pytest.raises(LoopDetected):
            search("refunds")

    assert list(map(is_refusal, results)) == [False] * 3 + [True] * 3


def test_frameworks_can_still_read_the_function():
    assert (search.__name__, search.__doc__) == ("search", "Search the help centre.")
    assert list(inspect.signature(search).parameters) == ["query", "limit"]
    assert inspect.iscoroutinefunction(search_later)
    with guard.run(), pytest.raises(TypeError, match="missing 1 required"):
        search()


def test_tasks_do_not_mix():
    async def work(times):
        with guard.run():
            return sum([is_refusal(await search_later("refunds")) for _ in range(times)])

    async def together():
        return await asyncio.gather(*map(work, [3, 5] * 20))

    assert asyncio.run(together()) == [0, 2] * 20


def test_threads_do_not_mix():
    def work(times):
        with guard.run():
            return sum(is_refusal(search("refunds")) for _ in range(times))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, [3, 5] * 20)) == [0, 2] * 20


def test_an_error_is_recorded_and_raised_again():
    @guard.tool
    def fetch():
        raise ConnectionError("service unavailable")

    with guard.run():
        for _ in range(3):
            with pytest.raises(ConnectionError):
                fetch()

        assert "Wait 5 s" in fetch()


def test_with_no_run_each_trace_is_one():
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("test")

    def refusals(times):
        with tracer.start_as_current_span("request"):
            return sum(is_refusal(search("refunds")) for _ in range(times))

    assert [refusals(3), refusals(3), refusals(4)] == [0, 0, 1]


def test_runs_kept_by_trace_are_capped():
    capped = LoopGuard(Config(limits={"max_runs": 5}))
    tool = capped.tool(lambda: NOTHING)
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("test")
    for _ in range(50):
        with tracer.start_as_current_span("request"):
            tool()

    assert len(capped._shelf) == 5


def test_runs_kept_by_trace_are_dropped_when_idle(clock):
    idle = LoopGuard(Config(limits={"idle_seconds": 60}))
    tool = idle.tool(lambda: NOTHING)
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("test")
    for _ in range(5):
        with tracer.start_as_current_span("request"):
            tool()
        clock.wait(40)

    assert len(idle._shelf) == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_inherit_a_held_lock():
    forked = LoopGuard()
    holder = threading.Thread(target=forked._shelf._lock.acquire)
    holder.start()
    holder.join()

    if (child := os.fork()) == 0:
        os._exit(0 if forked._shelf._lock.acquire(blocking=False) else 1)

    assert os.waitpid(child, 0)[1] == 0


def test_with_no_run_and_no_trace_it_says_so_once(caplog):
    tool = LoopGuard().tool(lambda: NOTHING)

    assert {tool() for _ in range(10)} == {NOTHING}
    assert ["with guard.run()" in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize(
    ("config", "brief", "entered"),
    [
        (Config.preset("strict"), lambda depth: ["draft it", "check it"][depth % 2], 2),
        (Config.preset("strict"), lambda depth: f"part {depth}", 4),
        (Config(), lambda depth: "write the quarterly report", 2),
    ],
)
def test_delegation_that_never_returns_is_refused(config, brief, entered):
    nesting, depths = LoopGuard(config), []

    @nesting.tool
    def delegate(task):
        depths.append(task)
        with nesting.run():
            return delegate(brief(len(depths)))

    with nesting.run():
        assert is_refusal(delegate(brief(0)))
    assert len(depths) == entered


@pytest.mark.parametrize(("cyclic", "depth"), [(False, 10), (True, 2)])
def test_recursion_is_refused_only_when_it_comes_back_to_the_same_input(cyclic, depth):
    folders, walked = "home ann src shop core text format dates parse old".split(), []

    @guard.tool
    def walk(path):
        walked.append(path)
        if len(walked) == len(folders):
            return "the end"
        return walk(path if cyclic else f"{path}/{folders[len(walked)]}")

    with guard.run():
        assert is_refusal(walk("home")) == cyclic
    assert len(walked) == depth


def test_a_method_is_one_call_on_one_object_and_a_batch_on_many():
    class Ticket:
        @guard.tool
        def close(self):
            return "ok"

    with guard.run():
        assert {Ticket().close() for _ in range(20)} == {"ok"}
        ticket = Ticket()
        assert [ticket.close() for _ in range(4)][-1].count("tried: close {}") == 1


def test_what_the_model_did_not_choose_is_neither_compared_nor_shown():
    @guard.tool
    def find(query, config: RunnableConfig, key="sk-secret"):
        return NOTHING

    with guard.run():
        results = [find("refunds", {"metadata": {"step": step}}) for step in range(4)]

    assert 'tried: find {"query":"refunds"}\n' in results[-1]


def test_an_async_tool_behind_a_plain_wrapper_is_guarded():
    async def find():
        return NOTHING

    tool = guard.tool(wraps(find)(lambda: find()))

    async def work():
        with guard.run():
            return [is_refusal(await tool()) for _ in range(4)]

    assert asyncio.run(work()) == [False] * 3 + [True]


def test_a_call_that_keeps_timing_out_is_a_retry_storm():
    @guard.tool
    async def fetch():
        await asyncio.Event().wait()

    async def work():
        with guard.run():
            for _ in range(3):
                with pytest.raises(TimeoutError):
                    async with asyncio.timeout(0):
                        await fetch()
            async with asyncio.timeout(5):
                return await fetch()

    assert "fetch failed 3 times" in asyncio.run(work())


def test_a_run_may_be_entered_twice():
    with guard.run() as run:
        with run:
            search("refunds")

        assert [is_refusal(search("refunds")) for _ in range(3)] == [False, False, True]


def test_a_generator_is_declined():
    def lines():
        yield "one"

    with pytest.raises(TypeError, match="lines is a generator"):
        guard.tool(lines)
