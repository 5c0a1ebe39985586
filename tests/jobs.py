"""Running a study's jobs in this process."""

import pandas as pd
from running import small_study

from tokentilt.study.board import Board
from tokentilt.study.jobs import frame
from tokentilt.study.plan import Plan
from tokentilt.study.steps import steps_of

FEW = {"instances": 4, "stability": 0}


class Jobs:
    """Runs steps as their rules would. Without `post`, there is no board, and each works alone."""

    def __init__(self, folder, **changes):
        config, self.results = small_study(**{"explain": FEW, **changes}), folder / "results"
        self.study = {
            "config": config,
            "file": str(folder / "study.yaml"),
            "digests": {},
            "on_cluster": False,
        }
        self.steps = {step.label: step for step in steps_of(Plan(config, folder / "study.yaml")).values()}
        self.board = Board(folder / "board")

    def post(self):
        self.board.post(step.file for step in self.steps.values())
        return self

    def run(self, *rules):
        for step in [step for step in self.steps.values() if step.rule in rules]:
            inputs = {name: [self.results / file for file in files] for name, files in step.inputs.items()}
            frame.run(self.study, "none", self.board, step.file, inputs, self.results / step.file)
        return self

    def ready(self):
        return {label for label, step in self.steps.items() if self.board.ready(step.file).exists()}

    def scores(self, label):
        return pd.read_parquet(self.results / self.steps[label].file)["score"].tolist()
