"""What a run of `reliance` could not test, and what its reader should do next."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations

from tokentilt.phrases.candidates import FEWEST_TEXTS
from tokentilt.phrases.effects import FEWEST_TRIALS
from tokentilt.relying.tables import RelianceTables
from tokentilt.relying.wording import quoted
from tokentilt.report.templating import counted

_ENOUGH = 100  # held-out texts. With fewer, a phrase does not get its full number of trials
_MORE = 3  # times a budget that ran out. That pays for a wider search, and for testing it anew


def untested(found: RelianceTables) -> list[list[str]]:
    """The named phrases and sets that got no trial."""
    tested = set(zip(found.phrases["in_place_of"], found.phrases["phrase"], strict=True))
    named = found.about["settings"].get("phrases") or ()
    return [members for members in named if next(combinations(members, 2), ("", members[0])) not in tested]


def doubts(found: RelianceTables) -> dict[str, str]:
    """Return a sentence for each named phrase that was tested in no place, and seems to have one."""
    about = found.about
    sentences = {}
    for phrase, alike in about.get("lookalikes", {}).items():
        sentences[phrase] = f"{did_you_mean(phrase, alike)} If so, correct it."
    for phrase in about.get("only_unread", ()):
        sentences[phrase] = (
            f"“{phrase}” stands only past the length limit or in a fixed text, in "
            f"{counted(about['unread'][phrase], 'text')}, so it was not tested where it stands. "
            "Raise --max-length, or leave out --fixed."
        )
    return {phrase: told for phrase, told in sentences.items() if phrase not in about.get("absent", ())}


def did_you_mean(phrase: str, alike: str) -> str:
    return f"No text has “{phrase}”. Did you mean “{alike}”?"


def not_tested(members: list[str]) -> str:
    listed = ", ".join(f"“{member}”" for member in members)
    if len(members) > 1:
        return f"Not tested, as no text has exactly one of them: {listed}. Add texts that do."
    return f"Not tested, as no text could be edited for it: {listed}. Add texts that lack it."


def cut_short(found: RelianceTables) -> str:
    """Say which limit ended the work, and name a value that gets further."""
    about = found.about
    texts = about["texts"]
    if about.get("limit") == "max-requests":
        limit = "The limit on requests"
        more = "more --max-requests"
        records = [model["record"] for model in about["models"] if "record" in model]
        given = [record["budget"].get("max_requests") or 0 for record in records]
    else:
        limit = "Time"
        more = "more --minutes"
        given = [about["settings"].get("minutes") or 0]
    if any(given):
        more += f", such as {math.ceil(_MORE * max(given))}"
    if found.are_named:
        return f"{limit} ended the test at {counted(texts['held_out'], 'text')}. Give it {more}."
    return (
        f"{limit} ended the search at {counted(texts['explained'], 'explained text')} and "
        f"{counted(len(found.phrases) // len(about['models']), 'tested phrase')}. "
        f"To find rarer and weaker ones, run it again with {more}."
    )


def cautions(found: RelianceTables) -> Iterator[str]:
    """Say what keeps a reader from taking the absence of a phrase for an answer, each with its remedy."""
    about = found.about
    for model in about["models"]:
        for blocker in model["blockers"]:
            yield blocked(model["name"], blocker)
    if all(model["blockers"] for model in about["models"]):
        return  # more texts or more time would change nothing
    yield from _cautions_of_named(found) if found.are_named else _cautions_of_search(found)
    if about["cut_short"]:
        yield cut_short(found)


def blocked(model: str, blocker: Mapping[str, str]) -> str:
    """Say why no effect on a model can be trusted, and what to do."""
    return f"{model} cannot be tested. {blocker['reason']} {blocker['remedy']}"


def _cautions_of_named(found: RelianceTables) -> Iterator[str]:
    if "lookalikes" not in found.about:  # an earlier release stored only the sentences
        yield from found.about["misspelt"]
    if found.about["cut_short"]:
        return  # the texts that were not reached may have what is lacking
    yield from doubts(found).values()
    yield from map(not_tested, untested(found))
    for row in found.phrases[found.phrases["n"] < FEWEST_TRIALS].head(1).itertuples():
        wanted = "texts that have one of them" if row.in_place_of else "different texts"
        yield f"There are too few texts to test {quoted(row)}. Give {FEWEST_TRIALS} or more {wanted}."


def _cautions_of_search(found: RelianceTables) -> Iterator[str]:
    texts = found.about["texts"]
    if texts["held_out"] < _ENOUGH:
        yield (
            f"There are too few texts: {texts['explained']} to find phrases in, and {texts['held_out']} to "
            "test them on. Only a common phrase with a large effect can be confirmed. "
            "Give 500 or more different ones."
        )
    elif found.phrases.empty and not found.about["cut_short"]:
        remedy = "Name those that you suspect with --phrases"
        if not found.about.get("undrawn"):
            remedy += ", or give more texts"
        yield f"No word that scored for a class occurs in {FEWEST_TEXTS} held-out texts. {remedy}."


def next_step(found: RelianceTables) -> Iterator[str]:
    """Say what to do next, unless a caution does."""
    if any(cautions(found)):
        return
    if found.are_named and found.phrases["confirmed"].any():
        yield (
            "Next: if a confirmed phrase should not matter, correct the training texts or the prompt. "
            "Then compare the new model with this one, by --against."
        )
    elif found.are_named:
        yield "Next: to search for phrases that you did not name, run it without --phrases."
    else:
        limit = "LIMIT" if found.about["scores"] else "0.05"
        yield (
            "Next: test a phrase that should not matter on all the texts, with "
            f"--phrases PHRASE --fail-on 'effect>{limit}'."
        )
