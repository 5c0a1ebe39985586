"""The answers to a prompt, arranged so that what they begin with in common is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Continuation:
    """Tokens to put after the prompt, and the answers' tokens that the model's outputs there give.

    Step 0 is the prompt's last token, and step n the nth of `ids`.
    """

    ids: Tensor
    depths: Tensor  # how many of `ids` come before each in its own answer
    visible: Tensor  # [ids, ids]: which each may attend to
    steps: Tensor  # for each token that is read: the step that predicts it,
    tokens: Tensor  # its id,
    answers: Tensor  # and [tokens, answers], 1 for the answer that it is part of

    @property
    def is_chain(self) -> bool:
        return len(self.ids) == 0 or int(self.depths.max()) == len(self.ids) - 1

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """[rows, answers] from logits [rows, steps, vocabulary]. An answer that is read elsewhere gets 0."""
        logits = logits.float()
        return (logits[:, self.steps, self.tokens] - logits.logsumexp(-1)[:, self.steps]) @ self.answers


def tree(answers: Sequence[Ids], device: torch.device, chosen: Sequence[int] | None = None) -> Continuation:
    """One continuation with every distinct beginning of the `chosen` answers. A last token is never fed."""
    chosen = range(len(answers)) if chosen is None else chosen
    read = [
        (index, answers[index][:end], token) for index in chosen for end, token in enumerate(answers[index])
    ]
    stems = sorted({stem for _, stem, _ in read})
    nodes = stems[1:]

    def tensor(values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=device)

    visible = [node[: len(other)] == other for node in nodes for other in nodes]
    return Continuation(
        ids=tensor([node[-1] for node in nodes]),
        depths=tensor([len(node) - 1 for node in nodes]),
        visible=torch.tensor(visible, dtype=torch.bool, device=device).view(len(nodes), len(nodes)),
        steps=tensor([stems.index(stem) for _, stem, _ in read]),
        tokens=tensor([token for _, _, token in read]),
        answers=torch.eye(len(answers), device=device)[[index for index, _, _ in read]],
    )


def chains(answers: Sequence[Ids], device: torch.device) -> list[Continuation]:
    """The fewest plain sequences along which every answer can be read."""
    groups: dict[Ids, list[int]] = {}
    for index in sorted(range(len(answers)), key=lambda index: -len(answers[index])):
        stem = answers[index][:-1]
        groups.setdefault(next((own for own in groups if own[: len(stem)] == stem), stem), []).append(index)
    return [tree(answers, device, chosen) for chosen in groups.values()]
