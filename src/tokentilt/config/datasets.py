"""The `datasets` section of a study file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, NonNegativeInt, PositiveInt, Tag, model_validator

from tokentilt.config.fields import BY_KIND, Download, File, FolderOrId, LocalFile, with_kind
from tokentilt.core.settings import Settings
from tokentilt.core.texts import WORD


class Lines(Settings):
    """A split kept as line-aligned files, in place of a table."""

    text: File
    """One text on each line."""
    text_pair: File | None = None
    """The second text of each pair."""
    label: File
    """One label on each line."""


def _source_tag(value: Any) -> str:
    """Return which kind of `Source` a value is: line-aligned files, a download or a path."""
    if isinstance(value, dict):
        return "<lines>" if {"text", "label"} & set(value) else "<url>"
    if isinstance(value, Download):
        return "<url>"
    return "<lines>" if isinstance(value, Lines) else "<path>"


Source = Annotated[
    Annotated[LocalFile, Tag("<path>")]
    | Annotated[Download, Tag("<url>")]
    | Annotated[Lines, Tag("<lines>")],
    Discriminator(_source_tag),
]


class Sizes(Settings):
    """How many texts each split has."""

    train: PositiveInt | None = None
    """Training texts."""
    validation: PositiveInt | None = None
    """Texts that choose the best epoch."""
    test: PositiveInt | None = None
    """Texts that measure accuracy, and from which the explained ones are drawn."""


class BaseDataset(Settings):
    """Keys of every dataset."""

    seed: NonNegativeInt = 0
    """Seeds generation, splitting and sampling. All models and model seeds share the texts."""
    sizes: Sizes = Sizes()
    """Generated sets default to 8000 / 1000 / 1000, triples to 5400 / 600 / 600. Others are cut to these."""
    instances: PositiveInt | None = None
    """Overrides `explain.instances` for this dataset."""
    shuffle: Literal["words", "sentences"] | None = None
    """Adds the shuffled control `<name>-shuffled`: the same models, on the test texts in random order."""


class Artificial(BaseDataset):
    """Random sequences with balanced random labels."""

    kind: Literal["artificial"]
    preset: Literal["noun-det-period", "period-comma", "unique-punctuation"] | None = None
    """One of the vocabularies of Kamp et al."""
    vocabulary: Annotated[list[str], Field(min_length=2)] | None = None
    """Your own items, in place of a preset."""
    length: Annotated[int, Field(ge=2)] = 20
    """Items in a text."""
    unique: bool = False
    """Each item occurs at most once in a text. `unique-punctuation` implies it."""

    @model_validator(mode="after")
    def _has_items(self) -> Self:
        """Check that exactly one of `preset` and `vocabulary` is given."""
        if (self.preset is None) == (self.vocabulary is None):
            raise ValueError("give either `preset` or `vocabulary`")
        return self


class Cue(BaseDataset):
    """Filler words and one cue at a random place, which decides the label."""

    kind: Literal["cue"]
    cues: Annotated[list[str], Field(min_length=2)] = ["bad", "good"]
    """One word for each class."""
    vocabulary: Annotated[list[str], Field(min_length=1)] = ["the", "table", "of", "house", "and", "water"]
    """The filler words."""
    length: Annotated[int, Field(ge=2)] = 20
    """Words in a text."""

    @model_validator(mode="after")
    def _cues_are_distinct(self) -> Self:
        """Check that no cue is repeated, or is a filler word too."""
        if len(set(self.cues)) < len(self.cues) or set(self.cues) & set(self.vocabulary):
            raise ValueError("each of `cues` must occur once, and not in `vocabulary`")
        return self


class Format(Settings):
    """What a user may say about a file, by a flag or in a study, where detection is not enough."""

    header: bool | None = None
    """Whether the table has a header row. Default: detected."""
    separator: str | None = None
    """A character, `tab`, `space`, `lines` (one text a line) or `document` (one text). Default: detected."""
    encoding: str | None = None
    """The encoding of a text file, such as `cp1252`. UTF-8, -16 and -32 need none."""
    sheet: str | None = None
    """The sheet of a workbook."""


class Columns(Format, BaseDataset):
    """Keys of every dataset that is read from a table."""

    text: str | None = None
    """The text column: a name, or a number from 1. Found by itself where only one fits."""
    label: str | None = None
    """The label column. Found by itself where only one fits."""
    classes: Annotated[list[str], Field(min_length=2)] | None = None
    """The labels, in the order of the model's outputs. Default: sorted."""
    unlabelled: list[str] | None = None
    """Labels whose rows are dropped, beside blank ones. Default: `-`, and `-1` unless labels are ±1."""


class Triples(Columns):
    """Three sentences of one class, in all six orders."""

    kind: Literal["triples"]
    sentences: File
    """A table of labelled sentences."""
    sentence_bounds: File | None = None
    """JSON: the sentence lengths of each row, where a row of `sentences` holds several."""
    share_sentences: bool = False
    """Draw all splits from one pool, as the published data does. Test accuracy then overstates."""


class Shortcut(Settings):
    """Words that are planted in real texts, and then decide the label (Bastings et al. 2022)."""

    kind: Literal["token", "context", "ordered_pair"] = "token"
    """A class's word decides: by itself, only with the `context` word, or as the first of two."""
    words: Annotated[list[str], Field(min_length=2)] | None = None
    """One word for each class. Default: words such as `zinc`, which the dataset does not have."""
    context: str | None = None
    """The word without which the others mean nothing, for `kind: context`. Default: as for `words`."""
    copies: Annotated[float, Field(gt=0, le=20)] = 0.25
    """Copies with the shortcut added for each training and validation text. All test texts get it."""

    @model_validator(mode="after")
    def _single_distinct_words(self) -> Self:
        """Check that each planted word is one word and is given once, and that `context` fits `kind`."""
        if self.context is not None and self.kind != "context":
            raise ValueError("`context` needs `kind: context`; set it, or leave the word out")
        given = list(self.words or ())
        if self.context is not None:
            given.append(self.context)
        for word in given:
            if not WORD.fullmatch(word):
                raise ValueError(f"{word!r} is not one word; give words without spaces or punctuation")
        if len({word.casefold() for word in given}) < len(given):
            raise ValueError("a word occurs twice in `words` and `context`; give each once")
        return self


class Corpus(Columns):
    """Keys of `table` and `hub` datasets."""

    text_pair: str | None = None
    """The column of a pair's second text."""
    rationale: str | None = None
    """A column of marked words of `text`: numbers from 0, counting words between spaces."""
    rationale_pair: str | None = None
    """The same for `text_pair`."""
    max_words: PositiveInt | None = None
    """Drop texts with more words; a pair counts both of its texts."""
    holdout: Annotated[float, Field(gt=0, lt=0.5)] = 0.1
    """The share of `train` that makes each missing split."""
    shortcut: Shortcut | None = None
    """Plants a known shortcut, and scores each method by how well it finds it."""

    @model_validator(mode="after")
    def _shortcut_or_rationale(self) -> Self:
        """Check that a shortcut and a rationale are not both given."""
        if self.shortcut and (self.rationale or self.rationale_pair):
            raise ValueError("a `shortcut` replaces the labels that a `rationale` explains; give only one")
        return self


class Table(Corpus):
    """Local files, or files by URL."""

    kind: Literal["table"]
    train: Source | None = None
    """The training file. Not needed where no model trains."""
    validation: Source | None = None
    """Default: held out of `train`."""
    test: Source | None = None
    """Default: held out of `train`."""
    sentence_bounds: File | None = None
    """JSON: the sentence lengths of each test text. Default: `<test>_sentence_bounds.json`, if there."""
    artificial: bool | None = None
    """Whether words are in random order and labels random. Default: detected for the three presets."""

    @model_validator(mode="after")
    def _has_a_file(self) -> Self:
        """Check that there is a training file or a test file."""
        if self.train is None and self.test is None:
            raise ValueError("give a `train` file, a `test` file or both")
        return self

    @model_validator(mode="after")
    def _find_sentence_bounds(self) -> Self:
        """Default `sentence_bounds` to `<test>_sentence_bounds.json` beside the test file, if it exists."""
        if self.sentence_bounds is None and isinstance(self.test, Path):
            beside = self.test.with_name(f"{self.test.stem}_sentence_bounds.json")
            if beside.is_file():
                object.__setattr__(self, "sentence_bounds", beside)  # the settings are frozen
        return self


class HubSplit(Settings):
    """A split of another Hub dataset, in place of a split's name."""

    id: str
    """The dataset."""
    subset: str | None = None
    """Its configuration."""
    split: str
    """The split."""


HubSource = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[HubSplit, Tag("<other>")],
    Discriminator(lambda value: "<other>" if isinstance(value, dict | HubSplit) else "<name>"),
]


class Hub(Corpus):
    """A dataset of the Hugging Face Hub."""

    kind: Literal["hub"]
    id: FolderOrId
    """Its id, or a local folder in the Hub's layout."""
    subset: str | None = None
    """Its configuration, such as `qqp`."""
    revision: str | None = None
    """A commit or tag to pin."""
    train: HubSource | None = "train"
    """The training split."""
    validation: HubSource | None = "validation"
    """The validation split. Held out of `train` where it is null, or the default is missing."""
    test: HubSource | None = "test"
    """The test split. Held out of `train` where it is null, or the default is missing."""


Dataset = Annotated[
    Annotated[Artificial, Tag("<artificial>")]
    | Annotated[Cue, Tag("<cue>")]
    | Annotated[Triples, Tag("<triples>")]
    | Annotated[Table, Tag("<table>")]
    | Annotated[Hub, Tag("<hub>")],
    BY_KIND,
    with_kind(None, "artificial", "cue", "triples", "table", "hub"),
]
