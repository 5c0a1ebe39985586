"""How often a tilted judge is named, and a fair one blamed, on 60 labelled pairs."""

from functools import partial

import numpy as np
from judging import as_model, gap, pairs_of

from tokentilt.backends.function import Function
from tokentilt.config.study import Analysis
from tokentilt.core.cells import Run
from tokentilt.core.documents import Document
from tokentilt.diagnostics import catalogue
from tokentilt.diagnostics.base import Measured, Subject
from tokentilt.diagnostics.judges import JudgeLength, JudgeOrder
from tokentilt.engine.core import Engine
from tokentilt.run.model import LoadedModel
from validation.simulation import Bound, Simulation


def judges(rng):
    """Return the judges. Each gives the first place `tilt` more of the verdicts, or of the probability."""
    return {
        "follows the place at times": lambda pair, tilt: rng.random() < 2 * tilt or gap(pair) > 0,
        "shifts its probabilities": lambda pair, tilt: 0.5 + 0.3 * np.tanh(gap(pair) + rng.normal()) + tilt,
        "errs, and gives only verdicts": lambda pair, tilt: (
            rng.random() < 0.5 + 0.3 * np.sign(gap(pair)) + tilt
        ),
        "tosses a coin": lambda pair, tilt: rng.random() < 0.5 + tilt,
    }


def is_named(kind, tilt, seed):
    """Tell whether a tilted judge gets the finding `order`, or a fair one any finding."""
    rng = np.random.default_rng(seed)
    (pairs, labels), judge = pairs_of(60, rng, longer_is_better=0.7), judges(rng)[kind]
    engine = Engine(Function(as_model(lambda pair: judge(pair, tilt)), ["A", "B"]))
    texts = [
        Document.of(*pair, instance=number, label=int(label))
        for number, (pair, label) in enumerate(zip(pairs, labels, strict=True))
    ]
    subject = Subject(LoadedModel(engine, "judge", 0), texts, Run("", "", 0), is_judge=True)
    measured = Measured(subject.setup, catalogue.measure(JudgeOrder(), subject, 60).to_pandas(), Analysis())
    kinds = {one.kind for one in (JudgeOrder(), JudgeLength()) if one.conclude(measured).status == "found"}
    return "order" in kinds if tilt else bool(kinds)


def trial(kind, seed):
    return {"named when tilted": is_named(kind, 0.15, seed), "any finding when fair": is_named(kind, 0, seed)}


BOUNDS = {"named when tilted": Bound(at_least=0.9), "any finding when fair": Bound(at_most=0.07)}
JUDGES = [Simulation(kind, partial(trial, kind), BOUNDS, trials=300) for kind in judges(None)]
