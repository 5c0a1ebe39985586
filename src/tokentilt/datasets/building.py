"""From a study's dataset settings to its splits."""

from collections.abc import Callable
from pathlib import Path

from tokentilt.config.datasets import Artificial, Columns, Cue, Hub, Lines, Table, Triples
from tokentilt.config.fields import Download
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.texts import Design
from tokentilt.datasets import artificial, corpus, hub, planting, triples
from tokentilt.datasets.splits import SPLITS, Splits, sample_size, sampling_order
from tokentilt.readers.decoding import read_lines
from tokentilt.readers.names import KNOWN_NAMES
from tokentilt.readers.sheets import Sheet, from_columns
from tokentilt.readers.tables import read_table

Locate = Callable[[Path | Download], Path]  # where a file is on disk, once downloaded


def build(
    spec: Artificial | Cue | Triples | Table | Hub,
    locate: Locate,
    reading: corpus.Reading = corpus.PLAIN,
    pin: hub.Pin = hub.unpinned,
) -> Splits:
    """Return the splits of the dataset that `spec` describes: generated, or read from files or the Hub.

    `locate` returns a file's path on disk, once it is downloaded. `reading` says what the study needs from
    each table, such as the fields of a prompt. `pin` gives the commit at which to read a Hub dataset.
    """
    if isinstance(spec, Artificial):
        return artificial.artificial(spec)
    if isinstance(spec, Cue):
        return artificial.planted_cue(spec)
    if isinstance(spec, Triples):
        return _from_sentences(spec, locate, corpus.PLAIN._replace(show_note=reading.show_note))
    return _from_corpus(spec, locate, reading, pin)


def _read_source(spec: Columns, source: Path | Download | Lines, locate: Locate) -> Sheet:
    """Read one split as a sheet: from a table, or from parallel files with one value on each line.

    Each parallel file, such as one of texts and one of labels, becomes a column. `locate` returns a file's
    path on disk.
    """
    named = {key: getattr(spec, key, None) for key in ("text", "text_pair", "label")}
    if not isinstance(source, Lines):
        return read_table(locate(source), spec, [*KNOWN_NAMES, *filter(None, named.values())])
    files = {named[key] or key: locate(file) for key, file in source if file}
    lines = {name: read_lines(path, spec.encoding) for name, path in files.items()}
    if len({len(column) for column in lines.values()}) > 1:
        counts = ", ".join(f"{files[name]} has {len(column)}" for name, column in lines.items())
        raise InputError(f"Line-aligned files must be equally long, but {counts}. Correct them.")
    return from_columns(locate(source.text), lines)


def _from_sentences(spec: Triples, locate: Locate, reading: corpus.Reading) -> Splits:
    """Build a dataset of triples, three sentences in all six orders, from a table of labelled sentences.

    With `spec.sentence_bounds`, each row holds several sentences. They are split apart first, and each gets
    the row's label.
    """
    sheet = _read_source(spec, spec.sentences, locate)
    texts, classes, notes = corpus.labelled_texts(spec, {"sentences": sheet}, reading)
    sentences = texts["sentences"]
    if spec.sentence_bounds:
        bounded, _ = triples.with_bounds(sentences, locate(spec.sentence_bounds), len(sheet.rows))
        single_sentences = [
            Document.of(sentence, label=text.label)
            for text in bounded
            for sentence in triples.sentences_of(text)
        ]
        sentences = list(dict.fromkeys(single_sentences))
    return triples.triples(spec, sentences, classes, notes)


def _from_corpus(spec: Table | Hub, locate: Locate, reading: corpus.Reading, pin: hub.Pin) -> Splits:
    """Build the splits of a dataset from its files or from the Hugging Face Hub.

    A missing test or validation split is held out of `train`. Each split is then sampled down to its
    configured size, and the shortcut is planted if `spec` has one. `locate` returns a file's path on disk,
    and `reading` says what the study needs from each table.
    """
    if isinstance(spec, Hub):
        sheets = hub.read_hub(spec, pin)
    else:
        sources = {split: getattr(spec, split) for split in SPLITS}
        sheets = {split: _read_source(spec, source, locate) for split, source in sources.items() if source}
    explained = sheets.get("test") or sheets.get("train")
    if explained is None:
        raise InputError("The dataset has neither a `train` nor a `test` split. Name them.")
    # `find` raises an error if the split to be explained lacks a rationale column that was named.
    for name in filter(None, (spec.rationale, spec.rationale_pair)):
        explained.find(name, "`rationale`")
    texts, classes, notes = corpus.labelled_texts(spec, sheets, reading)
    if "train" in texts:
        corpus.hold_out(texts, spec.holdout, spec.seed)

    design: Design = "natural"
    if isinstance(spec, Table):
        if spec.sentence_bounds:
            texts["test"], complete = triples.with_bounds(
                texts["test"], locate(spec.sentence_bounds), len(explained.rows)
            )
            if complete:
                design = "triples"
        if spec.artificial or (spec.artificial is None and artificial.follows_a_preset(texts["test"])):
            design = "artificial"
    if spec.shortcut:
        words = planting.choose_words(spec.shortcut, classes, texts)
        texts = planting.without(words, texts, notes)
    if design != "artificial":
        notes += _overlap_notes(texts.get("train", []), texts["test"])
    train, validation, test = (
        _sample(texts.get(split, []), getattr(spec.sizes, split), spec.seed) for split in SPLITS
    )
    splits = Splits(train, validation, test, classes, design, notes)
    return planting.plant(spec.shortcut, words, splits, spec.seed) if spec.shortcut else splits


def _sample(texts: list[Document], size: int | None, seed: int) -> list[Document]:
    """Return a random sample of about `size` texts, or all of them shuffled if `size` is None.

    The classes stay in proportion and no group is cut. The order is that in which the texts are explained.
    """
    ordered = sampling_order(texts, seed)
    return ordered[: sample_size(ordered, size)] if size and ordered else ordered


def _overlap_notes(train: list[Document], test: list[Document]) -> list[Note]:
    """Return a note on how many test texts also occur in the training split, or no note if none does.

    If the test texts have marked sentences, their sentences are counted instead.
    """
    if test[0].parts[0].sentences:
        sentences = {sentence for text in test for sentence in triples.sentences_of(text)}
        training = "\n".join(text.segments[0] for text in train)
        seen = sum(sentence in training for sentence in sentences)
        note = Note("test_sentences_in_training", count=seen, total=len(sentences))
    else:
        known = {text.segments for text in train}
        seen = sum(text.segments in known for text in test)
        note = Note("test_texts_in_training", count=seen, total=len(test))
    return [note] if seen else []
