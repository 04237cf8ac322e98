"""Drive a run by hand."""

from tests.guard.shop import NOTHING

QUERY = {"q": "refund policy"}
NEWS = "Goods may be sent back within thirty days, and postage is repaid in full."


def attempt(run, tool="search", args=QUERY, **outcome):
    decision = run.check(tool, args)
    if decision.action == "allow":
        run.record(tool, args, **(outcome or {"result": NOTHING}))
    return decision


def actions(run, times, **call):
    return [attempt(run, **call).action for _ in range(times)]
