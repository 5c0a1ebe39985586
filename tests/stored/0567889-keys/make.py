"""How release 0567889 wrote the files beside this one. They are never made again.

keys.json has its keys for studies of every kind, which were only planned. recipes.json is the note that it
left in `.work/` for the study in ../0567889.
"""

import json
from pathlib import Path

import yaml

from tokentilt.store.files import write_record
from tokentilt.study.plan import Plan
from tokentilt.study.steps import steps_of

HERE = Path(__file__).parent.absolute()
TABLE = {"kind": "table", "train": "reviews.csv"}
BY_URL = {
    "kind": "table",
    "train": {"url": "https://example.org/a.csv"},
    "test": {"text": {"url": "https://example.org/b", "sha256": "a" * 64}, "label": "reviews.csv"},
    "shortcut": {},
}
HUB = {"kind": "hub", "id": "org/data", "test": {"id": "org/other", "split": "test"}}
PROMPTED = {"checkpoint": "org/llm", "prompt": "{text} {question}?", "classes": ["a", "b"]}
SERVED = {"checkpoint": "openai:x", "base_url": "http://localhost:8080/v1", "max_requests": 5}

# The dataset, the model, the methods and the `explain` section of each study.
STUDIES = {
    "controls": (
        TABLE | {"shuffle": "sentences", "sizes": {"test": 9}, "instances": 5},
        {"checkpoint": "../version-1-study/model", "twin": True, "swap": True},
        {"occlusion": {"filler": "mask"}},
        {},
    ),
    "downloads": (
        BY_URL,
        {"kind": "bilstm", "hidden_size": 4, "train": {"epochs": 6}},
        {"lime": {"samples": 9, "target": "gold"}},
        {"stability": 0, "precision": "bfloat16"},
    ),
    "hub": (
        HUB,
        {"checkpoint": "org/bert", "revision": "v1", "allow_pickle": True, "train": False},
        {"int_grad": {"instances": 3}},
        {"unit": "word", "windows": "max", "foil": "runner-up"},
    ),
    "slots": (TABLE, PROMPTED, ["kernel_shap", "occlusion"], {"foil": "a"}),
    "answers": (
        TABLE,
        {"checkpoint": "org/llm", "generate": True},
        {"occlusion": {"filler": "mask"}, "lasso": {}},
        {"unit": "passage"},
    ),
    "function": (
        {"kind": "cue", "length": 6},
        {"kind": "function", "function": "words.py:predict", "files": ["reviews.csv"]},
        ["lime"],
        {},
    ),
    "served": (TABLE, SERVED | {"prompt": "{text}", "classes": ["a", "b"]}, ["occlusion"], {}),
}

stored = {}
for name, (dataset, model, methods, explain) in STUDIES.items():
    study = {"seeds": [1], "datasets": {"d": dataset}, "models": {"m": model}}
    study |= {"methods": methods, "explain": explain}
    steps = steps_of(Plan(study, HERE.parent / "version-2/study.yaml")).values()
    stored[name] = {"study": study, "keys": {step.label: step.key for step in steps if step.key}}
(HERE / "keys.json").write_text(json.dumps(stored, indent=1) + "\n")

file = HERE.parent / "0567889/study.yaml"
plan = Plan(yaml.safe_load(file.read_text()), file)
write_record(HERE / "recipes.json", {"keys": {one.key: one.recipe(plan) for one in steps_of(plan).values()}})
