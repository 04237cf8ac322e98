"""The Dockerfile, Compose file and Kubernetes manifest: checked, but run by no container engine."""

import json
import re
import subprocess
import sys
import tomllib

import pytest
import yaml

from scripts.stacklib.services import CONFIGS, free_address
from tests.outside import ROOT
from tests.stack.parts import eventually, fetch, part
from tests.stack.traffic import looping_run, send

DOCKERFILE = (CONFIGS / "Dockerfile").read_text()
COMPOSE = yaml.safe_load((CONFIGS / "compose.yaml").read_text())["services"]
POD = yaml.safe_load((CONFIGS / "kubernetes.yaml").read_text())["spec"]["template"]["spec"]

KUBERNETES = "venv/bin/kubernetes-validate --strict --kubernetes-version"


@pytest.mark.parametrize(
    ("file", "installed", "checker", "word"),
    [
        ("Dockerfile", "node", "node_modules/.bin/dockerfile-utils lint", "EXPOSE"),
        (
            "compose.yaml",
            "schemas",
            "venv/bin/check-jsonschema --builtin-schema vendor.compose-spec",
            "read_only",
        ),
        ("kubernetes.yaml", "schemas", f"{KUBERNETES} 1.29", "startupProbe"),
        ("kubernetes.yaml", "schemas", f"{KUBERNETES} 1.37", "startupProbe"),
    ],
    ids=["Dockerfile", "Compose", "Kubernetes 1.29", "Kubernetes 1.37"],
)
def test_the_file_passes_its_check_and_a_misspelling_fails(
    file, installed, checker, word, tmp_path
):
    program, *flags = checker.split()
    misspelt = tmp_path / file
    misspelt.write_text((CONFIGS / file).read_text().replace(word, word[:-1]))

    shipped, broken = (
        subprocess.run([part(installed) / program, *flags, path], capture_output=True, text=True)
        for path in (CONFIGS / file, misspelt)
    )

    assert shipped.returncode == 0, shipped.stdout + shipped.stderr
    assert broken.returncode != 0
    assert word[:-1] in broken.stdout + broken.stderr


def test_the_image_copies_all_that_the_package_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = re.findall(r"^COPY (?!--from)(.*)", DOCKERFILE, re.MULTILINE)

    copied = {source for line in lines for source in line.split()[:-1]}

    assert copied == {"pyproject.toml", "src", project["readme"], *project["license-files"]}


def test_compose_sets_the_variables_that_its_collector_config_reads():
    read = set(re.findall(r"\$\{env:(\w+)", (CONFIGS / "basic.yaml").read_text()))

    assert set(COMPOSE["collector"]["environment"]) == read


@pytest.mark.parametrize(
    "arguments",
    [
        json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1]),
        COMPOSE["loopdetect"]["command"],
        POD["initContainers"][0]["args"],
    ],
    ids=["Dockerfile", "compose.yaml", "kubernetes.yaml"],
)
def test_the_container_command_serves_once_its_addresses_are_local(stack, sink, arguments):
    grpc, http = free_address(), free_address()
    local = {r"grpc://.*": sink.url, r"[\d.]+:4317$": grpc, r"[\d.]+:4318$": http}
    for pattern, address in local.items():
        arguments = [re.sub(pattern, address, argument) for argument in arguments]
    command = [sys.executable, "-m", "otel_loopdetect", *arguments]
    sidecar = stack.run("sidecar", command, {}, grpc=grpc, http=http).ready()

    fetch(sidecar, POD["initContainers"][0]["livenessProbe"]["httpGet"]["path"])
    send(sidecar, looping_run())

    eventually(lambda: "repeat" in sidecar.log.read_text())
