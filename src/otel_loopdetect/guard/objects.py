"""The application's objects as plain data. The engine compares text, which for some is no guide."""

import re
import weakref
from collections.abc import Callable, Mapping, Set
from dataclasses import fields, is_dataclass
from itertools import count
from typing import Any

from otel_loopdetect.core.values import as_text

_SCALARS = (str, int, float, bytes, type(None))
# By convention, a repr in angle brackets is a label and not the value: <Response [200]>.
_LABEL = re.compile(r"\A<[^\n]*>\Z| at 0x[0-9a-fA-F]+>")

_next_serial = count(1)
_serials: dict[int, int] = {}


class _Opaque(Exception):
    pass


def known(value: Any) -> Any:
    """For a result or a state. None if part of it cannot be seen, as unknown is never equal."""
    try:
        return _plain(value, lambda each: _contents(each, _give_up))
    except (_Opaque, RecursionError):
        return None


def identified(value: Any) -> Any:
    """For arguments. An object that cannot be seen into equals only itself."""
    try:
        return _plain(value, lambda each: _contents(each, serial))
    except RecursionError:
        return None


def masked(value: Any) -> Any:
    """For the model to read. It wrote only the plain data, and an object may hold a secret."""
    try:
        return _plain(value, lambda each: f"<{type(each).__name__}>")
    except RecursionError:
        return None


def serial(value: object) -> int:
    """An address would not do: the next object of a batch takes that of the last."""
    key = id(value)
    if key in _serials:
        return _serials[key]
    try:
        weakref.finalize(value, _serials.pop, key, None)
    except TypeError:
        return next(_next_serial)  # Its end cannot be watched, so it is never the same one.
    return _serials.setdefault(key, next(_next_serial))


def _plain(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, Mapping):
        return {as_text(_plain(key, convert)): _plain(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, convert) for item in value]
    if isinstance(value, Set):
        return sorted(as_text(_plain(item, convert)) for item in value)
    return convert(value)


def _contents(value: Any, if_opaque: Callable[[Any], Any]) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        members = {each.name: getattr(value, each.name, None) for each in fields(value)}
        return _plain(members, lambda each: _contents(each, if_opaque))
    for describe in (repr, str):
        text = describe(value)
        is_abridged = "..." in text and hasattr(value, "shape")  # an array or a data frame
        if not is_abridged and not _LABEL.search(text):
            return text
    return if_opaque(value)


def _give_up(_value: object) -> Any:
    raise _Opaque
