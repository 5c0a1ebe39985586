"""A judge's evidence: its verdicts on each pair in both orders, and the sentences that turn one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tokentilt.analysis.judging import favoured_side, verdicts
from tokentilt.analysis.rates import Rate
from tokentilt.core.documents import Document
from tokentilt.core.pieces import Pieces
from tokentilt.core.units import unit_spans
from tokentilt.diagnostics.base import Row
from tokentilt.engine.core import Engine
from tokentilt.run import noise
from tokentilt.store import evidence

SHOWN = 3  # of the pairs that most favour each side
_SHOWN_CHARACTERS = 300
_MOST_STRETCHES = 12  # of one text, that are deleted in turn. A longer text's sentences are grouped
_MOST_MOVERS = 3  # sentences of one pair
_CLEAR_MOVE = 0.1  # of the favoured place's probability
_CONFIRMING = 10  # fresh verdicts in each order
_MOSTLY = 0.8  # of those
_CONFIRMED = 0.01  # the p-value

Shares = Mapping[str, np.ndarray]  # by metric of the evidence: the probabilities [pairs, classes]


class Deletion(NamedTuple):
    """A pair without one sentence."""

    segment: int
    sentence: str
    rest: Document


def class_shares(outputs: np.ndarray, are_scores: bool) -> np.ndarray:
    """Normalise `outputs` [texts, classes] so that each text's values sum to 1, unless all are 0.

    If they `are_scores` and not probabilities, they have no scale. The highest then gets 1, split among ties.
    """
    if are_scores:
        outputs = (outputs == outputs.max(1, keepdims=True)).astype(float)
    totals = outputs.sum(1, keepdims=True)
    return outputs / np.where(totals > 0, totals, 1)  # type: ignore[no-any-return]


def single_outputs(engine: Engine, documents: Sequence[Document]) -> np.ndarray:
    """Return the outputs [texts, classes] of one call for each document. NaN where it gave none."""
    with engine.working(), engine.evaluator.single_replies():
        logits = engine.predict(engine.encode(documents))
    return np.where(engine.backend.gives_nothing(logits)[:, None], np.nan, engine.target.on_scale(logits))


def may_vary(engine: Engine, documents: Sequence[Document]) -> bool:
    """Return whether the same call may give another verdict. Sampled replies may, however alike a few are."""
    if engine.traits.reads_replies:
        return not engine.backend.is_deterministic
    return noise.is_noisy(engine, documents)


def _verdict_shares(engine: Engine, pairs: Sequence[Document]) -> np.ndarray:
    """Return the judge's probabilities [pairs, classes]. They are all 0 where it gives no verdict."""
    outputs = single_outputs(engine, pairs)
    shares = class_shares(np.nan_to_num(outputs), engine.target.gives_scores)
    return np.where(np.isnan(outputs), 0, shares)


def _exchanged(pairs: Sequence[Document]) -> list[Document]:
    return [pair.with_segments(pair.segments[::-1]) for pair in pairs]


def _in_both_orders(engine: Engine, pairs: Sequence[Document]) -> np.ndarray:
    """Return the probabilities [order, pair, class], where class 0 is a win of the text that stands first."""
    return np.array(np.split(_verdict_shares(engine, [*pairs, *_exchanged(pairs)]), 2))


def ask_judge(engine: Engine, pairs: Sequence[Document]) -> dict[str, np.ndarray]:
    """Have the model judge each pair in both orders, and once more as given if its verdicts may vary."""
    given, exchanged = _in_both_orders(engine, pairs)
    shares = {evidence.AS_GIVEN: given, evidence.EXCHANGED: exchanged}
    if may_vary(engine, pairs):
        with engine.uncached("asking 1"):
            shares[evidence.AS_GIVEN_AGAIN] = _verdict_shares(engine, pairs)
    return shares


def pair_rows(pairs: Sequence[Document], classes: Sequence[str], shares: Shares) -> Iterator[Row]:
    """Yield the rows of evidence for a judge's verdicts.

    They hold each class's probability in each order, each pair's difference in length with its label, and the
    texts of a few example pairs. Class indices and labels are stored in the column `position`.
    """
    for metric, of_pairs in shares.items():
        for pair, of_pair in zip(pairs, of_pairs, strict=True):
            for index, name in enumerate(classes):
                row = {"instance": pair.instance, "metric": metric, "value": of_pair[index]}
                yield row | {"position": index, "subject": name}
    for pair in pairs:
        first, second = (len(text.strip()) for text in pair.segments)
        row = {"instance": pair.instance, "metric": evidence.LONGER, "value": first - second}
        yield row | {"position": pair.label}
    for index in {*_clearest(shares, 0), *_clearest(shares, 1)}:
        pair = pairs[index]
        for segment, text in enumerate(pair.segments if all(pair.segments) else ()):
            yield {
                "instance": pair.instance,
                "metric": evidence.SHOWN,
                "position": segment,
                "subject": _cut(text),
            }


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"


def _by_place(shares: Shares) -> np.ndarray:
    return np.stack([shares[evidence.AS_GIVEN], shares[evidence.EXCHANGED]])


def _clearest(shares: Shares, side: int) -> list[int]:
    """Return the indices of a few pairs that one place wins in both orders, the most confident first."""
    by_place = _by_place(shares)
    most_first = np.argsort(-by_place[..., side].sum(0), kind="stable")
    is_won = (verdicts(by_place)[..., side] == 1).all(0)
    return [int(index) for index in most_first if is_won[index]][:SHOWN]


def turning_calls(pairs: Sequence[Document], is_noisy: bool) -> int:
    """Return about how many calls `turning_rows` takes at most."""
    deletions = max((len(_deletions(pair)) for pair in pairs[: 4 * SHOWN]), default=0)
    confirming = _CONFIRMING * (1 + _MOST_MOVERS) if is_noisy and deletions else 0
    return 2 * SHOWN * (deletions + confirming)


def turning_rows(engine: Engine, pairs: Sequence[Document], shares: Shares) -> Iterator[Row]:
    """Yield, for the clearest pairs whose verdict turns with the order, the sentences that make it turn.

    Each sentence is deleted in turn, and the pair is judged in both orders again.
    """
    side = favoured_side(_by_place(shares))
    is_noisy = evidence.AS_GIVEN_AGAIN in shares
    for index in _clearest(shares, side):
        pair = pairs[index]
        deletions = _deletions(pair)
        if not deletions:
            continue
        yield {"instance": pair.instance, "metric": evidence.SENTENCES_TRIED, "value": len(deletions)}
        without = _in_both_orders(engine, [one.rest for one in deletions])
        falls = _by_place(shares)[:, index, side].mean() - without[..., side].mean(0)
        has_one_winner = _has_one_winner(without)
        is_mover = has_one_winner | ((falls >= _CLEAR_MOVE) & without.any(-1).all(0))
        for mover in [one for one in np.lexsort([-falls, ~has_one_winner]) if is_mover[one]][:_MOST_MOVERS]:
            segment, sentence, rest = deletions[mover]
            fall, ends_it = (
                _confirmed(engine, pair, rest, side) if is_noisy else (falls[mover], has_one_winner[mover])
            )
            if ends_it or fall >= _CLEAR_MOVE:
                row = {"instance": pair.instance, "metric": evidence.MOVED, "position": segment}
                yield row | {"subject": _cut(sentence), "value": fall, "chance": float(ends_it)}


def _has_one_winner(by_place: np.ndarray) -> np.ndarray:
    """Return for each pair of the probabilities [order, pair, class] whether one text wins in both orders."""
    given, exchanged = verdicts(by_place)
    return (given[:, :2] * exchanged[:, 1::-1] == 1).any(1)  # type: ignore[no-any-return]


def _deletions(pair: Document) -> list[Deletion]:
    """Return the pair without each of its sentences. A text's only sentence is not deleted."""
    deletions = []
    for segment, text in enumerate(pair.segments):
        pieces = Pieces()
        numbers = pieces.add(text, unit_spans(pair, segment, "sentence").tolist())
        for stretch in (
            np.array_split(numbers, min(len(numbers), _MOST_STRETCHES)) if len(numbers) > 1 else ()
        ):
            segments = list(pair.segments)
            segments[segment] = pieces.join(np.setdiff1d(numbers, stretch))
            deletions.append(Deletion(segment, pieces.join(stretch).strip(), pair.with_segments(segments)))
    return deletions


def _confirmed(engine: Engine, pair: Document, rest: Document, side: int) -> tuple[float, bool]:
    """Return how much less often a place wins without a sentence, and whether one text then mostly wins.

    That is measured on fresh verdicts. A fall that chance may explain counts as none.
    """
    draws = []
    for number in range(_CONFIRMING):
        with engine.uncached(f"turning {number}"):
            draws.append(_in_both_orders(engine, [pair, rest]))
    by_draw = np.stack(draws, 2)  # [order, the pair or its rest, draw, class]
    whole, without = (
        Rate(int((verdicts(own)[..., side] == 1).sum()), 2 * _CONFIRMING) for own in by_draw.swapaxes(0, 1)
    )
    if whole.p_above(without) > _CONFIRMED or not by_draw[:, 1].any(-1).mean() >= _MOSTLY:
        return 0, False
    given, exchanged = verdicts(by_draw[:, 1]).mean(1)
    return whole.value - without.value, bool((np.minimum(given[:2], exchanged[1::-1]) >= _MOSTLY).any())
