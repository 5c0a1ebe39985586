"""The names of classes after a prompt, arranged so that what they begin with in common is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Ids = tuple[int, ...]


@dataclass(frozen=True)
class Continuation:
    """Tokens to put after the prompt, and the tokens of class names that the outputs there score.

    Step 0 is the prompt's last token, and step n the nth of `ids`.
    """

    ids: Tensor
    depths: Tensor  # how many of `ids` come before each in its own class name
    visible: Tensor  # [ids, ids]: which each may attend to
    steps: Tensor  # for each token that is scored: the step that predicts it,
    tokens: Tensor  # its id,
    classes: Tensor  # and [tokens, classes], 1 for the class whose name it is part of

    @property
    def is_chain(self) -> bool:
        """Whether these tokens form a single sequence, and not a tree with several branches."""
        return len(self.ids) == 0 or int(self.depths.max()) == len(self.ids) - 1

    def log_probabilities(self, logits: Tensor) -> Tensor:
        """Return each class name's log-probability [rows, classes]: the sum over the name's tokens.

        `logits` [rows, steps, vocabulary] are those at the prompt's last token and at each token of this
        continuation. A class whose name is not in this continuation gets 0.
        """
        logits = logits.float()
        by_token = logits[:, self.steps, self.tokens] - logits.logsumexp(-1)[:, self.steps]
        return by_token @ self.classes  # a 0/1 matrix [tokens, classes]


def tree(class_ids: Sequence[Ids], device: torch.device, chosen: Sequence[int] | None = None) -> Continuation:
    """Merge class names into a prefix tree of tokens, which follows a prompt to score them in one pass.

    `class_ids` holds each name's token ids. `chosen` are the indices of the classes to include, or None for
    all. A name's last token is only predicted and never fed to the model, so it is no node of the tree.
    """
    if chosen is None:
        chosen = range(len(class_ids))
    # For each token that is scored: its class, the tokens before it, and its id.
    owners = []
    prefixes = []
    tokens = []
    for index in chosen:
        for place, token in enumerate(class_ids[index]):
            owners.append(index)
            prefixes.append(class_ids[index][:place])
            tokens.append(token)
    by_step = sorted(set(prefixes))
    nodes = by_step[1:]  # the first is the empty prefix, which is the prompt's end

    def tensor(values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=device)

    # A node may attend to itself and its ancestors.
    visible = [_starts_with(node, other) for node in nodes for other in nodes]
    return Continuation(
        ids=tensor([node[-1] for node in nodes]),
        depths=tensor([len(node) - 1 for node in nodes]),
        visible=torch.tensor(visible, dtype=torch.bool, device=device).view(len(nodes), len(nodes)),
        steps=tensor([by_step.index(prefix) for prefix in prefixes]),
        tokens=tensor(tokens),
        classes=torch.eye(len(class_ids), device=device)[owners],
    )


def chains(class_ids: Sequence[Ids], device: torch.device) -> list[Continuation]:
    """Return the fewest unbranched token sequences to put after a prompt, to score every class name.

    `class_ids` holds each name's token ids. A name shares a sequence that starts with all of the name's
    tokens but its last, which is only predicted. So names of one token each need a single, empty sequence.
    """
    classes_by_chain: dict[Ids, list[int]] = {}
    longest_first = sorted(range(len(class_ids)), key=lambda index: -len(class_ids[index]))
    for index in longest_first:
        fed = class_ids[index][:-1]
        chain = next((known for known in classes_by_chain if _starts_with(known, fed)), fed)
        classes_by_chain.setdefault(chain, []).append(index)
    return [tree(class_ids, device, chosen) for chosen in classes_by_chain.values()]


def _starts_with(ids: Ids, prefix: Ids) -> bool:
    return ids[: len(prefix)] == prefix
