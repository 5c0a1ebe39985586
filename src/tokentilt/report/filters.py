"""The choices by which a page of explanations is narrowed."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tokentilt.report.shown import ShownText
from tokentilt.report.templating import counted

_WRONG = "wrong"


class Choice(NamedTuple):
    kind: str  # the CSS class of the texts that it keeps
    name: str
    counts: str


class Filters:
    """By predicted class, by label, and by whether the prediction is wrong."""

    def __init__(self, texts: Sequence[ShownText]) -> None:
        classified = [text for text in texts if text.verb == "predicted" and len(texts) > 1]
        predicted = Counter(text.predicted for text in classified if text.predicted)
        labels = Counter(text.label for text in classified if text.label)
        wrong = Counter(text.predicted for text in classified if text.wrong)
        self.predicted = [
            Choice(f"c{index}", name, f"{count}; {wrong[name]} wrong" if labels else str(count))
            for index, (name, count) in enumerate(predicted.most_common())
        ]
        self.labels = [
            Choice(f"l{index}", name, str(count)) for index, (name, count) in enumerate(labels.most_common())
        ]
        self.wrong = (
            Choice(_WRONG, "", f"{wrong.total()} of {counted(labels.total(), 'labelled text')}")
            if labels
            else None
        )

    @property
    def choices(self) -> list[Choice]:
        return [*self.predicted, *self.labels, *([self.wrong] if self.wrong else [])]

    def kinds_of(self, text: ShownText) -> str:
        """Return the CSS classes of a text."""
        kinds = [choice.kind for choice in self.predicted if choice.name == text.predicted]
        kinds += [choice.kind for choice in self.labels if choice.name == text.label]
        return " ".join([*kinds, _WRONG] if text.wrong else kinds)
