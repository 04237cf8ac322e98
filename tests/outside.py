"""Data and programs that live outside the checkout. Without them a test skips; in CI it fails."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "otel-loopdetect"


def shared(name):
    """A folder of real data that the project may read but not redistribute."""
    if not (SHARED / name).exists():
        pytest.skip(f"needs the data in ../shared/{name}")
    return SHARED / name


def cached(name, made_by):
    """A program or environment that one of the project's scripts builds into the cache."""
    if not (CACHE / name).exists():
        pytest.skip(f"needs {name}: run {made_by}")
    return CACHE / name
