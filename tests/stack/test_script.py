"""scripts/stack, as a user runs it."""

import os
import re
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from scripts.stacklib.services import free_address
from tests.outside import ROOT
from tests.stack import documented
from tests.stack.parts import eventually, hosts_in_use, part

SCRIPT = [sys.executable, ROOT / "scripts/stack"]


def up(**ports):
    for needed in ("collector", "jaeger"):
        part(needed)
    free = {name: free_address().split(":")[1] for name in ("grpc", "http", "backend")}
    flags = [f"--{name}-port={port}" for name, port in (free | ports).items()]
    return [*SCRIPT, "up", "--backend", "jaeger", *flags]


def test_up_shows_a_loop_and_leaves_nothing_running():
    with subprocess.Popen(up(), stdout=subprocess.PIPE, text=True) as script:
        try:
            said = ""
            for line in script.stdout:
                said += line
                if "Ctrl-C" in line:
                    break
            looping = re.search(r"looping trace, (\w+)", said)[1]
            command, address = re.search(r"(curl -G http://([\d.:]+).*)", said).groups()

            found = eventually(lambda: documented.run_curl(command, address)["data"])

            assert [trace["traceID"].zfill(32) for trace in found] == [looping]
            assert hosts_in_use(script.pid) == {"127.0.0.1"}
            children = psutil.Process(script.pid).children(recursive=True)
        finally:
            script.send_signal(signal.SIGINT)

    assert script.returncode == 0
    assert [child.is_running() for child in children] == [False] * 3


def test_up_names_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = subprocess.run(up(http=port), capture_output=True, text=True, timeout=120)

    assert ran.returncode == 1
    assert ran.stderr == f"Cannot start collector: something else listens on 127.0.0.1:{port}.\n"


@pytest.fixture
def install(tmp_path):
    """Runs with an empty cache, and with nothing on PATH but what is in `tmp_path`."""

    def run(*parts):
        environment = os.environ | {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
        command = [*SCRIPT, "install", *parts]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def test_install_names_every_missing_tool_before_it_builds_anything(install, tmp_path):
    ran = install()

    assert ran.returncode == 1
    assert "collector needs Go 1.26" in ran.stderr
    assert "node needs Node.js 20" in ran.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_failed_build_shows_why_and_is_tried_again_but_a_finished_one_is_not(install, tmp_path):
    npm = tmp_path / "npm"
    npm.write_text("#!/bin/sh\necho the disk is full; exit 1")
    npm.chmod(0o755)
    failed = install("node")
    npm.write_text("#!/bin/sh\n")

    assert failed.returncode == 1
    assert "the disk is full" in failed.stderr
    assert "Built node" in install("node").stdout
    assert install("node").stdout == ""


def test_install_lists_the_parts_when_one_is_misspelt(install):
    ran = install("jeager")

    assert ran.returncode == 2
    assert "no part is named 'jeager': choose from collector, jaeger" in ran.stderr
