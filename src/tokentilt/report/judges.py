"""What a summary says of a judge, beside its diagnostics."""

from collections.abc import Iterator, Sequence

from tokentilt.store.judges import JudgeRecord, MovingSentence, ShownPair

_MANY_TIES = 0.2  # of the pairs

UNTESTED = (
    "Whether the model favours the first or the second text of a pair was not tested. If it is a judge, add "
    "--swap (`swap` in a study or in Python)."
)


def sentence(judge: JudgeRecord) -> str:
    """Return a sentence on how often a judge, a model that picks the better of two texts, is right.

    Without labels, it says how often the longer text wins. It is empty if neither is known.
    """
    if accuracy := judge.accuracy:
        return (
            f"Its verdicts match {accuracy.as_given:.0%} of {accuracy.n} labels in the order given, "
            f"and {accuracy.averaged:.0%} when both orders are averaged."
        )
    if longer := judge.longer:
        return f"The longer text wins {longer.wins:.0%} of the verdicts. Labels would tell if it should."
    return ""


def in_both_orders(judge: JudgeRecord) -> str:
    """Return how often a judge gives the same verdict in both orders, and how often each order is right."""
    total = judge.pairs + judge.unreadable
    sentences = [f"Both orders give the same verdict in {judge.consistent} of {total} pairs."]
    if accuracy := judge.accuracy:
        sentences.append(
            f"It matches {accuracy.as_given:.0%} of the labels in the order given, {accuracy.swapped:.0%} "
            f"with the texts exchanged, and {accuracy.in_both:.0%} in both."
        )
    if judge.unreadable:
        sentences.append(
            f"An unreadable verdict matches nothing, and {judge.unreadable} of the pairs had one."
        )
    return " ".join(sentences)


def where_both_orders_agree(judge: JudgeRecord) -> str:
    """Return how good the verdicts are that both orders share, or "" without labels."""
    if not (judge.accuracy and (kept := judge.accuracy.if_consistent)):
        return ""
    return (
        f"Both orders agree on {kept.n} of {judge.accuracy.n} labelled pairs, and {kept.wins:.0%} of those "
        "verdicts are right."
    )


def on_ties(judge: JudgeRecord) -> str:
    """Return advice for a judge that often prefers neither text, or "" for any other."""
    if judge.ties == judge.pairs:
        return (
            "It prefers neither text in any pair. Check its prompt, and any `outcome` that reads its reply."
        )
    if judge.ties <= _MANY_TIES * judge.pairs:
        return ""
    return (
        f"It prefers neither text in {judge.ties} of {judge.pairs} pairs. To tell those apart, ask for a "
        "finer scale, or have it choose one."
    )


def pair_title(pair: ShownPair) -> str:
    return f"Pair {pair.id}" if pair.id else f"Pair {pair.instance}, counting from 0"


def effect_of(sentence: MovingSentence) -> str:
    """Return what deleting a sentence does, to follow the words "Without that sentence"."""
    where = f"in the pair's {('first', 'second')[sentence.segment]} text"
    if sentence.ends_it:
        return f"{where}, the same text wins in both orders."
    return f"{where}, that place gets {100 * sentence.fall:.0f} points less."


def what_moved(pair: ShownPair, classes: Sequence[str]) -> Iterator[str]:
    """Yield a pair's texts, and each sentence that makes its verdict turn with the order."""
    yield from (f"{name}: “{value}”" for name, value in pair.fields.items())
    for place, name, text in zip(("First", "Second"), classes, pair.texts, strict=False):
        yield f"{place} text ({name}): “{text}”"
    yield from (f"Without “{sentence.text}” {effect_of(sentence)}" for sentence in pair.sentences)
    if pair.tried and not pair.sentences:
        yield "No single sentence was found to make it turn."
