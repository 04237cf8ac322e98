import runpy

from tests.outside import ROOT


def test_the_example_prints_the_refusal_that_the_docs_show(capsys):
    runpy.run_path(ROOT / "examples/guarded_agent.py")

    refusal, halt = capsys.readouterr().out.split("\n\n")

    assert refusal in (ROOT / "docs/guard.md").read_text()
    assert halt.endswith("Verdict: unknown.\n")
