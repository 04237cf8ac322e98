import random
import uuid

from otel_loopdetect import scan

_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]


def prose(seed, words=60):
    """Text that shares next to nothing with that of another seed."""
    chance = random.Random(str(seed))
    return " ".join("".join(chance.choices(_SYLLABLES, k=3)) for _ in range(words))


def names(count):
    return prose("names", count).split()


def fresh_id(seed):
    return uuid.UUID(int=random.Random(str(seed)).getrandbits(128), version=4)


def findings(agent, config=None):
    return scan(agent.spans, config).findings


def loops(agent, config=None):
    return [finding for finding in findings(agent, config) if finding.severity == "loop"]


def kinds(agent, config=None):
    return [finding.kind for finding in loops(agent, config)]


def position(agent, span_id, operation="execute_tool"):
    """Which of the agent's spans of one operation this is, from 1, in the order they started."""
    spans = [span for span in agent.spans if span.name.startswith(operation)]
    spans.sort(key=lambda span: span.start_time)
    return [f"{span.context.span_id:016x}" for span in spans].index(span_id) + 1
