"""Whatever an attribute holds, it costs at most its own step."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_loopdetect import LoopDetectProcessor, scan
from tests.properties.runs import generated, twice
from tests.properties.writers import DIALECTS
from tests.scripted import ScriptedAgent

# Junk goes deepest into a parser when it is made of the words that the parser looks for.
WORDS = st.sampled_from(
    "role parts content type text user assistant tool tool_call tool_calls tool_call_response "
    "function name arguments id response messages choices message kwargs args output data result "
    "value input lc isError tool_call_id status error function_call function_response".split()
)
TEXT = WORDS | st.text(st.characters(exclude_categories=()), max_size=12)
SCALARS = st.booleans() | st.integers() | st.floats() | TEXT
DATA = st.recursive(
    st.none() | SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)
JSON = DATA.map(json.dumps)
JUNK = st.one_of(
    SCALARS,
    JSON,
    JSON.map(lambda text: text[: len(text) // 2]),
    st.lists(TEXT, max_size=3),
    st.lists(st.integers(), max_size=3),
)
OTHER_KEYS = [
    "gen_ai.agent.name",
    "gen_ai.response.id",
    "error.type",
    "metadata",
    "loopdetect.state",
    "loopdetect.progress",
]


def found_after(spoil, config=None):
    """Each front end's findings when `spoil` has emitted its spans before an ordinary loop."""
    live = []
    agent = ScriptedAgent(LoopDetectProcessor(config, on_finding=live.append))
    spoil(agent)
    for _ in range(5):
        agent.tool("witness", {"q": "refund policy"}, "no matches")
    spans = agent.finish()
    return [
        [f.kind for f in each if "witness" in f.name]
        for each in (live, scan(spans, config).findings)
    ]


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.__name__)
def test_junk_in_any_attribute(dialect, caplog):
    sound = dialect(generated(twice, 0)).spans[:-1][:4]

    @settings(max_examples=25)
    @given(st.lists(JUNK, min_size=8, max_size=8), st.integers())
    def check(junk, seed):
        chance = random.Random(seed)

        def spoil(agent):
            for span in sound:
                keys = chance.sample([*span.attributes, *span.attributes, *OTHER_KEYS], 3)
                spoiled = dict(span.attributes) | {key: chance.choice(junk) for key in keys}
                with agent.inside(span.name, spoiled) as copy:
                    for event in span.events:
                        copy.add_event(event.name, {"gen_ai.event.content": chance.choice(junk)})

        assert found_after(spoil, dialect.config()) == [["repeat"], ["repeat"]]

    check()

    assert "loopdetect ignored" not in caplog.text  # a fault that the error boundary hid


@pytest.mark.parametrize(
    "value",
    [
        pytest.param("[" * 10_000 + "]" * 10_000, id="deep array"),
        pytest.param('{"data":' * 10_000 + "1" + "}" * 10_000, id="deep object"),
        pytest.param('{"message":' * 900 + "{}" + "}" * 900, id="deep but parsable"),
        pytest.param("word " * 2_000_000, id="10 MB"),
        pytest.param('{"n": ' + "9" * 5000 + "}", id="long number"),
        pytest.param('{"n": NaN, "s": "\\ud800"}', id="not quite JSON"),
        pytest.param("\ud800\x00", id="lone surrogate"),
    ],
)
def test_extreme_values(value, caplog):
    def spoil(agent):
        content = {"gen_ai.input.messages": value, "gen_ai.output.messages": value}
        agent.span("chat", {"gen_ai.operation.name": "chat", **content})
        agent.tool("odd", value, value)

    assert found_after(spoil) == [["repeat"], ["repeat"]]
    assert "loopdetect ignored" not in caplog.text
