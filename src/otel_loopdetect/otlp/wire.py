"""Protobuf's wire format, for what the generated classes cannot do.

They decode a message whole, at up to a hundred times its size, and they cannot say where in the
bytes a part lies.
"""

import io
from collections.abc import Iterator
from typing import Any

# What we decode at one time, by `weight`. It takes up to five times as much memory.
MAX_WEIGHT = 4 << 20

_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}
_CHEAP_BYTES = bytes(byte for byte in range(32, 256) if byte not in b"{[,")
_WEIGHT_OF_OTHERS = 40


class Malformed(ValueError):
    """The bytes are not the message that they should be. The text quotes none of them."""


class TooLarge(ValueError):
    """The message is over a limit, which the text states."""


def weight(data: bytes) -> int:
    """A measure of the memory that decoding takes, found without decoding.

    Only small or deeply nested messages cost much more than their bytes, and each of those has a
    control character for a length or a tag. Likewise each value of any JSON inside follows a
    bracket or a comma. One emoji makes Python store a whole text at four bytes a character.
    """
    size = len(data)
    if size > MAX_WEIGHT:
        return size
    if size > MAX_WEIGHT // 4 and (b"\xf0\x9f" in data or b"\\ud83" in data):
        size *= 3
    return size + _WEIGHT_OF_OTHERS * len(data.translate(None, _CHEAP_BYTES))


def is_light(data: bytes) -> bool:
    return len(data) * (1 + _WEIGHT_OF_OTHERS) <= MAX_WEIGHT or weight(data) <= MAX_WEIGHT


def fields(data: bytes, at: int, stop: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field as (number, where its tag is, where its payload starts, where it ends).

    A field that holds a number, rather than a message or text, is given as field 0.
    """
    while at < stop:
        head = at
        # Nearly every field is a message with a tag of one byte and a length of one or two.
        if data[at] & 0x87 == _LENGTH_DELIMITED and data[at] > 7 and at + 2 < stop:
            size, start = data[at + 1], at + 2
            if size > 127:
                size, start = size & 127 | data[start] << 7, at + 3
            if size < 1 << 14 and start + size <= stop:
                at = start + size
                yield data[head] >> 3, head, start, at
                continue
        tag, at = _varint_at(data, at, stop)
        number, kind = tag >> 3, tag & 7
        if not number:
            raise Malformed(f"no protobuf field starts at byte {head}")
        if kind == _LENGTH_DELIMITED:
            size, at = _varint_at(data, at, stop)
        elif kind == 0:
            number, size = 0, _varint_at(data, at, stop)[1] - at
        elif kind in _FIXED_SIZES:
            number, size = 0, _FIXED_SIZES[kind]
        else:
            raise Malformed(f"no protobuf field starts at byte {head}")
        if at + size > stop:
            raise Malformed(f"the protobuf field at byte {head} is cut short")
        yield number, head, at, at + size
        at += size


def check_framing(data: bytes, start: int, stop: int, descriptor: Any) -> None:
    """Raise unless this is a message of that type, whatever its text and however deep it nests."""
    pending = [(start, stop, descriptor)]
    while pending:
        start, stop, descriptor = pending.pop()
        for number, _, first, end in fields(data, start, stop):
            field = descriptor.fields_by_number.get(number)
            if field is not None and field.message_type is not None and first < end:
                pending.append((first, end, field.message_type))


class Writer(io.BytesIO):
    """Builds a message in one buffer, which `getvalue` hands over without a copy."""

    def enclose(self, start: int, number: int) -> None:
        """Make all that was written from `start` on into a field with this number."""
        end = self.tell()
        header = _varint(number << 3 | _LENGTH_DELIMITED) + _varint(end - start)
        self.write(header)
        with self.getbuffer() as buffer:
            buffer[start + len(header) :] = buffer[start:end]
            buffer[start : start + len(header)] = header


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def _varint_at(data: bytes, at: int, stop: int) -> tuple[int, int]:
    value = shift = 0
    while at < stop and shift < 70:
        byte = data[at]
        at += 1
        if byte < 128:
            return value | byte << shift, at
        value |= (byte & 127) << shift
        shift += 7
    raise Malformed(f"the protobuf number before byte {at} is cut short")
