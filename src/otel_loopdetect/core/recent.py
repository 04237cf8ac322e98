"""Bounded collections that forget their oldest members."""

from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class RecentSet(Generic[Key]):
    """Holds at least the last `capacity` members and about twice that at most."""

    __slots__ = ("_capacity", "_newer", "_older", "size")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        # Dicts, which the garbage collector need not walk when they hold only numbers or text.
        self._newer: dict[Key, None] = {}
        self._older: dict[Key, None] = {}
        self.size = 0

    def __contains__(self, key: Key) -> bool:
        return key in self._newer or key in self._older

    def add(self, key: Key) -> None:
        if len(self._newer) >= self._capacity:
            self._older, self._newer = self._newer, {}
        self._newer[key] = None
        self.size = len(self._newer) + len(self._older)


def put(table: dict[Key, Value], key: Key, value: Value, capacity: int) -> None:
    """Store the newest entry of a dict that keeps `capacity` of them."""
    table.pop(key, None)
    table[key] = value
    if len(table) > capacity:
        del table[next(iter(table))]
