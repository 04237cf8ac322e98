"""The text that stands for a call or a result."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from otel_loopdetect.core.values import as_text, parsed

_MAX_VALUES = 200
_MAX_CHARACTERS = 1500


def prose(value: Any) -> str:
    """Only the values: keys and punctuation would make all of a tool's calls look alike."""
    words = " ".join(islice(_leaves(parsed(value), depth=8), _MAX_VALUES))
    return " ".join(words.split())[:_MAX_CHARACTERS]


def _leaves(value: Any, depth: int) -> Iterator[str]:
    if depth and isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item, depth - 1)
    else:
        yield as_text(value)[: 4 * _MAX_CHARACTERS]
