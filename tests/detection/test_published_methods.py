"""The worked examples of the published methods, under their literal thresholds."""

import contextlib

import pytest

from otel_loopdetect import Config
from tests.detection.support import findings, kinds, loops, names, position, prose

STRICT = Config.preset("strict")
REQUESTS = {"Writer": "Write the report from my notes.", "Researcher": "Find more sources first."}


def test_one_call_repeated_is_an_exact_loop(agent):
    for _ in range(10):
        agent.tool("search", {"q": "refund policy"}, "no matches")

    [loop] = findings(agent, STRICT)

    assert (loop.kind, loop.count, loop.novelty) == ("repeat", 10, 0.10)
    assert position(agent, loop.span_id) == 3


def test_varied_queries_with_a_fixed_state_are_thrash(agent):
    for number in [1, 2, 3, 4, 5, 6, 1, 2, 3, 4]:
        result = f"result {len(agent.spans)}"
        agent.tool("search", {"q": f"query {number}"}, result, attributes={"loopdetect.state": "s"})

    [loop] = findings(agent, STRICT)

    assert (loop.kind, loop.count, loop.novelty) == ("thrash", 10, 0.10)


def test_one_error_in_differing_words_is_a_retry_storm(agent):
    for attempt in range(8):
        agent.tool("fetch", {"id": 7}, error=f"503 from node-{attempt} after {attempt * 7} ms")

    [loop] = findings(agent, STRICT)

    assert (loop.kind, loop.count, loop.novelty) == ("retry_storm", 8, 0.12)
    assert position(agent, loop.span_id) == 2


def test_ten_different_steps_are_progress(agent):
    for number in range(10):
        state = {"loopdetect.state": f"s{number}"}
        agent.tool("search", {"q": f"query {number}"}, f"result {number}", attributes=state)

    assert findings(agent, STRICT) == ()


def test_two_calls_alternating_are_a_cycle_at_the_second_round(agent):
    for _ in range(5):
        agent.tool("open", {"page": "a"}, "page a")
        agent.tool("open", {"page": "b"}, "page b")

    [loop] = findings(agent, STRICT)

    assert (loop.kind, loop.period, loop.count, loop.wasted_steps) == ("cycle", 2, 5, 8)
    assert position(agent, loop.span_id) == 4


def test_the_third_identical_call_is_flagged_whatever_its_result(agent):
    for percent in range(10, 100, 10):
        agent.tool("status", {"job": 1}, f"{percent}% done")

    [loop] = findings(agent, STRICT)

    assert (loop.kind, loop.count, position(agent, loop.span_id)) == ("repeat", 9, 3)


def test_an_even_wait_puts_the_storm_at_the_third_error(agent):
    for _ in range(5):
        agent.tool("fetch", {"id": 7}, error="503")
        agent.wait(2)

    [loop] = findings(agent, STRICT)

    assert (loop.kind, position(agent, loop.span_id)) == ("retry_storm", 3)


def test_sentences_that_differ_in_their_last_word_are_near_duplicates(agent):
    for last in ("today", "tomorrow", "soon"):
        agent.say(f"I will check that {last}")

    [loop] = findings(agent, STRICT)

    assert (loop.kind, loop.count, loop.similarity) == ("near_duplicate", 3, 0.67)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("speaks", [False, True])
def test_ping_pong_fires_at_the_third_hop(agent, nested, speaks):
    with contextlib.ExitStack() as chain:
        for name in ["Writer", "Researcher"] * 2:
            chain.enter_context(agent.delegate(name, REQUESTS[name]))
            if speaks:
                agent.say(prose(len(agent.spans)), agent=name)
            if not nested:
                chain.close()

    [loop] = findings(agent, STRICT)

    assert loop.kind == "delegation"
    assert position(agent, loop.span_id, "chat" if speaks else "invoke_agent") == 3


def test_ping_pong_through_transfer_tools_fires_at_the_third_hop(agent):
    for sender, name in [("Researcher", "Writer"), ("Writer", "Researcher")] * 2:
        agent.tool(f"transfer_to_{name}", {"request": REQUESTS[name]}, "ok", agent=sender)

    [loop] = findings(agent, STRICT)

    assert (loop.kind, position(agent, loop.span_id, "chat")) == ("delegation", 3)


@pytest.mark.parametrize(("hops", "expected"), [(4, []), (5, ["hop_ceiling"])])
@pytest.mark.parametrize("nested", [False, True])
def test_a_chain_that_never_repeats_is_stopped_at_the_fifth_hop(agent, hops, expected, nested):
    with agent.delegate("lead"), contextlib.ExitStack() as chain:
        for name in names(hops):
            chain.enter_context(agent.delegate(name, prose(name)))
            if not nested:
                chain.close()

    assert kinds(agent, STRICT) == expected


def test_a_false_progress_signal_is_a_stall(agent):
    for number in range(8):
        stalled = {"loopdetect.progress": False}
        agent.tool("search", {"q": prose(number, 3)}, prose(number), attributes=stalled)

    assert [(loop.kind, loop.count) for loop in loops(agent)] == [("no_progress", 8)]
    assert position(agent, loops(agent, STRICT)[0].span_id) == 3


@pytest.mark.parametrize("config", [None, STRICT])
@pytest.mark.parametrize("key", ["loopdetect.progress", "loopdetect.state"])
def test_declared_progress_overrides_a_repeat(agent, config, key):
    for number in range(12):
        declared = {key: True if key.endswith("progress") else f"state {number}"}
        agent.tool("step", {}, "ok", attributes=declared)

    assert findings(agent, config) == ()


def test_a_long_wander_back_reports_its_period(agent):
    for _ in range(2):
        for name in names(60):
            agent.tool("read", {"path": name}, prose(name))

    [loop] = loops(agent)

    assert (loop.kind, loop.period) == ("cycle", 60)
