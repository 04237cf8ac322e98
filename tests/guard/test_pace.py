"""A slow model is not an agent that waits, whether or not the guard is told of its calls."""

import random

import pytest

from otel_loopdetect import Config, LoopGuard
from tests.guard.attempts import attempt
from tests.guard.shop import NOTHING, is_refusal


def calls_run(clock, gaps, config=None, **outcome):
    """How many calls run before the first refusal, with these seconds after each."""
    run = LoopGuard(config).run()
    for count, gap in enumerate(gaps):
        if attempt(run, **outcome).action != "allow":
            return count
        clock.wait(gap)
    return len(gaps)


@pytest.mark.parametrize("seconds", [0, 6, 30, 300])
def test_a_stuck_agent_is_refused_early_however_slow_its_model(clock, seconds):
    assert calls_run(clock, [seconds] * 30) == 3
    # A failing call has then had its backoff already, and gets its one retry.
    assert calls_run(clock, [seconds] * 30, error="unavailable") == (4 if seconds > 8 else 3)


def test_a_model_whose_speed_varies_buys_few_calls(clock):
    dice = random.Random(1)

    runs = [calls_run(clock, [dice.uniform(5, 20) for _ in range(30)]) for _ in range(100)]

    assert sorted(runs)[50] <= 4
    assert sorted(runs)[90] <= 7


def test_the_decorator_is_not_fooled_either(clock):
    guard = LoopGuard()
    search = guard.tool(lambda: clock.wait(0.1) or NOTHING)
    results = []
    with guard.run():
        for _ in range(4):
            clock.wait(30)
            results.append(search())

    assert list(map(is_refusal, results)) == [False] * 3 + [True]


@pytest.mark.parametrize("model_seconds", [0, 8])
@pytest.mark.parametrize(
    "waits", [(1, 2, 4, 8, 16, 32, 64, 128), (5, 10, 15, 20, 25, 30, 35), (1, 2, 4, 8, 8, 8, 8, 8)]
)
def test_growing_backoff_is_left_alone(clock, model_seconds, waits):
    gaps = [model_seconds + wait for wait in waits]

    assert calls_run(clock, gaps, error="too many requests") == len(gaps)


def test_a_poll_that_backs_off_is_left_alone(clock):
    assert calls_run(clock, [5, 10, 20, 40, 60, 60, 60, 60], result="0") == 8


def test_a_poller_with_a_steady_pace_is_known_by_its_result_or_its_declaration(clock):
    declared = Config(tools={"search": {"poller": True}})

    assert calls_run(clock, [10] * 30, result="still running") == 20
    assert calls_run(clock, [10] * 30, declared, result="0") == 30


def test_a_poller_is_known_by_its_sleep_step(clock):
    run = LoopGuard().run()
    for _ in range(10):
        assert attempt(run, result="0").action == "allow"
        assert attempt(run, "sleep", {"seconds": 10}, result="ok").action == "allow"
        clock.wait(10)


def test_with_model_call_a_steady_wait_is_waiting(clock):
    run = LoopGuard().run()
    for _ in range(10):
        with run.model_call():
            clock.wait(8)
        assert attempt(run, result="0").action == "allow"
        clock.wait(10)


def test_the_time_that_agents_work_between_handoffs_is_not_waiting(clock):
    def hops_run(seconds):
        run = LoopGuard().run()
        for hop in range(30):
            with run.model_call():
                clock.wait(seconds)
            attempt(run, "read_brief", {})
            with run.model_call():
                clock.wait(seconds)
            if run.handoff(["Writer", "Editor"][hop % 2], "see to the report").action != "allow":
                return hop
        return None

    assert hops_run(30) == hops_run(0) < 10


def test_only_the_gaps_since_a_calls_first_try_show_its_backoff(clock):
    run = LoopGuard().run()
    for tool in ("login", "list", "open"):
        attempt(run, tool, error=f"{tool} is broken")
        clock.wait(300)

    for wait in (1, 2, 4, 8, 16, 32):
        assert attempt(run, error="too many requests").action == "allow"
        clock.wait(8 + wait)
