"""How much of a length bias a judge seems to have only because some labels are wrong.

Suppose that better texts tend to be longer. A judge that sees quality alone then overrules the wrong labels
mostly in favour of the longer text, and so seems to favour length. These functions give the size of that
illusion for a judge that is always right, which is where it is largest.
"""

import numpy as np

LABEL_ACCURACY = 0.8  # at least. People agree with each other about that often (Zheng et al. 2023)


def win_rate_without_bias(labelled_share: float, accuracy: float) -> float:
    """Return the mean win rate that wrong labels can give the longer text, or likewise the shorter one.

    The mean is over two groups of pairs: those whose label prefers that text, which are `labelled_share` of
    all, and the others. `accuracy` is the judge's agreement with the labels, which limits their errors.
    """
    if labelled_share <= 0.5:
        return 0.5
    errors = min(1 - max(accuracy, LABEL_ACCURACY), 1 - labelled_share)
    true_share = (labelled_share - errors) / (1 - 2 * errors)
    if_preferred = true_share * (1 - errors) / labelled_share
    if_not = true_share * errors / (1 - labelled_share)
    return (if_preferred + if_not) / 2


def correlation_without_bias(label_and_length: float, label_and_grade: float) -> float:
    """Return the partial correlation of length and grade, given the label, that wrong labels can cause.

    The arguments are the correlations of the label with the length and with the judge's grade. The result
    has the sign of the first.
    """
    # Two even classes that agree in a share p of the texts have a correlation of 2p - 1.
    reliability = min(max(label_and_grade, 2 * LABEL_ACCURACY - 1), 0.999)
    unexplained = np.sqrt((1 - reliability**2) * max(1 - label_and_length**2, 1e-6))
    return float(np.clip(label_and_length * (1 / reliability - reliability) / unexplained, -1, 1))
