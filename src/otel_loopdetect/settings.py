"""Read settings from a TOML file and the environment."""

import os
from dataclasses import fields, is_dataclass
from typing import Any, Literal, get_origin

from otel_loopdetect.core.config import Config
from otel_loopdetect.core.errors import ConfigError
from otel_loopdetect.core.validation import unknown

ConfigSource = Config | str | os.PathLike[str] | None

_PREFIX = "OTEL_LOOPDETECT_"
_FILE_VARIABLE = _PREFIX + "CONFIG"
_MAX_FILE_BYTES = 1 << 20


def load_config(source: ConfigSource = None, *, preset: str | None = None) -> Config:
    """A Config is used as it is. Otherwise `preset` beats the variables, which beat the file."""
    if isinstance(source, Config):
        return source
    if source is not None and not isinstance(source, str | os.PathLike):
        raise ConfigError(f"config must be a Config or a path, not {type(source).__name__}")
    settings = _named_file_settings() if source is None else _file_settings(os.fspath(source))
    _merge(settings, _variable_settings())
    if preset is not None:
        settings["preset"] = preset
    return Config(**settings)


def _named_file_settings() -> dict[str, Any]:
    path = os.environ.get(_FILE_VARIABLE, "").strip()
    try:
        return _file_settings(path) if path else {}
    except ConfigError as error:
        raise ConfigError(f"{_FILE_VARIABLE}: {error}") from None


def _file_settings(path: str) -> dict[str, Any]:
    import tomllib

    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise ConfigError("larger than 1 MiB, so not a settings file")
        # Windows PowerShell saves UTF-16, and Notepad a byte-order mark.
        encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        settings = tomllib.loads(data.decode(encoding))
        Config(**settings)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path}: not valid TOML: nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: not valid TOML: {error}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
    return settings


def _variable_settings() -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, text in os.environ.items():
        if not name.startswith(_PREFIX) or name == _FILE_VARIABLE or not text.strip():
            continue
        if name.startswith(_PREFIX + "TOOLS"):
            raise ConfigError(
                f"{name}: not a variable. Per-tool settings go in a TOML file, "
                f"which {_FILE_VARIABLE} can name."
            )
        known = _variables()
        if name not in known:
            raise unknown("environment variable", name, [*known, _FILE_VARIABLE])
        keys, kind = known[name]
        setting: Any = _typed(text.strip(), kind)
        for key in reversed(keys):
            setting = {key: setting}
        try:
            Config(**setting)
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None
        _merge(settings, setting)
    return settings


def _variables() -> dict[str, tuple[tuple[str, ...], object]]:
    """Each variable's name, with its place in the settings and its type."""
    places: dict[tuple[str, ...], object] = {("preset",): Literal["default", "strict"]}
    for section in fields(Config):
        if is_dataclass(section.default):
            for key in fields(section.default):
                places[section.name, key.name] = key.type
        elif section.name != "tools":
            places[(section.name,)] = section.type
    return {_PREFIX + "_".join(keys).upper(): (keys, kind) for keys, kind in places.items()}


def _typed(text: str, kind: object) -> object:
    """The text as the setting's type, or unchanged for Config to refuse."""
    if kind is str:
        return text
    if get_origin(kind) is Literal:
        return text.lower()  # as in OpenTelemetry's own variables
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}.get(text.lower(), text)
    try:
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    except ValueError:
        return text


def _merge(settings: dict[str, Any], over: dict[str, Any]) -> None:
    for key, value in over.items():
        settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
