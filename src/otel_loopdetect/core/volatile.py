"""Values that change on every call and tell the agent nothing: ids, clocks, budgets."""

import re
from collections.abc import Collection, Mapping
from typing import Any

_ARGUMENT_KEYS = frozenset(
    "requestid traceid spanid correlationid idempotencykey nonce callid toolcallid".split()
)
_CLOCK_KEYS = frozenset(("timestamp", "ts", "requestedat", "sentat"))
_WALL_CLOCK = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d|1\d{9}")
_MAX_DEPTH = 8
# A receipt has an id or two. A result with more is a list of things, and the ids are its content.
RECEIPT_IDS = 4
# Walking the arguments is slow in Python, so it is done only where such a key may be.
MAY_HOLD_VOLATILE_KEY = re.compile(rb'(?:id|key|nonce|stamp|ts|at)":')

# Each pattern starts with one digit or literal, which lets the regex engine skip ahead quickly.
_STAMP = re.compile(
    rb"\d(?<![\w.]\d)(?:"
    rb"\d{3}[-/]\d\d[-/]\d\d(?:t|\s+)\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:z|[+-]\d\d:?\d\d)?"
    rb"|\d?:\d\d:\d\d(?:[.,]\d+)?"
    rb"|(?<=1)[5-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?\b"
    rb"|\d*\s+(?:more\s+)?(?:step|attempt|tries|try|retrie|turn|chance|token|iteration|call)s?"
    rb"(?=\s(?:[a-z]+\s+){0,3}(?:left|remain))"
    rb")"
)
_DURATION = re.compile(
    rb"\d(?<![\w.]\d)\d*(?:\.\d+)?\s?(?:m\s?\d+(?:\.\d+)?s|[mnu]?s|secs?|(?:milli)?seconds?"
    rb"|mins?|minutes?)\b"
)
_UUID_TAIL = re.compile(rb"-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}")
_UUID = re.compile(rb"[0-9a-f]{8}" + _UUID_TAIL.pattern)
_LABELS = (
    b"pid attempt retry iteration nonce elapsed took duration uptime timestamp request req trace message "
    b"msg correlation event requestid traceid messageid correlationid eventid ref"
)
LABEL_WORDS = frozenset(_LABELS.split())
_LABELLED = re.compile(
    rb"(?<![a-z])(?:(?:request|req|trace|message|msg|correlation|event)[\s_-]?id|nonce)"
    rb"""["']?\s*[:=\s]\s*["']?[\w.-]+"""
    rb"|(?<![a-z])(?:pid|attempt|retry|iteration|elapsed|took|duration|uptime|timestamp|request|req|ref)"
    rb"""(?:_[a-z]+)?["']?\s*[:=#-]?\s*["']?[a-f]*\d[\w./]*"""
)
_RANDOM_TOKEN = re.compile(rb"0x[0-9a-f]{6}|[0-9a-f]{8,}$|.*\d[a-z]+\d|.{16}")


def without_volatile_keys(arguments: Any, also: Collection[str], depth: int = 0) -> Any:
    """Any other id in the arguments names what the call is about, so it stays."""
    if depth > _MAX_DEPTH:
        return arguments
    if isinstance(arguments, list | tuple):
        return [without_volatile_keys(item, also, depth + 1) for item in arguments]
    if not isinstance(arguments, Mapping):
        return arguments
    return {
        key: without_volatile_keys(value, also, depth + 1)
        for key, value in arguments.items()
        if key not in also and not _is_volatile(str(key), value)
    }


def _is_volatile(key: str, value: object) -> bool:
    key = key.lower().replace("_", "").replace("-", "")
    if key in _CLOCK_KEYS:  # A position in a video is also called a timestamp.
        return _WALL_CLOCK.match(str(value)) is not None
    return key in _ARGUMENT_KEYS


def take_stamps(text: bytes) -> tuple[bytes, list[bytes], list[bytes]]:
    """The text without its clocks, countdowns, UUIDs and durations; those; and the durations."""
    stamps: list[bytes] = []
    if 0 < len(set(_UUID_TAIL.findall(text))) <= RECEIPT_IDS:
        stamps += _UUID.findall(text)
        text = _UUID.sub(b" ", text)
    if found := _STAMP.findall(text):
        stamps += found
        text = _STAMP.sub(b" ", text)
    if durations := _DURATION.findall(text):
        text = _DURATION.sub(b" ", text)
    return text, stamps, durations


def without_labelled(text: bytes) -> bytes:
    """Drop values such as `attempt 3` or `"request_id": "r7"`, which only their label gives away."""
    return _LABELLED.sub(b" ", text)


def looks_random(token: bytes) -> bool:
    """For a token of eight or more letters and digits."""
    return not token.isdigit() and _RANDOM_TOKEN.match(token) is not None
