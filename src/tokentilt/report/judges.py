"""What a summary says of a judge, beside its diagnostics."""

from tokentilt.store.judges import JudgeRecord

UNTESTED = (
    "Whether the model favours the first or the second text of a pair was not tested. If it is a judge, add "
    "--swap (`swap` in a study or in Python)."
)


def sentence(judge: JudgeRecord) -> str:
    """Return a sentence on how often a judge, a model that picks the better of two texts, is right.

    Without labels, it says how often the longer text wins. It is empty if neither is known.
    """
    if accuracy := judge.accuracy:
        return (
            f"Its verdicts match {accuracy.as_given:.0%} of {accuracy.n} labels in the order given, "
            f"and {accuracy.averaged:.0%} when both orders are averaged."
        )
    if longer := judge.longer:
        return f"The longer text wins {longer.wins:.0%} of the verdicts. Labels would tell if it should."
    return ""
