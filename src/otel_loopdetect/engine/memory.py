"""What an agent has seen so far, and whether a step adds to it."""

from collections.abc import Sequence
from itertools import pairwise

from otel_loopdetect.core.fingerprint import Action, Result
from otel_loopdetect.core.recent import RecentSet
from otel_loopdetect.core.step import NO_WORDS, Outcome, Step, StepKind
from otel_loopdetect.core.words import jaccard

_PAIRS_KEPT = 6000
_WORDS_KEPT = 2500
_BYTES_PER_ENTRY = 96

_ACKNOWLEDGEMENT_WORDS = 16
_SHORT_WORDS = 80
_NEWS_SHARE = 0.2
_NEWS_PAIRS = 12
_MESSAGE_NEWS_SHARE = 0.35
_SAME_FORM = 0.3
_RECEIPT_STAMPS = 4


class Memory:
    __slots__ = ("_pairs", "_words")

    def __init__(self) -> None:
        self._pairs: RecentSet[int] = RecentSet(_PAIRS_KEPT)
        self._words: RecentSet[int] = RecentSet(_WORDS_KEPT)

    @property
    def size(self) -> int:
        return (len(self._pairs) + len(self._words)) * _BYTES_PER_ENTRY

    def hear(self, text: Result) -> tuple[bool, float]:
        """Take in a message. Returns whether it is news, and the share of it that is new."""
        pairs, words = text.pairs(), {*text.words, *text.figures}
        new_pairs, new_words = self._pairs.unseen(pairs), self._words.unseen(words)
        self._pairs.update(new_pairs)
        self._words.update(new_words)
        novelty = len(new_pairs) / len(pairs) if pairs else 0.0
        if not new_words.isdisjoint(text.figures) or (text.unsketched and novelty > 0):
            return True, novelty
        return bool(new_words) and novelty >= _MESSAGE_NEWS_SHARE, novelty

    def appraise(self, step: Step, result: Result, earlier: Sequence[Step]) -> Outcome:
        """Take in the result of an attempt that the lane has not made before."""
        action = step.action
        echo = NO_WORDS if action is None else action.words
        pairs, words = result.pairs(), set(result.words)
        figures = set(result.figures)
        new_pairs = self._pairs.unseen(pairs)
        new_words = self._words.unseen(words)
        new_figures = self._words.unseen(figures)
        related = _related(step, earlier)
        step.itemised = action is not None and self._is_next_item(action, related)
        self._pairs.update(new_pairs)
        self._words.update(new_words)
        self._words.update(new_figures)

        fresh, total = len(new_pairs), len(pairs)
        if fresh and len(result.words) <= _SHORT_WORDS and not echo.isdisjoint(words):
            # "Nothing found for X" is no news, whatever X is.
            own = {hash(pair) for pair in pairwise(result.words) if echo.isdisjoint(pair)}
            fresh, total = len(own & new_pairs), len(own)
        step.novelty = fresh / total if total else 0.0
        brings_words = not new_words <= echo
        brings_figures = not new_figures <= echo
        if step.failed:
            return self._failure(step, brings_words)
        if fresh >= _NEWS_PAIRS or (step.novelty >= _NEWS_SHARE and brings_words):
            return Outcome.NEWS
        if related and action is not None and related[0].action.digest == action.digest:
            return self._changed_answer(step, result, related[0], brings_words)
        if result.unsketched:
            return Outcome.NEWS
        return self._known_answer(step, result, related, brings_words, brings_figures)

    def _failure(self, step: Step, brings_words: bool) -> Outcome:
        if step.itemised:
            return Outcome.CHANGE
        is_news = brings_words and (step.novelty or 0) >= _NEWS_SHARE
        return Outcome.NEWS if is_news else Outcome.STALE

    def _changed_answer(self, step: Step, result: Result, last: Step, new_words: bool) -> Outcome:
        """The same call as before, whose answer differs a little."""
        if step.content == last.content:
            return Outcome.STALE  # in another order
        if len(result.words) <= _SHORT_WORDS or result.measures_progress or new_words:
            return Outcome.NEWS
        step.drifting = True
        return Outcome.STALE

    def _known_answer(
        self,
        step: Step,
        result: Result,
        related: Sequence[Step],
        new_words: bool,
        new_figures: bool,
    ) -> Outcome:
        """A new call, whose answer is in words that the agent has seen."""
        action = step.action
        if action is None:
            return Outcome.UNKNOWN
        last = related[0] if related else None
        differs = last is None or step.content != last.content or step.measured != last.measured
        swapped = last is not None and _swaps(action, last.action)
        is_short = len(result.words) <= _SHORT_WORDS // 2
        if len(result.stamps) >= _RECEIPT_STAMPS and last is not None and swapped:
            return Outcome.NEWS  # a page of ids or times
        if new_figures and (is_short or not _reworded(action, last)):
            return Outcome.NEWS
        if new_words and (is_short or step.itemised):
            return Outcome.NEWS
        if step.itemised and (differs or not step.substantial or step.empty):
            return Outcome.CHANGE
        if step.substantial and not step.empty:
            return Outcome.STALE
        if last is None or not _reworded(action, last) or (swapped and not step.empty):
            return Outcome.CHANGE
        if swapped and _same_slot(action, related):
            return Outcome.CHANGE
        return Outcome.STALE

    def _is_next_item(self, action: Action, related: Sequence[Step]) -> bool:
        """The last call again, about something else that the agent was told of, or a number."""
        if not related or not _swaps(action, related[0].action):
            return False
        named = set(action.words)
        for step in related:
            named -= step.action.words
        if not named or (len(related) > 1 and not _same_slot(action, related)):
            return False
        return not self._words.unseen(named) or named <= action.figures


def describe(step: Step, result: Result) -> None:
    """Keep on the step what the rules need of its result."""
    own = set(result.words)
    if step.action is not None and step.kind is not StepKind.MESSAGE:
        own -= step.action.words
    step.answer = result.digest
    step.failed |= result.failed
    step.empty = result.empty
    step.pending = result.pending
    step.substantial = len(own) + len(result.figures) > _ACKNOWLEDGEMENT_WORDS
    figures = result.figures
    if step.action is not None and step.action.figures:
        figures = [figure for figure in figures if figure not in step.action.figures]
    step.content = sum(own) + sum(figures) + result.unsketched
    step.measured = result.durations
    if step.failed:
        step.gist = frozenset(own if len(own) <= 256 else result.words[-256:])


def _related(step: Step, earlier: Sequence[Step]) -> list:
    """The same tool's last calls, newest first, led by the same call if there was one."""
    if step.action is None:
        return []
    calls = [each for each in reversed(earlier) if each.name == step.name and each.action]
    for each in calls:
        if each.action.digest == step.action.digest:
            return [each]
    return calls[:4]


def _swaps(action: Action, last: Action) -> bool:
    return not action.words <= last.words and not last.words <= action.words


def _reworded(action: Action, last: Step | None) -> bool:
    if last is None:
        return False
    if action.figures != last.action.figures and _swaps(action, last.action):
        return False
    return jaccard(action.words, last.action.words) >= _SAME_FORM


def _same_slot(action: Action, related: Sequence[Step]) -> bool:
    if len(related) < 2:
        return True
    last, before = related[0].action.words, related[1].action.words
    return jaccard(action.words & last, last & before) >= 0.75 or not (action.words & last)
