"""The one scheme of keys, for audits and studies alike.

A key is a digest of everything that decides a file's content: settings that differ from their
defaults, the content of inputs, the keys of the stages before it, and its stage's revision.
Every output carries its key, so being current depends on no date or path.
"""

from typing import Any

from tokentilt.config.study import Analysis
from tokentilt.store.files import digest

# A release that corrects a stage's numbers raises its revision, which recomputes that stage onward.
# Each method has a revision of its own as well.
REVISIONS = {
    "data": 1,
    "probe": 2,
    "train": 1,
    "prompt": 2,  # in place of "train", for a model that is asked by a prompt
    "attribute": 1,
    "faithfulness": 4,
    "examine": 3,  # the diagnostics, and the reference
    "analyse": 5,
    "report": 4,
    "reliance": 2,
}


def scores_key(model: str, data: str, method: str, reading: str, reruns: int | bool) -> str:
    """What decides each text's scores, however many texts there are.

    `model`, `data` and `method` are digests, and `reading` tells the precision, the unit and any foil.
    `reruns` counts the texts on which a sampling method runs a second time, and is False for any other.
    """
    return digest(REVISIONS["attribute"], model, data, (method, reading, reruns))


def settings_of_tests(analysis: Analysis) -> dict[str, Any]:
    """The settings that move the deletion tests and the sanity tests of given scores."""
    ranking = {"top_k": analysis.top_k[0], "absolute": analysis.absolute}
    return {"faithfulness": analysis.faithfulness.model_dump(), **ranking, "sanity": analysis.sanity}


def tests_key(analysis: Analysis) -> tuple[Any, ...]:
    return (REVISIONS["faithfulness"], *settings_of_tests(analysis).values())
