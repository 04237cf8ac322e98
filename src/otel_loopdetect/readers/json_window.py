"""A sliding window on a text, in which JSON objects are parsed one at a time."""

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import IO, Any

import orjson

from otel_loopdetect.readers import limits
from otel_loopdetect.readers.json_format import Object
from otel_loopdetect.readers.limits import Refused

STRING = r'"(?:[^"\\\n]++|\\.)*+"'

_CHUNK = 2**18
_PARSED_AT_ONCE = 4 * limits.MIB
# Deep enough that a pruned value is dropped as too deep, and never compared as if it were whole.
_PRUNED_BELOW = 6 * limits.DEEPEST_VALUE
_LONGEST_LITERAL = len(r"\ud83d\ude00")
_FIRST_PROBE = 512
_FEW_LINES = 64
_TOO_DEEP = 1000
_LAST_WORD = re.compile(r'[^\s,\]}"]{0,16}+\s*+\Z')
_MEMBER = re.compile(rf"[\s,]*+({STRING})\s*+:\s*+")
_BRACKET = re.compile(rf"{STRING}|(?P<cut>\"|\n\{{)|(?P<open>[\[{{])|(?P<close>[\]}}])")

_decode = json.JSONDecoder().raw_decode
# Python refuses to convert an integer of thousands of digits.
_decode_long_numbers = json.JSONDecoder(
    parse_int=lambda digits: int(digits) if len(digits) < 600 else digits
).raw_decode


class Broken(Exception):
    """The object is not JSON from this index in the window onwards."""

    def __init__(self, cause: str, index: int, *, cut_off: bool = False) -> None:
        self.cause, self.index, self.cut_off = cause, index, cut_off


class LongList(Exception):
    """The object holds a list of spans that is better read one span at a time."""


class Window:
    def __init__(self, stream: IO[str]) -> None:
        self.text = ""
        self.index = 0  # all before it has been dealt with
        self.offset = 0  # of the window in the whole text
        self.ended = False
        self._stream = stream
        self._has_broken = False
        self._line = 1
        self._line_start = 0

    def slide(self) -> None:
        """Forget what has been dealt with, and read as much again as is left."""
        # The text just before an object says whether it starts a line, and under which key.
        done = max(self.index - 128, 0)
        self._line, self._line_start = self._line_at(done)
        held = len(self.text) - done
        more = self._stream.read(max(_CHUNK, min(held, limits.LARGEST_SPAN - held)))
        self.text = self.text[done:] + more
        self.offset += done
        self.index -= done
        self.ended = not more

    def place(self, index: int) -> str:
        line, line_start = self._line_at(index)
        column = self.offset + index - line_start + 1
        return f"line {line}" if column == 1 else f"line {line}, column {column}"

    def parse(
        self, is_list: Callable[[str], bool], on_pruned: Callable[[], None]
    ) -> tuple[Object, int]:
        """The object that starts at the index, and where it ends."""
        if self.text.startswith('{"resourceSpans"', self.index) and (line := self._parse_line()):
            return line
        pruned = False
        while True:
            try:
                if self._has_broken:
                    self._probe()
                return _value_at(self.text, self.index)
            except json.JSONDecodeError as error:
                self._widen_or_fail(error, is_list)
            except RecursionError:
                if pruned:
                    raise Broken("nested too deeply", self.index + 1) from None
                pruned = self._prune()
                if pruned:
                    on_pruned()
                else:
                    self._widen()

    def _parse_line(self) -> tuple[Object, int] | None:
        """The fast path. orjson rounds integers over 64 bits, which only OTLP never has."""
        while (end := self.text.find("\n", self.index, self.index + _PARSED_AT_ONCE)) < 0:
            if self.ended or len(self.text) - self.index >= _PARSED_AT_ONCE:
                return None
            self.slide()
        try:
            return orjson.loads(self.text[self.index : end]), end
        except orjson.JSONDecodeError:
            return None

    def _probe(self) -> None:
        """Look for a fault in short slices, as an error counts the lines of all the text before it.

        Without this, a file with many broken lines takes minutes.
        """
        size = _FIRST_PROBE
        while self.index + size < len(self.text):
            try:
                _value_at(self.text[self.index : self.index + size], 0)
                return
            except json.JSONDecodeError as error:
                if not _ran_out(error):
                    raise Broken(_cause(error), self.index + error.pos) from None
            size *= 8

    def _widen_or_fail(self, error: json.JSONDecodeError, is_list: Callable[[str], bool]) -> None:
        if self.ended or not _ran_out(error):
            self._has_broken = True
            cut_off = self.ended and (
                error.msg.startswith("Unterminated")
                or _LAST_WORD.match(self.text, error.pos) is not None
            )
            raise Broken(_cause(error), error.pos, cut_off=cut_off) from None
        if len(self.text) - self.index >= _PARSED_AT_ONCE and is_list(self._unfinished_key()):
            raise LongList from None
        self._widen()

    def _widen(self) -> None:
        if len(self.text) - self.index > limits.LARGEST_SPAN:
            raise Refused(
                f"{self.place(self.index)}: a record is larger than the limit of "
                f"{limits.LARGEST_SPAN // limits.MIB} MiB"
            ) from None
        self.slide()

    def _unfinished_key(self) -> str:
        """The key of the object's member that runs past the window."""
        index = self.index + 1
        while member := _MEMBER.match(self.text, index):
            try:
                _, index = _value_at(self.text, member.end())
            except (json.JSONDecodeError, RecursionError):
                return member[1][1:-1]
        return ""

    def _prune(self) -> bool:
        """Blank out what is nested too deeply. False if the window ends inside such a part."""
        kept, depth, start, done = [], 0, 0, 0
        for token in _BRACKET.finditer(self.text, self.index):
            if token.lastgroup == "open":
                depth += 1
                if depth == _PRUNED_BELOW:
                    start = token.start()
                elif depth > limits.DEEPEST_FILE:
                    raise Refused(
                        f"{self.place(self.index)}: a record is nested deeper than the limit of "
                        f"{limits.DEEPEST_FILE:,} levels"
                    ) from None
            elif token.lastgroup == "close":
                depth -= 1
                if depth == _PRUNED_BELOW - 1:
                    # Blanks of the same shape keep later line and column numbers true.
                    blanks = re.sub(r"[^\n]", " ", self.text[start + 1 : token.end()])
                    kept += [self.text[done:start], "0", blanks]
                    done = token.end()
                elif depth == 0:
                    break
            elif token.lastgroup == "cut":
                if self.text.find("\n", token.start()) >= 0:
                    raise Broken("nested too deeply", token.start()) from None
                break
        if depth and not self.ended:
            return False
        if depth >= _PRUNED_BELOW:
            raise Broken("nested too deeply", len(self.text), cut_off=True) from None
        self.text = "".join([*kept, self.text[done:]])
        return True

    def _line_at(self, index: int) -> tuple[int, int]:
        last_break = self.text.rfind("\n", 0, index)
        if last_break < 0:
            return self._line, self._line_start
        return self._line + _line_breaks(self.text, index), self.offset + last_break + 1


def _line_breaks(text: str, end: int) -> int:
    """A line is often a whole request, and `find` passes over text much faster than `count`."""
    at = 0
    for found in range(_FEW_LINES):
        if not (at := text.find("\n", at, end) + 1):
            return found
    return _FEW_LINES + text.count("\n", at, end)


def _value_at(text: str, index: int) -> tuple[Any, int]:
    try:
        return _decode(text, index)
    except json.JSONDecodeError as error:
        # From Python 3.14 the parser goes on down, and takes in the records that follow.
        if _is_left_deep(text, index, error.pos):
            raise RecursionError from None
        raise
    except ValueError:
        return _decode_long_numbers(text, index)


def _is_left_deep(text: str, start: int, end: int) -> bool:
    opened, closed = (sum(text.count(sign, start, end) for sign in pair) for pair in ("[{", "]}"))
    if opened - closed < _TOO_DEEP:
        return False
    kinds = Counter(token.lastgroup for token in _BRACKET.finditer(text, start, end))
    return kinds["open"] - kinds["close"] >= _TOO_DEEP


def _ran_out(error: json.JSONDecodeError) -> bool:
    """Whether more text might put it right."""
    return error.msg.startswith("Unterminated") or error.pos >= len(error.doc) - _LONGEST_LITERAL


def _cause(error: json.JSONDecodeError) -> str:
    cause = error.msg.removesuffix(" at")
    if error.doc.startswith("\n", error.pos):
        return "the line ends too soon"
    return cause[0].lower() + cause[1:]
