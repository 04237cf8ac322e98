"""What an agent has seen so far, and how much of a text is new against it."""

from collections.abc import Set
from dataclasses import dataclass
from itertools import compress
from operator import not_, or_, sub

from otel_loopdetect.core.fingerprint import NO_WORDS, Result
from otel_loopdetect.core.recent import RecentSet

_PAIRS_KEPT = 6000
_WORDS_KEPT = 2500
_BYTES_PER_ENTRY = 88
# Beyond this many words, the echo of a call is too small a part of its result to matter.
_ECHO_MATTERS = 120


@dataclass(slots=True)
class Novelty:
    share: float  # of the text's word pairs
    pairs: int
    words: int
    figures: int
    unseen: Set[int]  # the new words, echo included


class Memory:
    __slots__ = ("_pairs", "_words")

    def __init__(self) -> None:
        self._pairs: RecentSet[int] = RecentSet(_PAIRS_KEPT)
        self._words: RecentSet[int] = RecentSet(_WORDS_KEPT)

    @property
    def size(self) -> int:
        return (self._pairs.size + self._words.size) * _BYTES_PER_ENTRY

    def knows(self, words: frozenset[int]) -> bool:
        return all(map(self._words.__contains__, words))

    def is_first_hearing(self, text: Result) -> bool:
        """For user-role messages, where one new word in a long template can be a new task."""
        if text.digest in self._words:
            return False
        self._words.add(text.digest)
        return True

    def take(self, text: Result, echo: frozenset[int] = NO_WORDS) -> Novelty:
        """Remember the text. Pass X as `echo`: "nothing found for X" is no news, whatever X is."""
        words = text.words
        # Unlike single words, pairs of neighbours stay new in a long run on one subject.
        in_order = list(map(sub, words, words[1:])) or words
        pairs = set(in_order)
        new_pairs = self._pairs.absorb(pairs)
        new_words = self._words.absorb(text.vocabulary)
        new_figures = self._words.absorb(text.figures) if text.figures else NO_WORDS
        if new_pairs and len(words) <= _ECHO_MATTERS and not echo.isdisjoint(text.vocabulary):
            echoes = list(map(echo.__contains__, words))
            pairs = set(compress(in_order, map(not_, map(or_, echoes, echoes[1:]))))
            new_pairs = pairs & new_pairs
        return Novelty(
            len(new_pairs) / len(pairs) if pairs else 0.0,
            len(new_pairs),
            len(new_words) - len(new_words & echo),
            len(new_figures) - len(new_figures & echo),
            new_words,
        )
