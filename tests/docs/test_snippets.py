import re
import sys
import textwrap

import pytest

from otel_loopdetect import Config
from tests.docs.markdown import BLOCKS, PAGES, prose, standalone
from tests.outside import ROOT


@pytest.mark.parametrize("block", standalone("python", "py"), ids=str)
def test_python_runs(block, run, tmp_path):
    is_test = re.search(r"^(async )?def test_", block.text, re.MULTILINE)
    (tmp_path / "snippet.py").write_text(block.text)

    done = run(sys.executable, *(["-m", "pytest"] if is_test else []), "snippet.py")

    assert done.returncode == 0, done.stdout
    assert "loopdetect ignored" not in done.stdout  # a fault that the error boundary hid


@pytest.mark.parametrize("block", standalone("toml"), ids=str)
def test_toml_is_a_valid_config(block, tmp_path):
    (tmp_path / "loopdetect.toml").write_text(block.text)

    assert isinstance(Config.load(tmp_path / "loopdetect.toml"), Config)


@pytest.mark.parametrize("block", [block for block in BLOCKS if block.source], ids=str)
def test_an_excerpt_matches_its_file(block):
    lines = (ROOT / block.source).read_text().splitlines(keepends=True)
    size = block.text.count("\n")

    stretches = ("".join(lines[start : start + size]) for start in range(len(lines)))

    assert block.text.strip()
    assert block.text in map(textwrap.dedent, stretches), f"not in {block.source}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_block_escapes_these_tests(page):
    assert not re.findall(r"^[ >]*(?:```|~~~|<!-- from:).*", prose(page), re.MULTILINE)
