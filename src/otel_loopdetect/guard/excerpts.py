"""Short, single-line quotes of the application's text."""

from typing import Any

from otel_loopdetect.core.values import as_text

_LENGTH = 160


def excerpt(value: Any) -> str:
    text = " ".join(as_text(value).lstrip()[: 4 * _LENGTH].split())
    # Model clients cannot send a lone surrogate.
    text = text.encode(errors="replace").decode()
    return text if len(text) <= _LENGTH else text[: _LENGTH - 1] + "…"
