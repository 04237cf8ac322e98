"""A piece of OTLP/JSON that is small enough to load whole, as protobuf."""

import base64
import json
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import orjson
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from otel_loopdetect.otlp.wire import Malformed

_ID_SIZES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
_SURROGATE = re.compile("[\ud800-\udfff]")

_Convert = Callable[[Any], Any]


def load(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    # A JavaScript SDK that cuts a value inside an emoji sends half of it, which orjson refuses.
    try:
        return json.loads(str(text, "utf-8", "replace"))
    except json.JSONDecodeError as error:
        raise Malformed(f"invalid JSON: {error.msg}") from None
    except ValueError:
        raise Malformed("invalid JSON: a number is too long") from None


def encode(value: Any, descriptor: Any) -> bytes:
    arguments = _arguments(value, descriptor)
    try:
        return GetMessageClass(descriptor)(**arguments).SerializeToString()
    except (TypeError, ValueError):
        raise Malformed(f"a value in {descriptor.name} does not fit its field") from None


def field_named(key: str, descriptor: Any) -> Any:
    """None if the key is unknown."""
    known = _fields(descriptor).get(key)
    return known and descriptor.fields_by_name[known[0]]


def _arguments(value: Any, descriptor: Any) -> dict[str, Any]:
    if type(value) is not dict:
        raise Malformed(f"{descriptor.name} must be a JSON object")
    known = _fields(descriptor)
    arguments = {}
    for key, item in value.items():
        if item is not None and key in known:
            name, convert = known[key]
            try:
                arguments[name] = convert(item)
            except Malformed:
                raise
            except (TypeError, ValueError, OverflowError, KeyError):
                expected = _expected(descriptor.fields_by_name[name])
                raise Malformed(f"{key} in {descriptor.name} must be {expected}") from None
    return arguments


@cache
def _fields(descriptor: Any) -> dict[str, tuple[str, _Convert]]:
    """By JSON key. Like the Collector, we also take the names as the .proto files spell them."""
    known = {}
    for field in descriptor.fields:
        convert = _converter(field)
        entry = field.name, _each(convert) if is_repeated(field) else convert
        known[field.json_name] = known[field.name] = entry
    return known


def is_repeated(field: Any) -> bool:
    if hasattr(field, "is_repeated"):
        return bool(field.is_repeated)
    return bool(field.label == field.LABEL_REPEATED)  # protobuf before 6


def _expected(field: Any) -> str:
    if is_repeated(field):
        return "an array of valid items"
    if field.name in _ID_SIZES:
        return f"{2 * _ID_SIZES[field.name]} hex digits"
    names = {
        FieldDescriptor.TYPE_STRING: "a string",
        FieldDescriptor.TYPE_BYTES: "base64",
        FieldDescriptor.TYPE_BOOL: "true or false",
        FieldDescriptor.TYPE_DOUBLE: "a number",
    }
    return names.get(field.type, "an integer")


def _converter(field: Any) -> _Convert:
    if (nested := field.message_type) is not None:
        return lambda value: _arguments(value, nested)
    if field.enum_type is not None:
        names = {value.name: value.number for value in field.enum_type.values}
        return lambda value: names[value] if value in names else _integer(value)
    if field.name in _ID_SIZES:
        return lambda value: _id(value, _ID_SIZES[field.name])
    converters: dict[int, _Convert] = {
        FieldDescriptor.TYPE_STRING: utf8,
        FieldDescriptor.TYPE_BYTES: from_base64,
        FieldDescriptor.TYPE_BOOL: _boolean,
        FieldDescriptor.TYPE_DOUBLE: float,
    }
    return converters.get(field.type, _integer)


def _each(convert: _Convert) -> _Convert:
    def convert_all(items: Any) -> list[Any]:
        if type(items) is not list:
            raise TypeError
        return [convert(item) for item in items]

    return convert_all


def utf8(value: Any) -> bytes:
    try:
        return str.encode(value)
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", value).encode()


def _id(value: Any, size: int) -> bytes:
    decoded = bytes.fromhex(value)
    if len(decoded) not in (0, size):
        raise ValueError
    return decoded


def from_base64(value: Any) -> bytes:
    standard = str.rstrip(value, "=").replace("-", "+").replace("_", "/")
    return base64.b64decode(standard + "=" * (-len(standard) % 4), validate=True)


def _boolean(value: Any) -> bool:
    if type(value) is not bool:
        raise TypeError
    return value


def _integer(value: Any) -> int:
    if type(value) is bool or (type(value) is float and not value.is_integer()):
        raise TypeError
    return int(value)
