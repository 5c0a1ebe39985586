"""What a run of `reliance` could not test, and what its reader should do next."""

import math
from collections.abc import Iterator
from itertools import combinations

from tokentilt.phrases.candidates import FEWEST_TEXTS
from tokentilt.phrases.effects import FEWEST_TRIALS
from tokentilt.relying.tables import RelianceTables
from tokentilt.relying.wording import quoted
from tokentilt.report.templating import counted
from tokentilt.store.reliance import Blocker

_ENOUGH = 100  # held-out texts. With fewer, a phrase does not get its full number of trials
_MORE = 3  # times a budget that ran out. That pays for a wider search, and for testing it anew


def untested(found: RelianceTables) -> list[list[str]]:
    """Return the phrases, and sets of phrases, that the user named and that have no row in the result."""
    tested = set(zip(found.phrases["in_place_of"], found.phrases["phrase"], strict=True))
    named = found.metadata.settings.phrases or ()
    # A row is (in_place_of, phrase): a set's first two members, or ("", phrase) for a single phrase.
    return [members for members in named if next(combinations(members, 2), ("", members[0])) not in tested]


def doubts(found: RelianceTables) -> dict[str, str]:
    """Return a warning, by phrase, for each named phrase that the model read in no text, perhaps by mistake.

    Either a similar spelling occurs in the texts, or the phrase occurs only past the length limit or in a
    fixed text. Phrases that the user declared with --absent are left out.
    """
    metadata = found.metadata
    sentences = {}
    for phrase, alike in metadata.lookalikes.items():
        sentences[phrase] = f"No text has “{phrase}”. Did you mean “{alike}”? If so, correct it."
    for phrase in metadata.only_unread:
        sentences[phrase] = (
            f"“{phrase}” stands only past the length limit or in a fixed text, in "
            f"{counted(metadata.unread[phrase], 'text')}, so it was not tested where it stands. "
            "Raise --max-length, or leave out --fixed."
        )
    return {phrase: told for phrase, told in sentences.items() if phrase not in metadata.absent}


def not_tested(members: list[str]) -> str:
    """Return the message that a named phrase, or a set of several `members`, could not be tested, and why."""
    listed = ", ".join(f"“{member}”" for member in members)
    if len(members) > 1:
        return f"Not tested, as no text has exactly one of them: {listed}. Add texts that do."
    return f"Not tested, as no text could be edited for it: {listed}. Add texts that lack it."


def cut_short(found: RelianceTables) -> str:
    """Return the message that the limit on time or requests ended the run early, and a limit to try."""
    metadata = found.metadata
    texts = metadata.texts
    given: list[float]
    if metadata.limit == "max-requests":
        limit = "The limit on requests"
        more = "more --max-requests"
        given = [model.record.budget.max_requests or 0 for model in metadata.models if model.record]
    else:
        limit = "Time"
        more = "more --minutes"
        given = [metadata.settings.minutes or 0]
    if any(given):
        more += f", such as {math.ceil(_MORE * max(given))}"
    if found.are_named:
        return f"{limit} ended the test at {counted(texts.held_out, 'text')}. Give it {more}."
    return (
        f"{limit} ended the search at {counted(texts.explained, 'explained text')} and "
        f"{counted(len(found.phrases) // len(metadata.models), 'tested phrase')}. "
        f"To find rarer and weaker ones, run it again with {more}."
    )


def cautions(found: RelianceTables) -> Iterator[str]:
    """Yield warnings on why the result may have missed a phrase that the model relies on, with remedies.

    The causes include a broken model, too few texts, and a limit that ended the run early.
    """
    metadata = found.metadata
    for model in metadata.models:
        for blocker in model.blockers:
            yield blocked(model.name, blocker)
    if all(model.blockers for model in metadata.models):
        return  # more texts or more time would change nothing
    yield from without_replies(found)
    yield from _cautions_of_named(found) if found.are_named else _cautions_of_search(found)
    if metadata.cut_short:
        yield cut_short(found)


def without_replies(found: RelianceTables) -> Iterator[str]:
    """Yield a warning for each phrase that often decides whether the model gives a readable reply at all."""
    for phrase, (lost, trials) in found.metadata.replies_lost.items():
        yield (
            f"In {lost} of {trials} trials, “{phrase}” decided whether the reply was blocked or unreadable. "
            "Its effect leaves that out, so it may matter far more. Read some replies to texts that have it."
        )


def blocked(model: str, blocker: Blocker) -> str:
    """Return the message that a fault, `blocker`, keeps this model from being tested, with the remedy."""
    return f"{model} cannot be tested. {blocker.reason} {blocker.remedy}"


def _cautions_of_named(found: RelianceTables) -> Iterator[str]:
    """Yield warnings on the phrases that the user named: possibly misspelt, untested, or in too few texts."""
    if found.metadata.cut_short:
        return  # the run ended early, so a phrase may well occur in the texts that it did not reach
    yield from doubts(found).values()
    yield from map(not_tested, untested(found))
    for row in found.phrases[found.phrases["n"] < FEWEST_TRIALS].head(1).itertuples():
        wanted = "texts that have one of them" if row.in_place_of else "different texts"
        yield f"There are too few texts to test {quoted(row)}. Give {FEWEST_TRIALS} or more {wanted}."


def _cautions_of_search(found: RelianceTables) -> Iterator[str]:
    """Yield a warning if a search for phrases had too few texts, or found no phrase to test."""
    texts = found.metadata.texts
    if texts.held_out < _ENOUGH:
        yield (
            f"There are too few texts: {texts.explained} to find phrases in, and {texts.held_out} to "
            "test them on. Only a common phrase with a large effect can be confirmed. "
            "Give 500 or more different ones."
        )
    elif found.phrases.empty and not found.metadata.cut_short:
        remedy = "Name those that you suspect with --phrases"
        if not found.metadata.undrawn:
            remedy += ", or give more texts"
        yield f"No word that scored for a class occurs in {FEWEST_TEXTS} held-out texts. {remedy}."


def next_step(found: RelianceTables) -> Iterator[str]:
    """Yield a sentence on what the user should do next, or nothing if a warning already gives a remedy."""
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
        limit = "LIMIT" if found.metadata.scores else "0.05"
        yield (
            "Next: test a phrase that should not matter on all the texts, with "
            f"--phrases PHRASE --fail-on 'effect>{limit}'."
        )
