"""Decide whether a step brought anything: the judgement that every rule builds on."""

from otel_loopdetect.core.fingerprint import Action, Result
from otel_loopdetect.core.step import NO_WORDS, Outcome, Step
from otel_loopdetect.core.tune import T
from otel_loopdetect.core.words import jaccard
from otel_loopdetect.engine.memory import Memory, Novelty

_GIST_WORDS = 256
_RELATED_CALLS = 5


def describe(step: Step, result: Result) -> None:
    """Keep on the step what the rules need of its result."""
    action = step.action
    own, figures = result.vocabulary, result.figures
    if action is not None:
        own, figures = own - action.words, figures - action.figures
    step.answer = result.digest
    step.failed |= result.failed
    step.empty = result.empty
    step.pending = result.pending and not step.failed
    step.substantial = len(own) + len(figures) > T.ack and not result.confirms
    step.gist = own if len(own) <= _GIST_WORDS else own.intersection(result.words[-_GIST_WORDS:])
    step.numbers, step.order = result.numbers, result.order


def speech(text: Result, memory: Memory) -> tuple[Outcome, float]:
    """For a message or a request. Rephrasing makes new pairs, so it takes new words as well."""
    new = memory.take(text)
    words = new.words / max(1, len(text.vocabulary))
    is_news = (
        (new.figures and (len(text.words) <= T.short or new.figures >= 3))
        or (new.share >= T.mshare and words >= T.mwords)
        or new.words >= T.mcount
        or (text.unsketched and new.pairs)
    )
    return Outcome.NEWS if is_news else Outcome.STALE, new.share


def exchange(step: Step, heard: Result, memory: Memory) -> Outcome:
    """For a user-role message that follows the model's. The step holds the model's outcome."""
    new = memory.take(heard)
    step.novelty = new.share
    if memory.is_first_hearing(heard) and (not step.failed or new.share >= T.fshare):
        return Outcome.NEWS
    return Outcome.CHANGE if step.outcome is Outcome.CHANGE and not step.failed else Outcome.STALE


def call(step: Step, result: Result, memory: Memory, earlier: list[Step]) -> Outcome:
    """For an attempt that the lane has not made before."""
    action = step.action
    new = memory.take(result, NO_WORDS if action is None else action.words | step.name_words)
    step.novelty = new.share
    if not step.failed and (
        (new.words and new.share >= T.share) or (new.share >= T.share2 and new.pairs >= T.pairs2)
    ):
        return Outcome.NEWS
    if action is None:
        if step.failed:
            return _failure(new)
        return Outcome.NEWS if new.figures or new.words else Outcome.UNKNOWN
    same, related = _related(step, action, earlier)
    item = NO_WORDS if same else _next_item(action, related, memory, new)
    names_item = not (item.isdisjoint(result.vocabulary) and item.isdisjoint(result.figures))
    if step.failed:
        # An error about this one item says nothing against the next.
        return Outcome.CHANGE if names_item or (item and result.empty) else _failure(new)
    if result.unsketched and all(step.answer != each.answer for each in earlier):
        return Outcome.NEWS
    if same is not None:
        return _changed_answer(step, same, result, new)
    if _brings_data(action, result, related, new) or (item and _differs(result, new)):
        return Outcome.NEWS
    if step.substantial and not step.empty:
        is_listed = bool(item) and item.isdisjoint(action.figures)
        is_receipt = (is_listed or (names_item and len(item) == 1)) and len(
            result.words
        ) <= T.receipt
        return Outcome.CHANGE if is_receipt else Outcome.STALE
    return Outcome.CHANGE if item or not _is_a_variant(step, action, related) else Outcome.STALE


def _failure(new: Novelty) -> Outcome:
    return Outcome.NEWS if new.words and new.share >= T.fshare else Outcome.STALE


def _changed_answer(step: Step, last: Step, result: Result, new: Novelty) -> Outcome:
    """The same call as before, whose answer differs a little: often that is all progress shows."""
    if step.gist == last.gist:
        is_reordered = step.numbers == last.numbers and step.order != last.order
        return Outcome.STALE if is_reordered else Outcome.NEWS
    if len(result.words) <= T.short or step.pending or last.pending:
        return Outcome.NEWS
    if (new.figures or new.words) and (
        step.gist > last.gist or result.measures_progress and not T.nopct
    ):
        return Outcome.NEWS
    step.drifting = True
    return Outcome.STALE


def _brings_data(action: Action, result: Result, related: list[Action], new: Novelty) -> bool:
    """A new call's answer is mostly in known words, but has something of its own."""
    if new.words and new.pairs >= T.pairs:
        return True
    if not new.figures and not new.words:
        return False
    if len(result.words) <= T.short or new.figures >= T.figs * len(result.words):
        return True
    return any(action.words - action.figures == each.words - each.figures for each in related[:1])


def _differs(result: Result, new: Novelty) -> bool:
    """For the next item, even ids and durations are what was asked for."""
    return bool(new.words or new.figures or result.stamps or result.is_timed)


def _is_a_variant(step: Step, action: Action, related: list[Action]) -> bool:
    """The call says again what an earlier one said, rather than naming something else."""
    if any(_only_adds(action, each) for each in related):
        return True
    if not step.empty or not related:
        return False
    if action.pages and action.words - action.figures == related[0].words - related[0].figures:
        return True
    return (
        not _fills_same_slot(action, related) and jaccard(action.words, related[0].words) >= T.form
    )


def _related(step: Step, action: Action, earlier: list[Step]) -> tuple[Step | None, list[Action]]:
    """The last identical call; and of the same tool's last calls, the most alike first."""
    related: list[Action] = []
    for each in reversed(earlier):
        if each.name == step.name and each.action is not None and each.kind is step.kind:
            if each.action.digest == action.digest:
                return each, []
            if len(related) < _RELATED_CALLS:
                related.append(each.action)
    return None, sorted(related, key=lambda each: -jaccard(each.words, action.words))


def _next_item(
    action: Action, related: list[Action], memory: Memory, new: Novelty
) -> frozenset[int]:
    """The words that name the call's item, if it is working down a list or counting up ids."""
    if (
        len(related) < T.minrel
        or not _swaps(action, related[0])
        or not _fills_same_slot(action, related)
    ):
        return NO_WORDS
    item = action.words.difference(*(each.words for each in related))
    if item <= action.figures:
        return NO_WORDS if action.pages else item
    return item if memory.knows(item) and item.isdisjoint(new.unseen) else NO_WORDS


def _swaps(action: Action, last: Action) -> bool:
    return not action.words <= last.words and not last.words <= action.words


def _only_adds(action: Action, last: Action) -> bool:
    return not _swaps(action, last) and jaccard(action.words, last.words) >= T.adds


def _fills_same_slot(action: Action, related: list[Action]) -> bool:
    """A batch keeps its template and changes the item. Rewording changes a different part."""
    if len(related) < 2:
        return True
    kept, kept_before = action.words & related[0].words, related[0].words & related[1].words
    return not kept or jaccard(kept, kept_before) >= T.slot
