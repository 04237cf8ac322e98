"""The arguments, results and messages that a page shows, within a budget."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from otel_loopdetect.core.values import as_text, canonical, parsed

_LONGEST = 6000
_SHORTEST = 60
# Controls, lone surrogates, and the marks that hide or reorder text.
_UNSHOWABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff]"
)


class Texts:
    """One trace's distinct values. Steps refer to them by position, so a repeat costs nothing."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._positions: dict[bytes, int] = {}

    def add(self, value: Any) -> int | None:
        whole = None if value is None else canonical(parsed(value))
        if whole is None:
            return None
        if whole not in self._positions:
            self._positions[whole] = len(self.texts)
            self.texts.append(readable(value))
        return self._positions[whole]


def readable(value: Any) -> str:
    """An object as a line for each key, so that text inside it keeps its own lines."""
    value = parsed(value)
    if isinstance(value, Mapping) and value:
        pairs = ((key, value[key]) for key in sorted(value, key=str))
        return "\n".join(
            f"{key}: {'null' if item is None else as_text(item)}" for key, item in pairs
        )
    if isinstance(value, list | tuple) and value and all(isinstance(e, Mapping) for e in value):
        return "\n".join(map(as_text, value))
    return as_text(value)


def shortened(text: str, limit: int) -> str:
    """The start and the end, where a long result tends to have its verdict."""
    if len(text) > limit:
        tail = limit // 4
        gap = f"\n[… {len(text) - limit:,} characters left out …]\n"
        if len(text) > limit + len(gap):
            text = text[: limit - tail] + gap + text[-tail:]
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def length_limit(tables: Iterable[Texts], budget: int) -> int:
    """The greatest length to which every value can be shown within `budget` characters."""
    lengths = sorted(len(text) for table in tables for text in table.texts)
    for shown, length in enumerate(lengths):
        share = budget // (len(lengths) - shown)
        if length > share:
            return max(_SHORTEST, min(_LONGEST, share))
        budget -= length
    return _LONGEST
