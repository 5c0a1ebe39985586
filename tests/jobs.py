"""Running a study's jobs in this process."""

import pandas as pd
from running import small_study

from tokentilt.store import ownership
from tokentilt.store.files import read_record
from tokentilt.study.jobs import frame
from tokentilt.study.plan import Plan
from tokentilt.study.steps import steps_of

FEW = {"instances": 4, "stability": 0}


class Jobs:
    """Runs steps as their rules would."""

    def __init__(self, folder, **changes):
        plan = Plan(
            small_study(**{"explain": FEW, "compute": {"device": "cpu"}, **changes}), folder / "study.yaml"
        )
        ownership.claim(plan.study.results, plan.file)
        self.results = plan.study.results
        self.steps = {step.label: step for step in steps_of(plan).values()}
        self.study = plan.to_hand_on() | {
            "id": "first",
            "forced": [],
            "redone": [],
            "on_cluster": False,
            "cards": 1,
        }

    def run(self, *rules):
        for step in [step for step in self.steps.values() if step.rule in rules]:
            frame.run(self.study, step.file)
        return self

    def force(self, label):
        """Begin another run, which forces one step."""
        self.study |= {"id": "second", **{name: [self.steps[label].file] for name in ("forced", "redone")}}

    def path(self, label):
        return self.results / self.steps[label].file

    def record(self, label):
        return read_record(self.path(label))

    def scores(self, label):
        return pd.read_parquet(self.path(label))["score"].tolist()
