"""The small study that the tests of the workflow run once, and then change."""

import copy

from running import write_study

STUDY = {
    "seeds": [0],
    "datasets": {"reviews": {"kind": "table", "train": "my reviews.csv", "holdout": 0.3, "shuffle": "words"}},
    "models": {
        "lstm": {
            "kind": "bilstm",
            "embedding_size": 8,
            "hidden_size": 8,
            "train": {"epochs": 8, "learning_rate": 0.03},
            "explain": False,
        },
        "mine": {"checkpoint": "models/mine", "train": False},
    },
    "methods": {
        "vanilla_grad": {},
        "grad_x_input": {},
        "count": {"method": "counting:Counting", "datasets": ["reviews"]},
    },
    "explain": {"instances": 20, "stability": 0},
    "analysis": {"resamples": 100},
}
REDUCTIONS = {"analyse": 1, "report": 1}


def changed(folder, **changes):
    study = copy.deepcopy(STUDY)
    for key, value in changes.items():
        section = study
        *parents, last = key.split("__")
        for parent in parents:
            section = section[parent]
        section[last] = value
        if value is None:
            del section[last]
    return write_study(folder, study)
