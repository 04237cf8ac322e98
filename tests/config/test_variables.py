import dataclasses

import pytest

from otel_loopdetect import Config, ConfigError, LoopDetectProcessor, scan
from tests.config.test_files import STORED
from tests.scripted import ScriptedAgent


@pytest.fixture
def export(monkeypatch):
    def export(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_LOOPDETECT_{name}", str(value))

    return export


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "loopdetect.toml"
    path.write_text('preset = "strict"\n[near_duplicate]\nthreshold = 7\nseverity = "warning"')
    return path


def test_every_key_but_tools_has_a_variable(export):
    wanted = dataclasses.replace(Config.load(STORED[0]), tools={})
    for name, value in dataclasses.asdict(wanted).items():
        if isinstance(value, dict):
            export(**{f"{name}_{key}".upper(): each for key, each in value.items()})
        elif name != "tools":
            export(**{name.upper(): value})

    assert Config.load() == wanted


def test_a_variable_beats_the_file_which_beats_its_preset(export, file):
    export(NEAR_DUPLICATE_THRESHOLD=9)

    settings = Config.load(file).near_duplicate

    assert (settings.threshold, settings.severity, settings.similarity) == (9, "warning", 0.6)


def test_a_preset_from_a_variable_lies_under_the_files_keys(export, file):
    export(PRESET="default")

    settings = Config.load(file).near_duplicate

    assert (settings.threshold, settings.similarity) == (7, 0.5)


def test_a_variable_names_the_file_unless_the_caller_does(export, file):
    export(CONFIG=file)

    assert Config.load().near_duplicate.threshold == 7
    assert Config.load(STORED[0]).near_duplicate.threshold == 6


def test_front_ends_read_the_variables_unless_given_a_config(export):
    export(REPEAT_THRESHOLD=2)
    live = []
    agent = ScriptedAgent(LoopDetectProcessor(on_finding=live.append))
    for _ in range(2):
        agent.tool("search", {"q": "refund policy"}, "no matches")

    assert [finding.threshold for finding in (*live, *scan(agent.spans).findings)] == [2, 2]
    assert scan(agent.spans, Config()).findings == ()


def test_an_empty_variable_is_unset(export):
    export(CONFIG=" ", PRESET="", REPEAT_THRESHOLD=" ")

    assert Config.load() == Config()


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("LANGFUSE_ALIASES", "TRUE", {"langfuse_aliases": True}),
        ("PROGRESS_AWARE", "0", {"progress_aware": False}),
        ("REPEAT_THRESHOLD", " 4\r", {"repeat": {"threshold": 4}}),
        ("REPEAT_THRESHOLD", "+4", {"repeat": {"threshold": 4}}),
        ("NEAR_DUPLICATE_SIMILARITY", "1", {"near_duplicate": {"similarity": 1}}),
        ("CYCLE_SEVERITY", "OFF", {"cycle": {"severity": "off"}}),
        ("PRESET", "Strict", {"preset": "strict"}),
        ("ATTRIBUTES_TOOL_NAME", "App.Tool", {"attributes": {"tool_name": "App.Tool"}}),
    ],
)
def test_values_as_people_type_them(export, name, text, settings):
    export(**{name: text})

    assert Config.load() == Config(**settings)


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("REPEAT_TRESHOLD", "4", 'Did you mean "OTEL_LOOPDETECT_REPEAT_THRESHOLD"?'),
        ("REPEAT_THRESHOLD", "many", "must be a whole number of 2 or more, not 'many'"),
        ("REPEAT_THRESHOLD", "2.5", "must be a whole number of 2 or more, not 2.5"),
        ("NEAR_DUPLICATE_SIMILARITY", "0,6", "must be a number from 0.05 to 1, not '0,6'"),
        ("LANGFUSE_ALIASES", "maybe", "must be true or false"),
        ("PRESET", "lax", "Choose from: default, strict."),
        ("TOOLS_SEARCH_POLLER", "true", "Per-tool settings go in a TOML file"),
        ("CONFIG", "missing.toml", "missing.toml: cannot be read"),
    ],
)
def test_a_bad_variable_is_named(export, name, text, problem):
    export(**{name: text})

    with pytest.raises(ConfigError) as refusal:
        Config.load()

    assert f"OTEL_LOOPDETECT_{name}" in str(refusal.value)
    assert problem in str(refusal.value)
