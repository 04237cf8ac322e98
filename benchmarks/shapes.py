"""Made-up traffic that fills the detector's tables. No root span ever ends.

A shape yields trees, in the form of `application.as_tree`, whose roots have no end time. Trees
with the same trace id are parts of one trace.
"""

import json
import random
from itertools import count, cycle

from benchmarks.histories import genai_call
from otel_loopdetect.core.span import SpanRecord

_SECOND = 10**9
_ROOT_ID = "f" * 16


class _Maker:
    def __init__(self):
        self._ids = count(1)
        self._now_ns = 1_800_000_000 * _SECOND
        self._random = random.Random(0)
        self._words = [self._random.randbytes(3).hex() for _ in range(5000)]

    def text(self, words):
        return " ".join(self._random.choices(self._words, k=words))

    def span(self, attributes, children=()):
        # Close together, so that no run is dropped for being idle.
        self._now_ns += _SECOND // 100
        start_ns = children[0][0].start_ns - 1 if children else self._now_ns - _SECOND // 200
        name, span_id = attributes["gen_ai.operation.name"], f"{next(self._ids):016x}"
        record = SpanRecord("", span_id, "", name, start_ns, self._now_ns, attributes)
        return record, list(children)

    def tool(self, name, arguments, result, call_id=None):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id or f"call_{next(self._ids):020x}",
            "gen_ai.tool.call.arguments": arguments,
            "gen_ai.tool.call.result": result,
        }
        return self.span(attributes)

    def model(self, output):
        return self.span({"gen_ai.operation.name": "chat", "gen_ai.output.messages": output})

    def turn(self, name, arguments, result):
        """Two steps: a model asks for a call, and it is made."""
        call_id = f"call_{next(self._ids):020x}"
        asking = self.model(json.dumps([genai_call(call_id, name, arguments)]))
        return [asking, self.tool(name, arguments, result, call_id)]

    def novel_call(self, name="search", words=40):
        return name, json.dumps({"query": self.text(words)}), self.text(3 * words)

    def agent(self, name, children):
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        return self.span(attributes, children)

    def trace(self, number, children):
        root = SpanRecord(f"{number + 1:032x}", _ROOT_ID, "", "run", children[0][0].start_ns, 0, {})
        _adopt(root, children)
        return root, children


def _adopt(parent, children):
    for record, grandchildren in children:
        record.trace_id, record.parent_id = parent.trace_id, parent.span_id
        _adopt(record, grandchildren)


def ended_spans(tree):
    """Children before their parents, as an exporter sends them."""
    for record, children in tree:
        yield from ended_spans(children)
        if record.end_ns:
            yield record


def many_traces(plan):
    make = _Maker()
    for number in range(plan.sized(25_000)):
        yield make.trace(number, make.turn(*make.novel_call()))


def long_traces(plan):
    make = _Maker()
    for number in range(plan.sized(200)):
        calls = [make.novel_call(f"tool_{step % 50}", words=150) for step in range(100)]
        yield make.trace(number, [span for call in calls for span in make.turn(*call)])


def many_agents(plan):
    make = _Maker()
    total = plan.sized(20_000)
    for number in range(total):
        agent = make.agent(f"agent {number}", [make.tool(*make.novel_call())])
        # Half are in one trace, and the rest a hundred to a trace.
        yield make.trace(0 if number < total // 2 else number // 100, [agent])


def huge_results(plan):
    """Of about 1 MB: prose, JSON of many small parts, and text of four bytes a character."""
    make = _Maker()
    rows = json.dumps([{"id": n, "tags": [[], {}]} for n in range(35_000)])
    bodies = cycle([make.text(150_000), rows, "\N{PACKAGE}" + make.text(150_000)])
    for number in range(plan.sized(240, 3)):
        body = next(bodies).replace("1", str(number), 1)
        yield make.trace(number // 8, make.turn("read", json.dumps({"part": number}), body))


def huge_names(plan):
    make = _Maker()
    long = make.text(10_000)
    for number in range(plan.sized(3000)):
        name = f"{number} {long}"
        calls = [make.tool(name, "{}", "no matches", f"{name} {n}") for n in range(4)]
        yield make.trace(number, [make.agent(name, calls)])


def many_loops(plan):
    make = _Maker()
    total = plan.sized(15_000)
    for number in range(total):
        call = make.novel_call()
        # A fifth are in one trace, and the rest in one each.
        trace = 0 if number < total // 5 else number
        yield make.trace(trace, [make.tool(*call) for _ in range(4)])


def real_calls(calls, traces, steps):
    """The given tool calls, over and over, in traces of so many steps."""
    make, calls = _Maker(), cycle(calls)
    for number in range(traces):
        for _ in range(steps // 10):
            yield make.trace(number, [span for _ in range(5) for span in make.turn(*next(calls))])


HOSTILE = {
    "many traces": many_traces,
    "long traces": long_traces,
    "many agents": many_agents,
    "huge results": huge_results,
    "huge names": huge_names,
    "many loops": many_loops,
}
