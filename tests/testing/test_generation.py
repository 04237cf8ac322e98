import ast
import io
import runpy
import shutil
import sys
from pathlib import Path

import pytest

import otel_loopdetect
from otel_loopdetect import Config, testing
from otel_loopdetect.cli import main
from tests.outside import ROOT

RECORDINGS = ROOT / "tests/data/recordings"
CLEAN = str(RECORDINGS / "openai_openinference/healthy_batch.jsonl.gz")
POLLING = str(RECORDINGS / "openai_openinference/healthy_poll.jsonl.gz")
LOOPING = str(RECORDINGS / "pydantic_ai/exact_loop.jsonl.gz")
REWORDED = ",".join(
    f"what is the refund policy {ending}"
    for ending in ("", "please", "exactly", "here", "then", "now", "really", "again", "today")
)

pytestmark = pytest.mark.usefixtures("project")


def generate(*arguments):
    return main(["generate-tests", *map(str, arguments)])


def run_in_process(path):
    """Run a generated file's one test, and return the file's names."""
    names = runpy.run_path(str(Path(path).absolute()))
    [test] = [value for name, value in names.items() if name.startswith("test_")]
    test()
    return names


@pytest.mark.parametrize("function", ["run", "run_async", "desk.answer"])
def test_a_generated_test_passes_and_then_fails_once_the_agent_loops(run_pytest, function):
    assert generate(CLEAN, "--run", f"shop:{function}") == 0

    healthy = run_pytest()
    looping = run_pytest(QUERIES="refunds,refunds,refunds")

    assert "1 passed" in healthy.stdout
    assert "1 failed" in looping.stdout
    assert "search was called 3 times with the same arguments" in looping.stdout


def test_a_generated_test_also_fails_on_a_reworded_loop(run_pytest):
    generate(CLEAN, "--run", "shop:run")

    done = run_pytest(QUERIES=REWORDED)

    assert "1 failed" in done.stdout
    assert "Left contains one more item: 'search" in done.stdout


def test_a_test_of_a_recording_moves_with_it_and_fails_when_it_is_replaced(project, run_pytest):
    (project / "old/traces").mkdir(parents=True)
    shutil.copy(CLEAN, "old/traces/refund.jsonl.gz")
    assert generate("old/traces/refund.jsonl.gz", "-o", "old/tests/test_refund.py") == 0
    (project / "old").rename("new")

    assert "1 passed" in run_pytest("new/tests").stdout
    shutil.copy(LOOPING, "new/traces/refund.jsonl.gz")
    assert "1 failed" in run_pytest("new/tests").stdout


def test_the_limits_are_the_recordings_own_counts(capsys):
    assert generate(POLLING) == 0

    assert "python -m pytest test_healthy_poll_no_loops.py" in capsys.readouterr().out
    source = Path("test_healthy_poll_no_loops.py").read_text()
    assert "max_tool_repeats=8,  # in the recording, one call came 8 times" in source
    assert "max_step_repeats=2,  # in the recording, no model output came twice" in source
    run_in_process("test_healthy_poll_no_loops.py")


@pytest.mark.parametrize(
    "recording",
    sorted(RECORDINGS.glob("*/healthy_handoff.jsonl.gz")),
    ids=lambda path: path.parent.name,
)
def test_whatever_is_written_passes(recording):
    is_blind = "no_content" in str(recording)

    assert generate(recording, "-o", "test_it.py") == (2 if is_blind else 0)

    assert Path("test_it.py").exists() is not is_blind
    if not is_blind:
        run_in_process("test_it.py")


def test_the_manuals_examples(run_pytest):
    manual = ROOT / "tests/testing/manual"
    shutil.copy(POLLING, "export.jsonl.gz")
    shutil.copy(manual / "with_plugin.py", "test_with_plugin.py")

    assert generate("export.jsonl.gz", "--run", "shop:run") == 0

    assert Path("test_export_no_loops.py").read_text() in (manual / "generated.py").read_text()
    assert "3 passed" in run_pytest("-p", "otel_loopdetect.testing.plugin").stdout


def test_a_looping_recording_is_declined_with_the_reason(project, capsys):
    assert generate(LOOPING) == 1

    error = capsys.readouterr().err
    assert "search_docs was called 8 times" in error
    assert "No test was written" in error
    assert not list(project.glob("test_*"))


@pytest.mark.parametrize("options", [(), ("--run", "shop:run")])
def test_only_the_public_api_is_used(capsys, options):
    generate(CLEAN, "-o", "-", "--preset", "strict", *options)

    public = {module.__name__: module.__all__ for module in (otel_loopdetect, testing)}
    imports = [
        (node.module, alias.name)
        for node in ast.walk(ast.parse(capsys.readouterr().out))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("otel_loopdetect")
        for alias in node.names
    ]
    assert len(imports) >= 3
    assert all(name in public[module] for module, name in imports)


def test_the_settings_go_into_the_test():
    Path("loops.toml").write_text(
        "[thrash]\nthreshold = 30\n[tools.search_docs]\nthreshold = 50\n"
        '[tools."\\"); 1/0 # {x}\\n\'"]\nvolatile_arguments = ["\\\\", "é\\"\'"]\n',
        encoding="utf-8",
    )
    expected = Config.load("loops.toml")

    assert generate(LOOPING, "--config", "loops.toml", "-o", "test_it.py") == 0

    Path("loops.toml").unlink()
    assert run_in_process("test_it.py")["CONFIG"] == expected


@pytest.mark.parametrize(
    "name",
    [
        '"""; 1÷0; """',
        "a'b\"c\\",
        "line\nraise SystemExit",
        "{source} %s $x",
        "\x1b[2J\u202e",
        "é 日本",
        "\udcff",
        "...",
    ],
    ids=ascii,
)
def test_an_odd_path_stays_text(project, name, capsys):
    shutil.copy(CLEAN, name)

    assert generate(name) == 0

    [test] = project.glob("test_*")
    assert test.read_text().replace("\n", "").isprintable()
    assert capsys.readouterr().out.strip().isprintable()
    assert run_in_process(test)["RECORDING"] == project / name


def test_no_text_of_the_trace_goes_into_the_test(agent, capsys):
    for result in ("one", "two", "three"):
        agent.tool('canary"""\nraise SystemExit', {"canary": "#\n1/0"}, f"canary {result}")
    Path("run.json").write_text("\n".join(span.to_json() for span in agent.finish()))

    assert generate("run.json", "-o", "test_it.py") == 0

    assert "canary" not in Path("test_it.py").read_text()
    run_in_process("test_it.py")


@pytest.mark.parametrize(
    "text", ["shop", "shop:", ":run", "shop:run()", "shop.py:a b", "import:run", "a:b\nc", "a/b:c"]
)
def test_run_takes_plain_names_only(capsys, text):
    with pytest.raises(SystemExit, match="2"):
        generate(CLEAN, "--run", text)

    assert "expected module:function" in capsys.readouterr().err


def test_nothing_is_overwritten_unasked(capsys):
    shutil.copy(CLEAN, "run.gz")
    Path("test_run_no_loops.py").write_text("# mine")

    assert generate("run.gz") == 2
    assert Path("test_run_no_loops.py").read_text() == "# mine"
    assert generate("run.gz", "-o", "run.gz", "--force") == 2
    assert generate("run.gz", "-o", "run.gz/test_it.py") == 2
    assert generate("run.gz", "--force") == 0

    exists, is_recording, unwritable = capsys.readouterr().err.splitlines()
    assert "--force" in exists
    assert "is the recording" in is_recording
    assert "cannot be written" in unwritable
    run_in_process("test_run_no_loops.py")


def test_standard_input_needs_run(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(CLEAN).read_bytes())))

    assert generate("-") == 2
    assert "add --run" in capsys.readouterr().err
    assert generate("-", "--run", "shop:run") == 0
    assert Path("test_agent_no_loops.py").exists()
