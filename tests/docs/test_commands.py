import shutil

import pytest

from otel_loopdetect import cli
from tests.docs.markdown import Block, standalone
from tests.docs.shell import Command, commands_in, shows
from tests.outside import ROOT

# A line with any other program on it is not run, and neither is a server.
_RUNNABLE = {"loopdetect", "cat", "grep", "gzip", "head", "tail", "wc", "zcat"}
_BLOCKS = [
    block
    for block in standalone("sh", "bash", "shell", "console")
    if any("loopdetect " in command.line for command in commands_in(block))
]


@pytest.mark.parametrize("block", _BLOCKS, ids=str)
def test_commands_work_as_shown(block, run, tmp_path):
    status = None
    for command in commands_in(block):
        if command.line == "echo $?" and status is not None and command.shown:
            assert command.shown == str(status)
        status = None
        programs = command.programs
        ours = [parse(words[1:]) for words in programs if words[0] == "loopdetect"]
        if not ours or any(words[0] not in _RUNNABLE or "serve" in words for words in programs):
            continue
        inputs = [name for arguments in ours for name in inputs_of(arguments)]
        inputs += [word for words in programs if words[0] != "loopdetect" for word in files(words)]
        missing = [name for name in inputs if not provide(name, block, tmp_path)]
        if missing and not command.shown:
            continue

        done = run("bash", "-c", command.line)

        status = done.returncode
        if command.shown:
            assert shows(command.shown, done.stdout), f"$ {command.line}\n{done.stdout}"
        else:
            may_find_a_loop = any("scan" in words for words in programs)
            assert status in (0, int(may_find_a_loop)), f"$ {command.line}\n{done.stdout}"


def parse(words):
    try:
        return vars(cli._parser(words).parse_args(words))
    except SystemExit as leaving:
        status = leaving.code
    assert status == 0, f"not valid: loopdetect {' '.join(words)}"
    return {}


def inputs_of(arguments):
    names = [*arguments.get("paths", ()), arguments.get("recording"), arguments.get("config")]
    return [str(name) for name in names if name and name != "-"]


def files(words):
    return [word for word in words[1:] if ".json" in word]


def provide(name, block, folder):
    """Whether the reader has this file: made earlier, the page's last config, or the project's."""
    path = folder / name
    if path.exists() or not path.resolve().is_relative_to(folder):
        return path.resolve().is_relative_to(folder)
    configs = [each for each in standalone("toml") if each.page == block.page]
    above = [each for each in configs if each.line < block.line]
    if path.suffix == ".toml" and above:
        path.write_text(above[-1].text)
    elif (ROOT / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, path)
    return path.exists()


def test_a_line_is_split_into_its_programs():
    line = 'A=1 loopdetect scan "a b" --format json 2>&1 | head -3 > out # why'

    assert Command(line).programs == [
        ["loopdetect", "scan", "a b", "--format", "json"],
        ["head", "-3"],
    ]


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        ("$ loopdetect scan demo.jsonl\nLOOP repeat: …\n...\n$ echo $?\n1\n", True),
        ("$ loopdetect scan demo.jsonl\nLOOP repeat: …\n", False),
        ("$ loopdetect scan demo.jsonl\nLOOP cycle: …\n...\n", False),
        ("$ loopdetect scan demo.jsonl\n$ echo $?\n0\n", False),
        ("$ loopdetect scan demo.jsonl --preset lax\n", False),
        ("$ loopdetect scan yours.jsonl\n", True),
        ("$ loopdetect scan yours.jsonl\nLOOP repeat: …\n...\n", False),
        ("$ loopdetect serve --no-such-flag\n", False),
    ],
)
def test_a_wrong_page_would_be_caught(text, is_right, run, tmp_path):
    block = Block(ROOT / "README.md", 1, "console", text, None)
    if is_right:
        test_commands_work_as_shown(block, run, tmp_path)
    else:
        with pytest.raises(AssertionError):
            test_commands_work_as_shown(block, run, tmp_path)
