"""OTLP/JSON to protobuf, strictly and in bounded memory.

Protobuf's own `json_format` reads the hex ids as base64, is slow, and needs the whole document as
Python objects, which take ten to thirty times its size. Here a large document is cut into values
small enough to load, and their encodings are joined: in protobuf, that merges them.
"""

import base64
import codecs
import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import orjson
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import EncodeError, Message
from google.protobuf.message_factory import GetMessageClass

from otel_loopdetect.otlp.wire import Malformed, TooLarge, Writer

MAX_STRING = 8 << 20
_LOADED_AT_ONCE = 256 << 10
_MAX_PIECES = 300_000
_MAX_DEPTH = 100
_ID_SIZES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
_SPACE = rb"[ \t\r\n]*+"
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_SURROGATE = re.compile("[\ud800-\udfff]")

_Convert = Callable[[Any], Any]


def json_to_protobuf(document: bytes, kind: type[Message]) -> bytes:
    """Unknown keys are left out, as OTLP asks: they have no field number to go under."""
    try:
        if len(document) <= _LOADED_AT_ONCE:
            return _encode(_load(document), kind.DESCRIPTOR)
        return _LargeDocument(document).encode(kind.DESCRIPTOR)
    except (RecursionError, EncodeError):
        raise Malformed("the JSON is nested too deeply") from None


class _LargeDocument:
    def __init__(self, text: bytes) -> None:
        self._text = text
        self._result = Writer()
        self._pieces = 0

    def encode(self, descriptor: Any) -> bytes:
        whole = _patterns()["document"].fullmatch(self._text)
        if whole is None:
            raise Malformed(f"the body is not a JSON object of at most {_MAX_DEPTH} levels")
        self._object(*whole.span("value"), descriptor)
        return self._result.getvalue()

    def _object(self, start: int, end: int, descriptor: Any) -> None:
        if end - start <= _LOADED_AT_ONCE or self._text[start] != ord("{"):
            self._result.write(_encode(self._small(start, end), descriptor))
            return
        for member in self._parts("member", start, end):
            key = self._small(*member.span("key"))
            first, last = member.span("value")
            if key not in _fields(descriptor):
                continue
            field = descriptor.fields_by_name[_fields(descriptor)[key][0]]
            if last - first > _LOADED_AT_ONCE and _is_repeated(field):
                self._array(first, last, field)
            elif last - first > _LOADED_AT_ONCE and field.message_type is not None:
                self._nested(first, last, field)
            else:
                self._result.write(_encode({key: self._small(first, last)}, descriptor))

    def _array(self, start: int, end: int, field: Any) -> None:
        if self._text[start] != ord("["):
            raise Malformed(f"{field.json_name} must be an array")
        for item in self._parts("item", start, end):
            if field.message_type is not None:
                self._nested(*item.span("value"), field)
            else:
                items = [self._small(*item.span("value"))]
                self._result.write(_encode({field.name: items}, field.containing_type))

    def _nested(self, start: int, end: int, field: Any) -> None:
        opening = self._result.tell()
        self._object(start, end, field.message_type)
        self._result.enclose(opening, field.number)

    def _parts(self, pattern: str, start: int, end: int) -> Iterator[re.Match[bytes]]:
        if self._text[end - 1] != {"member": ord("}"), "item": ord("]")}[pattern]:
            raise Malformed(f"invalid JSON at byte {end - 1}")
        at = start + 1
        if _patterns()["space"].fullmatch(self._text, at, end - 1):
            return
        while True:
            part = _patterns()[pattern].match(self._text, at, end - 1)
            if part is None:
                raise Malformed(f"invalid JSON after byte {at}")
            self._pieces += 1
            if self._pieces > _MAX_PIECES:
                raise TooLarge(f"a JSON request may hold {_MAX_PIECES:,} items: send fewer")
            yield part
            if not part["comma"]:
                return
            at = part.end()

    def _small(self, start: int, end: int) -> Any:
        if end - start > _LOADED_AT_ONCE and self._text[start] != ord('"'):
            raise Malformed(f"the value at byte {start} has the wrong type")
        if end - start > MAX_STRING:
            raise TooLarge(f"a JSON string may be {MAX_STRING >> 20} MiB long: send protobuf")
        return _load(memoryview(self._text)[start:end])


@cache
def _patterns() -> dict[str, re.Pattern[bytes]]:
    """These only find where a value ends. Loading it finds what is wrong inside."""
    flat = rb'[^"{}\[\]]++|' + _STRING
    nested = rb"[{\[](?:%b)*+[}\]]" % flat
    for _ in range(_MAX_DEPTH - 1):
        nested = rb"[{\[](?:%b|%b)*+[}\]]" % (flat, nested)
    value = rb"%b(?P<value>%b|%b|[-+.\w]++)%b" % (_SPACE, _STRING, nested, _SPACE)
    item = value + rb"(?:(?P<comma>,)|\Z)"
    member = rb"%b(?P<key>%b)%b:%b" % (_SPACE, _STRING, _SPACE, item)
    document = b"(?:%b)?%b" % (codecs.BOM_UTF8, value)
    sources = {"space": _SPACE, "document": document, "item": item, "member": member}
    return {name: re.compile(source) for name, source in sources.items()}


def _load(text: bytes | memoryview) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass
    # A JavaScript SDK that cuts a value inside an emoji sends half of it, which orjson refuses.
    try:
        return json.loads(str(text, "utf-8-sig", "replace"))
    except json.JSONDecodeError as error:
        raise Malformed(f"invalid JSON: {error.msg}") from None
    except ValueError:
        raise Malformed("invalid JSON: a number is too long") from None


def _encode(value: Any, descriptor: Any) -> bytes:
    arguments = _arguments(value, descriptor)
    try:
        return GetMessageClass(descriptor)(**arguments).SerializeToString()
    except (TypeError, ValueError):
        raise Malformed(f"a value in {descriptor.name} does not fit its field") from None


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
        entry = field.name, _each(convert) if _is_repeated(field) else convert
        known[field.json_name] = known[field.name] = entry
    return known


def _is_repeated(field: Any) -> bool:
    if hasattr(field, "is_repeated"):
        return bool(field.is_repeated)
    return bool(field.label == field.LABEL_REPEATED)  # protobuf before 6


def _expected(field: Any) -> str:
    if _is_repeated(field):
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
        FieldDescriptor.TYPE_STRING: _text,
        FieldDescriptor.TYPE_BYTES: _base64,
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


def _text(value: Any) -> bytes | str:
    if str.isascii(value):
        return str(value)
    try:
        return str.encode(value)
    except UnicodeEncodeError:
        return _SURROGATE.sub("\ufffd", value)


def _id(value: Any, size: int) -> bytes:
    decoded = bytes.fromhex(value)
    if len(decoded) not in (0, size):
        raise ValueError
    return decoded


def _base64(value: Any) -> bytes:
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
