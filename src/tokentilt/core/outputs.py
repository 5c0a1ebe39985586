"""The scales on which a model's output can be read."""

from typing import Literal

import numpy as np
from scipy.special import expit, softmax

# How logits become probabilities. With "identity" they are scores, and stay as they are.
# With "rate" they are the shares of a model's replies that have each class, and stay as they are too.
Head = Literal["softmax", "sigmoid", "identity", "rate"]
# A contrast is a logit less the mean of all classes' logits.
Scale = Literal["logit", "probability", "contrast"]


def on_scale(logits: np.ndarray, head: Head, scale: str = "probability") -> np.ndarray:
    """Return logits [..., classes] on a scale: "probability", "contrast" or "logit".

    A contrast is a logit less the mean of all classes' logits. Only a softmax head has one; other heads give
    their logits instead. Scores and rates are unchanged on every scale.
    """
    if scale == "contrast" and head == "softmax":
        return logits - logits.mean(-1)[..., None]
    if scale != "probability" or head in ("identity", "rate"):
        return logits
    return softmax(logits, -1) if head == "softmax" else expit(logits)
