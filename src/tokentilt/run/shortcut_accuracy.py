"""Whether a trained model follows a planted shortcut. Only then are its words the truth about the model."""

import numpy as np

from tokentilt.core.texts import Text
from tokentilt.datasets.planting import lacking_one
from tokentilt.engine.core import Engine


def shortcut_accuracy(engine: Engine, planted: list[Text]) -> dict[str, float]:
    """Accuracy on the planted labels: with the whole shortcut, and the best with one of its words gone."""

    def accuracy(texts: list[Text]) -> float:
        with engine.working():
            predicted = engine.predict(engine.encode(texts)).argmax(1)
        return float(np.mean(predicted == [text.label for text in texts]))

    return {"whole": accuracy(planted), "lacking_one": max(map(accuracy, lacking_one(planted)))}
