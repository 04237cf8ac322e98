"""OTLP/JSON to protobuf, strictly and in bounded memory.

Protobuf's own `json_format` reads the hex ids as base64, is slow, and needs the whole document as
Python objects, which take ten to thirty times its size. Here a large document is cut into values
small enough to load, and their encodings are joined: in protobuf, that merges them.
"""

import codecs
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf.message import EncodeError, Message

from otel_loopdetect.otlp.json_fields import (
    encode,
    field_named,
    from_base64,
    is_repeated,
    load,
    utf8,
)
from otel_loopdetect.otlp.wire import Malformed, TooLarge, Writer

_LOADED_AT_ONCE = 256 << 10
_MAX_PIECES = 300_000
_SPACE = re.compile(rb"[ \t\r\n]*+")
# Part of a string, which ends neither inside a character nor inside an escape.
_PART_OF_STRING = re.compile(
    rb'(?:[^"\\]{1,256}+[\x80-\xbf]{0,3}+|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\.)'
    rb"{1,1024}+"
)


def json_to_protobuf(document: bytes, kind: type[Message]) -> bytes:
    """Unknown keys are left out, as OTLP asks: they have no field number to go under."""
    try:
        if len(document) <= _LOADED_AT_ONCE:
            return encode(load(document.removeprefix(codecs.BOM_UTF8)), kind.DESCRIPTOR)
        return _LargeDocument(document).encode(kind.DESCRIPTOR)
    except (RecursionError, EncodeError):
        raise Malformed("the JSON is nested too deeply") from None


class _LargeDocument:
    """Where a field or a descriptor is None, the value is unknown and is only stepped over."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._at = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
        self._result = Writer()
        self._pieces = 0

    def encode(self, descriptor: Any) -> bytes:
        self._object(descriptor)
        if self._peek():
            raise self._invalid()
        return self._result.getvalue()

    def _object(self, descriptor: Any) -> None:
        for _ in self._between(b"{", b"}"):
            key = self._small() if self._peek() == b'"' else None
            if key is None:
                raise self._invalid()
            self._expect(b":")
            self._value(descriptor and field_named(load(key), descriptor), is_item=False)

    def _value(self, field: Any, *, is_item: bool) -> None:
        if (small := self._small()) is not None:
            value = load(small)
            if field is not None:
                member = {field.name: [value] if is_item else value}
                self._result.write(encode(member, field.containing_type))
        elif self._peek() == b"[" and (field is None or (is_repeated(field) and not is_item)):
            for _ in self._between(b"[", b"]"):
                self._value(field, is_item=True)
        elif field is None:
            self._unknown()
        elif is_repeated(field) and not is_item:
            raise self._invalid()
        else:
            self._large(field)

    def _unknown(self) -> None:
        if self._peek() == b"{":
            self._object(None)
        else:
            for _ in self._string():
                pass

    def _large(self, field: Any) -> None:
        opening = self._result.tell()
        if field.message_type is not None:
            self._object(field.message_type)
        elif field.type == field.TYPE_STRING:
            self._result.writelines(self._string())
        elif field.name == "bytes_value":
            self._result.writelines(self._base64())
        else:
            raise self._invalid()
        self._result.enclose(opening, field.number)

    def _string(self) -> Iterator[bytes]:
        self._expect(b'"')
        while part := _PART_OF_STRING.match(self._text, self._at):
            self._at = part.end()
            yield utf8(load(b'"%b"' % part[0]))
        self._expect(b'"')

    def _base64(self) -> Iterator[bytes]:
        left = b""
        try:
            for part in self._string():
                text = left + part
                whole = len(text) // 4 * 4
                yield from_base64(text[:whole].decode())
                left = text[whole:]
            yield from_base64(left.decode())
        except ValueError:
            raise self._invalid() from None

    def _small(self) -> bytes | None:
        """Takes the next value, if it is small enough to load."""
        self._pieces += 1
        if self._pieces > _MAX_PIECES:
            raise TooLarge(f"a JSON request may hold {_MAX_PIECES:,} items: send smaller batches")
        self._peek()
        value = _any_value().match(self._text, self._at, self._at + _LOADED_AT_ONCE)
        if value is None:
            return None
        self._at = value.end()
        return value[0]

    def _between(self, opening: bytes, closing: bytes) -> Iterator[None]:
        """Stops before each member or item."""
        self._expect(opening)
        if self._peek() != closing:
            yield
            while self._peek() == b",":
                self._at += 1
                yield
        self._expect(closing)

    def _expect(self, character: bytes) -> None:
        if self._peek() != character:
            raise self._invalid()
        self._at += 1

    def _peek(self) -> bytes:
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        return self._text[self._at : self._at + 1]

    def _invalid(self) -> Malformed:
        return Malformed(f"the body is not OTLP/JSON at byte {self._at}")


@cache
def _any_value() -> re.Pattern[bytes]:
    """Only finds where a value ends. Loading it finds what is wrong inside."""
    string = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
    inside = flat = rb'[^"{}\[\]]++|' + string
    for _ in range(32):
        nested = rb"[{\[](?:%b)*+[}\]]" % inside
        inside = flat + b"|" + nested
    return re.compile(rb"%b|%b|[-+.\w]++" % (string, nested))
