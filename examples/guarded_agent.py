"""A hand-written agent loop under the guard, with a model that never takes a hint."""

from otel_loopdetect import LoopDetected, LoopGuard


def ask_model(history):
    return "find_order", {"number": "A-1042"}


def find_order(number):
    return f"There is no order {number}."


TOOLS = {"find_order": find_order}
guard = LoopGuard()
history = []

try:
    with guard.run() as run:
        while True:
            with run.model_call():
                tool, args = ask_model(history)
            decision = run.check(tool, args)
            if decision.action == "allow":
                result = TOOLS[tool](**args)
                run.record(tool, args, result=result)
            else:
                result = decision.message
            history.append(result)
except LoopDetected as halt:
    print(history[3])
    print(f"\n{halt} Verdict: {halt.verdict}.")
