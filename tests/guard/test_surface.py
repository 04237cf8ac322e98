"""The names that a release freezes."""

from dataclasses import fields

import pytest

from otel_loopdetect import Config, guard
from otel_loopdetect.guard import langchain, openai_agents, pydantic_ai, strands

ADAPTERS = (langchain, openai_agents, pydantic_ai, strands)


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_public_names():
    assert guard.__all__ == ["Decision", "GuardedRun", "LoopDetected", "LoopGuard"]
    assert public(guard.LoopGuard()) == {"run", "tool"}
    assert public(guard.LoopGuard().run()) == {
        *("check", "record", "handoff", "model_call", "new_request")
    }
    assert {field.name for field in fields(guard.Decision)} == {
        *("action", "intended", "reason", "message", "finding", "retry_after")
    }


@pytest.mark.parametrize("module", ADAPTERS)
def test_an_adapter_is_one_class_that_takes_a_guard(module):
    [name] = module.__all__

    with pytest.raises(TypeError, match=r"Settings go in LoopGuard\(config\)"):
        getattr(module, name)(Config())
