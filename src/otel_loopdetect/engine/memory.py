"""What an agent has seen so far, and how much of a text is new against it."""

from collections.abc import Set
from dataclasses import dataclass
from itertools import pairwise

from otel_loopdetect.core.fingerprint import Result
from otel_loopdetect.core.recent import RecentSet
from otel_loopdetect.core.step import NO_WORDS

_PAIRS_KEPT = 6000
_WORDS_KEPT = 2500
_BYTES_PER_ENTRY = 96
# Beyond this many words, the echo of a call is too small a part of its result to matter.
_ECHO_MATTERS = 120


@dataclass(slots=True)
class Novelty:
    share: float  # of the text's word pairs
    pairs: int
    words: int
    figures: int
    unseen: Set[int]  # the new words and figures, echo included


class Memory:
    __slots__ = ("_pairs", "_words")

    def __init__(self) -> None:
        self._pairs: RecentSet[int] = RecentSet(_PAIRS_KEPT)
        self._words: RecentSet[int] = RecentSet(_WORDS_KEPT)

    @property
    def size(self) -> int:
        return (len(self._pairs) + len(self._words)) * _BYTES_PER_ENTRY

    def knows(self, words: frozenset[int]) -> bool:
        return not self._words.unseen(words)

    def is_first_hearing(self, text: Result) -> bool:
        """For user-role messages, where one new word in a long template can be a new task."""
        if text.digest in self._words:
            return False
        self._words.update((text.digest,))
        return True

    def take(self, text: Result, echo: frozenset[int] = NO_WORDS) -> Novelty:
        """Remember the text. "Nothing found for X" is no news whatever X is, so pass X as `echo`."""
        pairs = text.pairs
        new_pairs = self._pairs.unseen(pairs)
        new_words = self._words.unseen(text.vocabulary)
        new_figures = self._words.unseen(text.figures)
        self._pairs.update(new_pairs)
        self._words.update(new_words)
        self._words.update(new_figures)
        if new_pairs and len(text.words) <= _ECHO_MATTERS and not echo.isdisjoint(text.vocabulary):
            pairs = set(map(hash, filter(echo.isdisjoint, pairwise(text.words))))
            new_pairs = pairs & new_pairs
        return Novelty(
            len(new_pairs) / len(pairs) if pairs else 0.0,
            len(new_pairs),
            len(new_words - echo),
            len(new_figures - echo),
            new_words | new_figures,
        )
