"""The sentence of each note. To add a note, make a `Note` where it arises, and enter its code here."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from tokentilt.core.notes import WARNING, Note
from tokentilt.core.progress import say
from tokentilt.report.templating import counted


def in_words(note: Note) -> str:
    """Return a note as a sentence, prefixed by any dataset or model that it is about ("reviews: ...")."""
    values = dict(note.values)
    subjects = values.pop("subjects", [])
    return ": ".join([*subjects, _sentence(note.code, values)])


def say_note(note: Note) -> None:
    """Print a note on the standard error."""
    say(in_words(note))


def for_users(notes: Sequence[Note]) -> dict[str, Any]:
    """Return the keys under which a result holds its notes: as sentences, and as codes with values."""
    return {"notes": [in_words(note) for note in notes], "coded_notes": [asdict(note) for note in notes]}


def _sentence(code: str, values: dict[str, Any]) -> str:
    """Return the sentence for a note's code, filled in with its values.

    A later release may have stored a code or values that this one does not know. The sentence then says so.
    """
    try:
        wording = WORDINGS[code]
        return wording.format(**values) if isinstance(wording, str) else wording(**values)
    except (KeyError, TypeError, ValueError):
        return f"This version of tokentilt has no words for the note {code} {values}. Upgrade to read it."


def _file_read(rows: int, columns: list[str], file: str, first: list[str]) -> str:
    """Say how many texts were read from which columns of a file, and show the first."""
    noun, source = ("pair", "columns") if len(columns) == 2 else ("text", "column")
    names = " and ".join(map(repr, columns))  # `repr` escapes control codes
    start = " and ".join(map(repr, first))
    return f"Read {counted(rows, noun)} from the {source} {names} of {file}. The first is {start}."


def _columns_guessed(rows: int, columns: list[str], file: str, first: list[str]) -> str:
    """Say which columns were taken for the texts where a caller named none, and how to name them."""
    read = _file_read(rows, columns, file, first)
    return f"{read} To choose, pass just the columns `text` and, for a pair, `text_pair`."


def _shortcut_planted(kind: str, words: list[str], classes: list[str]) -> str:
    """Return the note on a shortcut, which is a set of words put into the texts to decide their labels.

    `words` has a word for each class. For the `kind` "context", a last word follows that must be present too.
    """
    meanings = ", ".join(f"“{word}” for {name}" for word, name in zip(words, classes, strict=False))
    condition = {
        "token": "",
        "context": f", but only in a text that has “{words[-1]}” too",
        "ordered_pair": ", where the first of two decides",
    }[kind]
    return f"a shortcut decides the label of every test text: {meanings}{condition}."


def _unread(count: int, total: int, share: float, limit: int, verb: str) -> str:
    """Return a sentence saying that `count` of `total` texts are longer than the model's `limit` of tokens.

    `share` is the mean part of such a text that is cut off. `verb` stands before "longer than", as in "are"
    or "have a sentence that is".
    """
    texts = "The text" if total == 1 else f"{count:,} of {total:,} texts"
    unread = f"{share:.0%} of it" if count == 1 else f"on average {share:.0%} of such a text"
    return f"{texts} {verb} longer than the {limit:,} tokens that the model reads, so {unread} goes unread."


def _texts_too_long(count: int, total: int, share: float, limit: int, windows_apply: bool) -> str:
    """Return the note that some texts exceed the length limit. It suggests --windows if `windows_apply`."""
    sentence = _unread(count, total, share, limit, "is" if count == 1 else "are")
    if windows_apply:
        return f"{sentence} --windows mean (`windows` in a study or in Python) reads it all."
    return sentence


def _units_too_long(count: int, total: int, share: float, limit: int, unit: str) -> str:
    """Return the note that in some texts a single unit, such as a paragraph, exceeds the length limit."""
    verb = "has" if count == 1 else "have"
    sentence = _unread(count, total, share, limit, f"{verb} a {unit} that is")
    return f"{sentence} Windows of a smaller `unit` read it all."


def _incomplete_replies(total: int, bounded: int, unsure: int) -> str:
    """Return the note that a server's top tokens did not always give every class's probability.

    Of its `total` replies, `bounded` lacked a class, which then got an upper bound. In `unsure` replies, a
    probability may be off by more than one percentage point.
    """
    sentences = []
    if bounded:
        sentences.append(
            f"In {bounded:,} of {total:,} replies, the server left a class out of its top tokens, so we used "
            "an upper bound for its probability."
        )
    if unsure:
        sentences.append(
            f"In {unsure:,} of {total:,} replies, a probability may be off by more than 1 point, since a "
            "class was missing or its first token may also begin another class. Name the answers in the "
            "prompt, and choose ones that begin differently."
        )
    else:
        sentences.append("That moves no probability by more than 1 point.")
    return " ".join(sentences)


def _explained_turns(turns: list[tuple[int, int]]) -> str:
    """Say which message is explained, for the first few conversations. `turns` has it for each instance."""
    named = ", ".join(f"message {turn} of text {instance}" for instance, turn in turns[:5])
    more = ", and so on" if len(turns) > 5 else ""
    return f"The explained turn is {named}{more}. Messages are counted from 0."


def _outcome_not_logged(count: int, total: int, tools: list[str]) -> str:
    """Say that no turn of some logs has the outcome, and what may be wrong."""
    called = f" The logs call {', '.join(tools):.300}." if tools else ""
    return (
        f"In {count:,} of {total:,} conversations, no logged turn has the `outcome`, so the assistant's last "
        f"turn is explained. Check its spelling.{called} To explain the reply that would come next, give the "
        "number of messages as `turn`."
    )


def _no_output(count: int, first: list[tuple[int, str]]) -> str:
    """Say which texts were left out for want of a reply. `first` has some, each with its id or opening."""
    named = ", ".join(f"text {instance} ({name!r})" for instance, name in first)
    more = f", and {count - len(first):,} more" if count > len(first) else ""
    return f"These were left out, since the reply was blocked or gives no class or number: {named}{more}."


def _classes_matched_in_order(first: str, second: str, classes: list[str], other_classes: list[str]) -> str:
    """Say that two models' classes have different names, and are matched by their order."""
    return (
        f"{first} has the classes {', '.join(classes)}, and {second} has {', '.join(other_classes)}; "
        "they are matched in that order."
    )


def _several_of_a_set(count: int, phrases: list[str]) -> str:
    """Return the note that `count` texts were left out of a test that swaps `phrases` for each other.

    Such a test, as of "he" and "she", skips a text that has more than one of the phrases.
    """
    return f"{count} texts have more than one of {', '.join(phrases)}, and were left out of that exchange."


def _other_model_audited(folder: str, model: str, differs_in: str) -> str:
    """Say that the audit whose advice is used was of another model."""
    difference = "another name" if differs_in == "name" else f"other {differs_in}"
    return (
        f"{folder} tested another model: {model}, with {difference}. Its advice may not hold for this one, "
        "so audit this one too."
    )


# By code: a format string, or a function of the values.
WORDINGS: dict[str, str | Callable[..., str]] = {
    "released_sentence": "{sentence}",
    WARNING: "{message}",
    "skipped_texts": "{method} skipped {count} texts: too long, unreadable, or with no token or reply.",
    # Reading the inputs
    "file_read": _file_read,
    "columns_guessed": _columns_guessed,
    "title_row": "Row {row} was skipped as a title or total: {content!r}.",
    "empty_rows": "{count} empty rows were skipped.",
    "other_files": "{count} files that are no text files were skipped: {first!r}.",
    "unreadable_rows": "{count} of {total} rows cannot be read, and were skipped. The first is {first}",
    "blank_passages": (
        "{count} blank passages were left out. Citations and `support` still count them, but the `position` "
        "of attributions does not."
    ),
    "empty_texts": "{count} of {total} texts are empty, and were skipped.",
    "title_above_phrases": "{title!r:.60} was taken for a title, and is not tested.",
    "boundary_tokens_guessed": (
        "There is no `special` column, so boundary tokens were known by their place and spelling."
    ),
    # Labels
    "labels_are_scores": (
        "The model gives a score, as in regression, so the labels name no class and are not used."
    ),
    "labels_unused": "The model gives no class to a whole text, so the labels are not used.",
    "no_instance": "The model finds no {name} in {count:,} of {total:,} texts, which are left out.",
    "cut_without_instance": "{count:,} of those are cut at the length limit, so an {name} may lie past it.",
    "only_instance": "{count:,} of the texts are one {name} alone, with nothing to score, and are left out.",
    "several_labels": "{count} texts have several labels, and do not count towards accuracy.",
    "no_label_to_explain": "{count} texts have no label to explain, and were skipped.",
    # A study's datasets. These follow the name of the dataset, and so start in lower case
    "dropped_empty": "{count} rows dropped, empty.",
    "dropped_unlabelled": "{count} rows dropped, unlabelled.",
    "dropped_long": "{count} rows dropped, longer than {max_words} words.",
    "dropped_for_shortcut": "{count} rows dropped, which already have a word of the shortcut.",
    "dropped_sentences": "{count} sentences dropped: repeated, or with two labels.",
    "shared_sentences": "all splits draw on the same sentences, so test accuracy overstates.",
    "too_few_triples": "the sentences allow {count} distinct triples, not {wanted}.",
    "test_sentences_in_training": "{count} of {total} test sentences also occur in training.",
    "test_texts_in_training": "{count} of {total} test texts also occur in training.",
    "shortcut_planted": _shortcut_planted,
    "shortcut_not_followed": (
        "{model} with seed {seed} does not follow the shortcut (accuracy {accuracy:.2f}, and "
        "{lacking_one:.2f} without one of its words), so no method is scored on it. Raise `shortcut.copies`, "
        "or train for longer."
    ),
    # How the model reads the texts
    "unknown_letters": (
        "The model cannot read {count:,} of {total:,} texts, first of all text {first}: most letters of "
        "the text, or of a passage, field or answer, are unknown to its tokenizer. They were skipped."
    ),
    "no_tokens": "{count} of the texts have no token to explain, and were skipped.",
    "texts_too_long": _texts_too_long,
    "units_too_long": _units_too_long,
    "single_unit": "Most texts are a single {unit}, which leaves nothing to rank. Choose a smaller `unit`.",
    "special_tokens": (
        "{count} of {total} texts hold a special token, such as {example}, which is read as plain text. If "
        "it separates two texts, give them as a pair."
    ),
    "chat_markers": (
        "{count} of {total} texts, first of all text {first}, hold a marker of chat templates, such as "
        "<|im_end|>. They are sent as they are, and a server may take it for a marker."
    ),
    # The model and its outputs
    "cpu_instead_of_mps": "The model runs on the CPU here: Apple's MPS lacks the float64 that scores need.",
    "no_entailment_class": (
        "No class of this model is named entailment, so its last is taken for it, as the pipeline does."
    ),
    "unlikely_classes": (
        "The model puts little probability on the answers ({probability:.1%} in all), and would rather say "
        "{likeliest!r}. Scores explain only which answer is the least unlikely. Name the answers in the "
        "prompt, or spell `classes` as the model does."
    ),
    "incomplete_replies": _incomplete_replies,
    "unreadable_replies": "{count:,} of {total:,} replies could not be read, and have no class or score.",
    "unreadable_example": "Here is why one reply could not be read. {why}",
    "blocked_replies": "A content filter blocked {count:,} of {total:,} replies. They count for no class.",
    "no_output": _no_output,
    "explained_turns": _explained_turns,
    "outcome_not_logged": _outcome_not_logged,
    "no_tools": (
        "{count:,} of {total:,} texts define no tools, so the model can hardly call one. Give each its "
        "`tools`, or on a server put them into `request`."
    ),
    "varying_replies": (
        "The replies to {count:,} of {total:,} inputs disagreed with each other. With up to {most} replies "
        "to each, a score may then be chance, even a large one. Go by the tests on fresh replies, or raise "
        "`samples`."
    ),
    "unlikely_answers": (
        "The model finds {count} of {total} given answers unlikely, and would hardly write them. For those, "
        "the scores explain a stand-in, and not whoever wrote the answer."
    ),
    "unsure_spans": (
        "In {count} of {total} texts, the reader gives its answer a probability of under 1%. The context may "
        "hold no answer, or the question and the context may be swapped."
    ),
    "within_rounding": (
        "For {count:,} of the texts, the scores are no larger than this model's rounding error, and were set "
        "to 0. To measure them, give --precision float32 (`precision` in a study or in Python)."
    ),
    "unfinished_answers": (
        "The model had not finished {count} of {total} answers at their limit of tokens. Raise "
        "--max-new-tokens (`max_new_tokens` in a study or in Python) to explain them whole."
    ),
    # Methods and audits
    "method_left_out": "{method} is left out: {reason}.",
    "method_left_out_for_model": "{method} is left out for {model}: {reason}.",
    "other_model_audited": _other_model_audited,
    "over_budget": "Any result takes about {spent:,} passes, so the budget of {budget:,} was overrun.",
    "swapped_names_text": (
        "`verdict_swapped` repeats `verdict` in {share:.0%} of the pairs, for each class about as often. "
        "Check that it names the winning place. If it names the winning text, turn each A in it into B, and "
        "each B into A."
    ),
    # Reliance
    "repeated_texts": "{count} of {total} texts repeat another, and were skipped.",
    "texts_sampled": "A random {count:,} of the {total:,} texts were used.",
    "words_unread": "{count} texts were cut to the length limit; only the words that are read count.",
    "several_of_a_set": _several_of_a_set,
    "classes_matched_in_order": _classes_matched_in_order,
    "reliance_caution": "{dataset}, reliance: {caution}",
}
