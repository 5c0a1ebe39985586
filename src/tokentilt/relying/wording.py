"""The findings in sentences, for the page and the terminal alike."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from tokentilt.diagnostics.outputs import Constant
from tokentilt.phrases import leading
from tokentilt.phrases.effects import FEWEST_TRIALS
from tokentilt.relying.tables import RelianceTables
from tokentilt.report.shown import title_of
from tokentilt.report.templating import counted, number, percent

_LISTED = 5  # phrases in one line
_CLASSES = 6  # that get a line
_NAMED = 12  # named phrases that get a line
_CANCELLING = 0.05  # of the output's range: changes that exceed their mean by this much are pointed out
_CONTEXT = 70  # characters on each side of the phrase, in an example


class Example(NamedTuple):
    edit: str
    caption: str
    before: str
    phrase: str
    after: str

    def __str__(self) -> str:
        return f"{self.caption}: {self.before}«{self.phrase}»{self.after}"


class Block(NamedTuple):
    headline: str
    details: Sequence[str] = ()
    example: Example | None = None


def effect(value: float, scores: bool) -> str:
    """Format a change with its sign: a probability's in percentage points, or with `scores` as it is."""
    return number(value, signed=True) if scores else f"{100 * value:+z.1f}"


def sized(value: float, low: float, high: float, scores: bool) -> str:
    """Format an effect with its unit and any interval, as in "+5.0 points (+3.1 to +6.9)".

    `scores` says that it is a change in a plain score, which has no unit, and not in a probability.
    """
    interval = f" ({effect(low, scores)} to {effect(high, scores)})" if pd.notna(low) else ""
    unit = "" if scores else " points"
    return f"{effect(value, scores)}{unit}{interval}"


def cancelling(mean_size: float, scores: bool) -> str:
    """Return the sentence on changes that are `mean_size` large on average, but cancel in the mean effect."""
    size = effect(mean_size, scores).removeprefix("+") + ("" if scores else " points")
    return f"The mean effect hides changes in both directions, of {size} on average."


def quoted(row: Any) -> str:
    """Return a row's phrase in quotes, with any phrase that it replaces."""
    return f"“{row.phrase}”" + (f" in place of “{row.in_place_of}”" if row.in_place_of else "")


def examples(found: RelianceTables, row: Any) -> list[Example]:
    """Return the edited texts that best show the effect in one row of `phrases`."""
    table = found.examples
    keys = ["model", "class_name", "phrase", "in_place_of"]
    own = table[(table[keys] == [getattr(row, key) for key in keys]).all(axis=1)]
    return [
        _example(found, one) for one in leading.telling(own, row.effect, found.metadata.scores).itertuples()
    ]


def _example(found: RelianceTables, row: Any) -> Example:
    """Return a row of the table `examples` for display: a caption, and the phrase with the text around it."""
    metadata = found.metadata
    if not metadata.scores:
        change = f"{row.class_name} goes from {percent(row.before)} to {percent(row.after)}"
    else:  # a single score is stored as two classes, and the lower class has it negated
        sign = 1 if row.class_name == metadata.classes[-1] or metadata.models[0].outputs > 1 else -1
        change = f"the score goes from {number(sign * row.before)} to {number(sign * row.after)}"
    edit = {"removed": "without the marked phrase", "inserted": "with the marked phrase inserted"}.get(
        row.edit, f"with the marked phrase in place of “{row.in_place_of}”"
    )
    before = row.text[: row.start]
    after = row.text[row.end :]
    return Example(
        row.edit,
        f"{title_of(row.instance, row.id)}: {edit}, {change}",
        before if len(before) <= _CONTEXT else f"… {before[-_CONTEXT:].split(' ', 1)[-1]}",
        row.text[row.start : row.end],
        after if len(after) <= _CONTEXT else f"{after[:_CONTEXT].rsplit(' ', 1)[0]} …",
    )


class Ranked(NamedTuple):
    """One model's rows of `phrases`, each in one of these."""

    leads: pd.DataFrame
    confirmed: pd.DataFrame
    variants: pd.DataFrame
    others: pd.DataFrame
    following: float  # the largest effect after the leads


def ranked(found: RelianceTables, model: str) -> Ranked:
    """Sort one model's tested phrases into the groups that the report shows.

    `leads` are the few confirmed phrases whose effects are far above the rest, and `following` is the next
    largest effect. `variants` are confirmed, but only repeat another phrase, as “Reuters)” does. `confirmed`
    are the remaining confirmed ones, and `others` are not confirmed. Phrases that the user named are only
    split into `confirmed` and `others`.
    """
    tested = found.phrases[found.phrases["model"] == model]
    confirmed = tested[tested["confirmed"]]
    others = tested[~tested["confirmed"]]
    if found.are_named or confirmed.empty:
        return Ranked(confirmed[:0], confirmed, confirmed[:0], others, 0)
    distinct = leading.distinct(confirmed)
    leads, following = leading.outsized(distinct, others)
    return Ranked(leads, distinct.drop(leads.index), confirmed.drop(distinct.index), others, following)


def _listed(rows: pd.DataFrame, scores: bool) -> str:
    """Return the first few phrases with their effects, as in "“great” +12.0, “fun” +8.1, and 3 more".

    If removal or insertion alone gave an effect of the opposite sign, that is added in brackets. `scores`
    says that the effects are on plain scores, and not on probabilities.
    """
    named = []
    for row in rows.head(_LISTED).itertuples():
        entry = f"{quoted(row)} {effect(row.effect, scores)}"
        for edit, by_edit in (("removal", row.removed_effect), ("insertion", row.inserted_effect)):
            if by_edit * row.effect < 0 and leading.clashes(row.removed_effect, row.inserted_effect):
                entry += f" (but {effect(by_edit, scores)} by {edit})"
        named.append(entry)
    if len(rows) > _LISTED:
        named.append(f"and {len(rows) - _LISTED} more")
    return ", ".join(named)


def _why_not_removed(found: RelianceTables, row: Any) -> str:
    """Return the start of a sentence on why the named phrase in `row` was never tested by removal.

    It says that no text has the phrase only if all texts were searched in full.
    """
    if row.share:  # some texts do contain it
        return "It could not be removed"
    if row.phrase in found.metadata.sides:  # the row is about just the first or the second texts of pairs
        return "It stands in none of those"
    if found.metadata.cut_short or row.phrase in found.metadata.unread:
        return "Nothing that was tested has it"
    return "No text has it"


def _describe_edits(row: Any, scores: bool, cause: str = "It could not be removed") -> str:
    """Return a sentence on how many texts a phrase was removed from and inserted into, with both effects.

    If only one kind of edit was made, it has just the count. `cause` starts the sentence if the phrase was
    never removed. `scores` says that the effects are on plain scores, and not on probabilities.
    """
    having = counted(row.removed_n, "text")
    lacking = counted(row.inserted_n, "text")
    if not row.removed_n:
        return f"{cause}, so it was put into {lacking}."
    if not row.inserted_n:
        return f"It was removed from {having}, and no text lacks it."
    disagree = row.confirmed and leading.clashes(row.removed_effect, row.inserted_effect)
    clash = " The two disagree." if disagree else ""
    return (
        f"Its effect is {effect(row.removed_effect, scores)} by removal ({having}), and "
        f"{effect(row.inserted_effect, scores)} by insertion ({lacking}).{clash}"
    )


def _describe_search(found: RelianceTables, model: str) -> Iterator[Block]:
    """Yield the paragraphs on the phrases that a search found for one model.

    Each phrase with an effect far above the rest gets its own. One more lists the other confirmed phrases by
    class, and then by suspicious kind, such as names or punctuation.
    """
    leads, confirmed, _, others, following = ranked(found, model)
    scores = found.metadata.scores
    for row in leads.itertuples():
        size = sized(row.effect, row.ci_low, row.ci_high, scores)
        headline = f"{model} relies above all on {quoted(row)}{row.mark and f' ({row.mark})'}"
        details = [
            f"{_describe_edits(row, scores)} The strongest of the rest has {effect(following, scores)}."
        ]
        yield Block(
            f"{headline}: {size} for {row.class_name}.", details, next(iter(examples(found, row)), None)
        )
    if confirmed.empty:
        if leads.empty:
            yield Block(f"{model}: none of {counted(len(others), 'tested phrase')} was confirmed.")
        return
    classes = list(confirmed.groupby("class_name", sort=False))
    details = [f"{name}: {_listed(own, scores)}" for name, own in classes[:_CLASSES]]
    if len(classes) > _CLASSES:
        details.append(
            f"Confirmed phrases of other classes: {sum(len(own) for _, own in classes[_CLASSES:])}"
        )
    for mark, own in confirmed[confirmed["mark"] != ""].drop_duplicates("phrase").groupby("mark", sort=False):
        details.append(f"Possible shortcuts ({mark}): {_listed(own, scores)}")
    count = f"{len(confirmed)} of {counted(len(confirmed) + len(others), 'tested phrase')}"
    unit = "its score" if scores else "a class's probability, in points"
    example = None if len(leads) else next(iter(examples(found, next(confirmed.itertuples()))), None)
    relies = "also relies" if len(leads) else "relies"
    yield Block(f"{model} {relies} on {count}. Effect on {unit}:", details, example)


def _mean_size(found: RelianceTables, row: Any) -> float:
    """Return the mean size of the changes behind a row of `phrases`, or NaN if the result lacks it."""
    keys = ["model", "class_name", "phrase", "in_place_of"]
    own = found.effects[(found.effects[keys] == [getattr(row, key) for key in keys]).all(axis=1)]
    return float(own.loc[own["edit"] == "all", "mean_size"].max())


def _describe_named(found: RelianceTables, model: str) -> Block:
    """Return the paragraph on the phrases that the user named, with a line on each one's effect on `model`.

    Unconfirmed phrases are listed too, since a small effect is also an answer. Only the first `_NAMED` get a
    line.
    """
    tested = found.phrases[found.phrases["model"] == model]
    scores = found.metadata.scores
    details = []
    for row in tested.head(_NAMED).itertuples():
        size = f"{quoted(row)}: {sized(row.effect, row.ci_low, row.ci_high, scores)} for {row.class_name}"
        if not row.in_place_of and (side := found.metadata.sides.get(row.phrase)):
            size += f" in a pair's {side} text"
        status = (
            ""
            if row.confirmed
            else ", from too few texts to tell"
            if row.n < FEWEST_TRIALS
            else ", not confirmed"
        )
        if not row.in_place_of:
            details.append(f"{size}{status}. {_describe_edits(row, scores, _why_not_removed(found, row))}")
        elif scores:
            details.append(f"{size}{status}. It was exchanged in {counted(row.n, 'text')}.")
        else:
            flipped = f"{round(row.flipped * row.n):,} of {counted(row.n, 'text')}"
            details.append(f"{size}{status}. The exchange flips the prediction in {flipped}.")
        if (mean_size := _mean_size(found, row)) - abs(row.effect) > _CANCELLING * found.metadata.span:
            details[-1] += f" {cancelling(mean_size, scores)}"
    if len(tested) > _NAMED:
        details.append(f"The page and phrases.csv have the other {len(tested) - _NAMED}.")
    if not tested["confirmed"].all():
        details.append("“Not confirmed” means that the mean effect is tiny, or could be chance.")
    texts = counted(found.metadata.texts.held_out, "text")
    what = "its score" if scores else "the most affected class"
    first = next(tested.itertuples())
    example = next(iter(examples(found, first)), None) if first.confirmed else None
    return Block(f"{model} on {texts}: the effect of the named phrases on {what}.", details, example)


def reliances(found: RelianceTables, model: str) -> Iterator[Block]:
    """Yield the summary's paragraphs on the phrases that one model relies on, or on why there are none."""
    (described,) = [one for one in found.metadata.models if one.name == model]
    if any(blocker.kind == Constant.kind for blocker in described.blockers):
        yield Block(f"{model} relies on no phrase, since it reads no text.")
    elif not (found.phrases["model"] == model).any():
        yield Block(f"{model}: no phrase could be tested.")
    elif found.are_named:
        yield _describe_named(found, model)
    else:
        yield from _describe_search(found, model)


def changed(found: RelianceTables) -> pd.DataFrame:
    """Return the rows of the phrases whose effect differs significantly between the two models.

    After a search, variants of another phrase, such as “Reuters)” beside “Reuters”, are left out.
    """
    clear = found.changes[found.changes["changed"]]
    return clear if found.are_named else leading.distinct(clear, "difference")


def comparison(found: RelianceTables) -> Iterator[Block]:
    """Yield a paragraph on the phrases whose effects differ between two models. One model gives none."""
    if len(found.metadata.models) < 2:
        return
    first, second = (model.name for model in found.metadata.models)
    clear = changed(found)
    scores = found.metadata.scores
    if clear.empty:
        yield Block(f"No phrase's effect clearly differs between {first} and {second}.")
        return
    details = [
        f"{quoted(row)} for {row.class_name}: {effect(row.effect, scores)} in {first}, and "
        f"{effect(row.effect_against, scores)} in {second}"
        for row in clear.head(_LISTED).itertuples()
    ]
    unit = "" if scores else ", in points"
    yield Block(
        f"The effect of {counted(len(clear), 'phrase')} differs between {first} and {second}{unit}:",
        details,
    )


def flips(found: RelianceTables) -> Iterator[str]:
    """Say on how many texts two models' predictions differ, if there are two."""
    if len(found.metadata.models) > 1 and (predicted := found.metadata.texts.predicted):
        share = percent(len(found.flips) / predicted)
        yield f"Their predictions differ on {len(found.flips):,} of {counted(predicted, 'text')} ({share})."


def accuracy(found: RelianceTables) -> Iterator[str]:
    """Say how accurate each model is, if there are labels."""
    if len(found.models):
        each = [
            f"{row.model} {percent(row.accuracy)} ({percent(row.ci_low)} to {percent(row.ci_high)})"
            for row in found.models.itertuples()
        ]
        yield f"Accuracy on {counted(found.models['n'].iloc[0], 'labelled text')}: {'; '.join(each)}."


def requests(found: RelianceTables) -> Iterator[str]:
    """Yield a sentence for each model behind a server, with the number of requests that it was sent."""
    for model in found.metadata.models:
        if (sent := model.requests_sent) is not None:
            yield f"Requests sent to {model.name}: {sent:,}, in all runs that this result rests on."
