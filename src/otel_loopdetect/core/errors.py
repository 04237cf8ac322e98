"""Errors that the user can put right. Each message is one line: where, what, the next move."""


class ConfigError(ValueError):
    """A setting is unknown or has a value that cannot be used."""


class InputError(ValueError):
    """A trace file cannot be read."""
