"""What a summary says of a judge, beside its diagnostics."""

from collections.abc import Iterator

from tokentilt.analysis.judging import Facts

UNTESTED = (
    "Whether the model favours the first or the second text of a pair was not tested. If it is a judge, add "
    "--swap (`swap` in a study or in Python)."
)


def sentences(judge: Facts) -> Iterator[str]:
    if accuracy := judge["accuracy"]:
        yield (
            f"Its verdicts match {accuracy['as_given']:.0%} of {accuracy['n']} labels in the order given, "
            f"and {accuracy['averaged']:.0%} when both orders are averaged."
        )
    elif longer := judge["longer"]:
        yield f"The longer text wins {longer['wins']:.0%} of the verdicts. Labels would tell if it should."
