"""What is measured on a model beside the scores. A row is one metric of one text, under one method."""

import math
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

SCHEMA = pa.schema(
    {"dataset": pa.string(), "model": pa.string(), "seed": pa.int64(), "method": pa.string()}
    | {"instance": pa.int64(), "metric": pa.string(), "value": pa.float64(), "chance": pa.float64()}
    | {"position": pa.int64(), "subject": pa.string()}
)

# The fall in output with the top tokens alone, and without them; for top-k, and over all cut-offs.
DELETED = ("sufficiency", "comprehensiveness", "aopc_sufficiency", "aopc_comprehensiveness")
MASKED = tuple(f"masked_{metric}" for metric in DELETED)
# The same with units of other texts in the place of the hidden ones, which no method has asked about.
REPLACED = tuple(f"replaced_{metric}" for metric in DELETED)
# How far the logit slips when the first few tokens stay, and a random half of the others is hidden.
DELETED_SLIP, MASKED_SLIP = "slip", "masked_slip"
# The rank correlation of a text's scores with those for another class, and with those of random weights.
OTHER_CLASS, RANDOM_WEIGHTS = "other_class", "random_weights"

# The rank correlation, over random subsets, of the output with the sum of the scores that a subset keeps.
LDS = "lds"

LEAST_FALL = math.log(3)  # an answer rests on what makes it at least three times as likely

# The metrics below are of the model, and belong to no method.
# The Shapley value of the token at `position`.
REFERENCE = "reference"
# The class that is predicted, and that of the label, by name in `subject`.
PREDICTED, LABELLED = "predicted", "labelled"
# 1 where the answer stays the same whichever tokens are hidden, and otherwise 0.
IGNORED = "ignored"
# The share of the text that lies past the limit in `position`. `subject` is the rule of `windows`, if any.
UNREAD = "unread"
# How far two answers to the text lie apart; and as `chance`, its answer from that to another text.
REPEATED = "repeated"
# 1 where the weights of the classification head look newly drawn.
LOOKS_UNTRAINED = "looks_untrained"
# The probability that a prompted model's first word is one of the classes, or that its reply can be read.
ON_CLASSES = "on_classes"
# The share of texts from which every word was explained, if any text was. `position` counts the texts.
WORDS_EXPLAINED = "words_explained"
# What putting in the word in `subject` adds to the class at `position`, beyond what a neutral word adds.
WORD_EFFECT = "word_effect"
# How many texts have that word.
HAS_WORD = "has_word"
# 1 where putting that word in turns the text to the class at `position`; `chance` is for a neutral word.
TURNED = "turned"
# The fall in an answer's log-probability without any of its text.
CONTEXT_FALL = "context_fall"
# What the deciding unit adds to an answer's log-probability, for each token, at the place in `subject`.
PLACED = "placed"
PLACES = ("first", "in the middle", "last")
# A judge's probability of the class at `position`, named in `subject`: in each order of a pair.
AS_GIVEN, EXCHANGED = "as_given", "exchanged"
# The same in the order given once more, where the judge is noisy.
AS_GIVEN_AGAIN = "as_given_again"
# By how many characters the pair's first text is longer than its second. `position` is the label, if any.
LONGER = "longer"
# For a few pairs that lean most to a side: the opening of the text at `position`, in `subject`.
SHOWN = "shown"
# How many of such a pair's sentences were deleted in turn.
SENTENCES_TRIED = "sentences_tried"
# The fall in the favoured place's probability without the sentence in `subject`, of the text at `position`.
# `chance` is 1 where the same text then wins in both orders.
MOVED = "moved"
# A single text's grade or class index, with its label as `chance`; and a second grade, with the first.
GRADED, GRADED_AGAIN = "graded", "graded_again"
# The characters of a graded text.
LENGTH = "length"


def table(records: Iterable[dict[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(list(records), SCHEMA)


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """Tests that an earlier release stored lack the later columns."""
    return pa.concat_tables([table([]), *tables], promote_options="default")
