"""The targets as torch modules, for gradient methods.

Each is made for one batch of texts. It takes the network's outputs [rows, entries] and the text that each row
belongs to, and returns the explained number of each row. Every nonlinearity is a module that is called once
in a pass, so that DeepLIFT applies its rule to it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tokentilt.core.outputs import Head
from tokentilt.features.base import Features
from tokentilt.models.batches import to_device


class ClassValue(nn.Module):
    """One class's logit, contrast or probability."""

    def __init__(self, texts: Sequence[Features], head: Head, scale: str, device: torch.device) -> None:
        """Keep the index of each text's explained class, and the head and scale on which it is read."""
        super().__init__()
        self.targets = to_device(np.array([text.target for text in texts]), device)
        self.head = head
        self.scale = scale
        self.sigmoid = nn.Sigmoid()  # a module, not a function, so that DeepLIFT can hook it

    def forward(self, logits: Tensor, rows: Tensor) -> Tensor:
        """Return the explained class's logit, contrast or probability for each row of `logits`.

        `rows` gives the index of the text that each row belongs to, and so which class is explained.
        """
        target = self.targets[rows, None]
        own = logits.gather(1, target)[:, 0]
        if self.scale == "contrast" and self.head == "softmax":
            return own - logits.mean(1)
        if self.scale != "probability" or self.head == "identity":
            return own
        if self.head == "softmax":
            # A softmax is written as a sigmoid of the log-odds. DeepLIFT has an exact rule for that, while
            # captum's rule for a softmax mixes the rows of a batch.
            own = own - logits.scatter(1, target, -torch.inf).logsumexp(1)
        return self.sigmoid(own.double())  # float64 keeps the slope of a confident model


class LogOdds(nn.Module):
    """The logarithm of the target's probability over the foil's."""

    def __init__(self, texts: Sequence[Features], head: Head, device: torch.device) -> None:
        """Keep the indices of each text's target and foil, as `classes` [texts, 2]."""
        super().__init__()
        self.classes = to_device(np.array([(text.target, text.foil) for text in texts]), device)
        self.head = head
        # Two modules, since DeepLIFT allows each nonlinearity only one call in a pass.
        self.softplus_of_target = nn.Softplus()
        self.softplus_of_foil = nn.Softplus()

    def forward(self, logits: Tensor, rows: Tensor) -> Tensor:
        """Return log(p(target) / p(foil)) for each row of `logits`. `rows` gives each row's text."""
        own, foil = logits.gather(1, self.classes[rows]).unbind(1)
        if self.head != "sigmoid":
            return own - foil
        # log(sigmoid(x)) is -softplus(-x).
        return self.softplus_of_foil(-foil) - self.softplus_of_target(-own)


class SumOfTokens(nn.Module):
    """The summed log-probability of some of each answer's tokens."""

    def __init__(self, counted: Sequence[np.ndarray], device: torch.device) -> None:
        """Keep, for each text, a mask of the answer's tokens whose log-probabilities are to be summed.

        The masks in `counted` are padded with False to one tensor [texts, tokens of the longest answer].
        """
        super().__init__()
        longest = max(len(mask) for mask in counted)
        self.counted = to_device(
            np.array([np.pad(mask, (0, longest - len(mask))) for mask in counted]), device
        )

    def forward(self, log_probabilities: Tensor, rows: Tensor) -> Tensor:
        """Return for each row the summed log-probability of the answer's tokens that `counted` marks.

        `log_probabilities` is [rows, tokens of the answer], and `rows` says which text each row belongs to.
        """
        counted = self.counted[rows, : log_probabilities.shape[1]]
        return torch.where(counted, log_probabilities, 0).sum(1)
