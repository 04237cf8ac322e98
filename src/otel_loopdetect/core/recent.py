"""Bounded collections that forget their oldest members."""

from collections.abc import Iterable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class RecentSet(Generic[Key]):
    """Holds at least the last `capacity` members and about twice that at most."""

    __slots__ = ("_capacity", "_newer", "_older")

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._newer: set[Key] = set()
        self._older: set[Key] | frozenset[Key] = frozenset()

    def __len__(self) -> int:
        return len(self._newer) + len(self._older)

    def __contains__(self, key: Key) -> bool:
        return key in self._newer or key in self._older

    def unseen(self, keys: set[Key] | frozenset[Key]) -> set[Key] | frozenset[Key]:
        missing = keys - self._newer
        return missing - self._older if self._older else missing

    def update(self, keys: Iterable[Key]) -> None:
        if len(self._newer) >= self._capacity:
            self._older, self._newer = self._newer, set()
        self._newer.update(keys)


def put(table: dict[Key, Value], key: Key, value: Value, capacity: int) -> None:
    """Store the newest entry of a dict that keeps `capacity` of them."""
    table.pop(key, None)
    table[key] = value
    if len(table) > capacity:
        del table[next(iter(table))]
