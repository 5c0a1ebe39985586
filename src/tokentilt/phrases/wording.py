"""The findings in sentences, for the page and the terminal alike."""

from collections.abc import Iterator

import pandas as pd

from tokentilt.analysis.findings import REMEDIES, Kind
from tokentilt.core.escaping import inert
from tokentilt.phrases.candidates import FEWEST_TEXTS
from tokentilt.phrases.tables import RelianceTables
from tokentilt.report.templating import counted, number, percent

_ENOUGH = 100  # held-out texts. With fewer, a phrase does not get its full number of trials
_LISTED, _CLASSES = 5, 6


def effect(value: float, scores: bool) -> str:
    """A change in probability in points, or a change in score as it is."""
    return number(value, signed=True) if scores else f"{100 * value:+z.1f}"


def _listed(rows: pd.DataFrame, scores: bool) -> str:
    named = [f"“{row['phrase']}” {effect(row['effect'], scores)}" for _, row in rows.head(_LISTED).iterrows()]
    return ", ".join(named) + (f", and {len(rows) - _LISTED} more" if len(rows) > _LISTED else "")


def reliances(found: RelianceTables, model: str) -> Iterator[str]:
    """A headline, and then a line for each class and for each kind that deserves a look."""
    tested, scores = found.phrases[found.phrases["model"] == model], found.about["scores"]
    confirmed = tested[tested["confirmed"]]
    if ignored := next(one.get("ignored") for one in found.about["models"] if one["name"] == model):
        yield f"{model} ignores all {ignored} texts that were tried, whichever words are taken out."
        yield REMEDIES[Kind.CONSTANT]
    elif tested.empty:
        yield f"{model}: no phrase could be tested."
    elif confirmed.empty:
        yield f"{model}: none of {counted(len(tested), 'tested phrase')} was confirmed."
    else:
        unit = "its score" if scores else "a class's probability, in points"
        count = f"{len(confirmed)} of {counted(len(tested), 'tested phrase')}"
        yield f"{model} relies on {count}. Effect on {unit}:"
    classes = list(confirmed.groupby("class_name", sort=False))
    for name, own in classes[:_CLASSES]:
        yield f"{name}: {_listed(own, scores)}"
    if len(classes) > _CLASSES:
        yield f"Confirmed phrases of other classes: {sum(len(own) for _, own in classes[_CLASSES:])}"
    if len(marked := confirmed[confirmed["mark"] != ""].drop_duplicates("phrase")):
        for mark, own in marked.groupby("mark", sort=False):
            yield f"Worth a look ({mark}): {_listed(own, scores)}"


def comparison(found: RelianceTables) -> Iterator[str]:
    """A headline and its details, where there is a second model."""
    if len(found.about["models"]) < 2:
        return
    first, second = (model["name"] for model in found.about["models"])
    changed, scores = found.changes[found.changes["changed"]], found.about["scores"]
    if changed.empty:
        yield f"No phrase's effect clearly differs between {first} and {second}."
    else:
        unit = "" if scores else ", in points"
        yield f"The effect of {counted(len(changed), 'phrase')} differs between {first} and {second}{unit}:"
    for row in changed.head(_LISTED).itertuples():
        effects = f"{effect(row.effect, scores)} against {effect(row.effect_against, scores)}"
        yield f"“{row.phrase}” for {row.class_name}: {effects}"


def flips(found: RelianceTables) -> Iterator[str]:
    if len(found.about["models"]) > 1 and (predicted := found.about["texts"]["predicted"]):
        share = percent(len(found.flips) / predicted)
        yield f"Their predictions differ on {len(found.flips):,} of {counted(predicted, 'text')} ({share})."


def accuracy(found: RelianceTables) -> Iterator[str]:
    if len(found.models):
        each = [
            f"{row.model} {percent(row.accuracy)} ({percent(row.ci_low)} to {percent(row.ci_high)})"
            for row in found.models.itertuples()
        ]
        yield f"Accuracy on {counted(found.models['n'].iloc[0], 'labelled text')}: {'; '.join(each)}."


def cautions(found: RelianceTables) -> Iterator[str]:
    """What keeps a reader from taking the absence of a phrase for an answer."""
    texts = found.about["texts"]
    for model in found.about["models"]:
        if model["untrained_head"]:
            yield f"The head of {model['name']} was never trained, so these are the habits of random weights."
    if all(model.get("ignored") for model in found.about["models"]):
        return  # more texts or more time would change nothing
    if texts["held_out"] < _ENOUGH:
        yield (
            f"There are too few texts: {texts['explained']} to find phrases in, and {texts['held_out']} to "
            "test them on. Only a common phrase with a large effect can be confirmed. Give 500 or more."
        )
    elif found.phrases.empty:
        yield f"No word that scored for a class occurs in {FEWEST_TEXTS} held-out texts. Give more texts."
    if found.about["cut_short"]:
        flag = found.about.get("limit", "minutes")
        limit = "Time" if flag == "minutes" else "The limit on requests"
        yield (
            f"{limit} ended the search at {counted(texts['explained'], 'explained text')} and "
            f"{counted(len(found.phrases) // len(found.about['models']), 'tested phrase')}. "
            f"Run it again with more --{flag} to find rarer and weaker ones."
        )


def blocks(found: RelianceTables) -> list[list[str]]:
    """Each a headline with its details. A comparison is what was asked for, so it comes first."""
    each = [reliances(found, model["name"]) for model in found.about["models"]]
    return [
        lines for block in (comparison(found), flips(found), accuracy(found), *each) if (lines := list(block))
    ]


def as_text(found: RelianceTables) -> str:
    paragraphs = ["\n  ".join(map(inert, lines)) for lines in blocks(found)]
    return "\n\n".join([*paragraphs, *map(inert, cautions(found))])
