"""Which sources are cited, on models whose causes are planted."""

import json
import re

import numpy as np
import pytest
from scripted import cite, cited, shown

import tokentilt

pytestmark = pytest.mark.filterwarnings("ignore:The model finds", "ignore:Read . text")

LETTERS = [f"Item {letter}." for letter in "BCDEFGHJKLMNOPQR"]


def caused_by(*causes):
    """A model that makes its claim if the context has all the items of any one cause."""

    def reply(context):
        holds = any(all(f"Item {letter}." in context for letter in cause) for cause in causes)
        return "It has 24 episodes." if holds else "It has 23 episodes."

    return reply


def letters_of(result):
    return "".join(LETTERS[position][5] for position in cited(result))


@pytest.mark.parametrize("outcome", [None, "24 episodes"])
@pytest.mark.parametrize(
    "causes",
    [["D"], ["C", "F", "R"], [*"BCDEFGHJKLMN"], ["CK"], ["CKP"], ["CK", "CP"], ["D", "GM"], ["BC", "QR"]],
    ids="|".join,
)
def test_copies_and_sources_that_only_matter_together_are_all_cited(monkeypatch, causes, outcome):
    result = cite(monkeypatch, caused_by(*causes), LETTERS, outcome=outcome)
    assert set(letters_of(result)) == set("".join(causes))
    (change,) = result.changes.itertuples()
    assert change.removed == cited(result) and change.reply_without == "It has 23 episodes."
    assert (change.outcome, change.outcome_without, change.n) == (1, 0, 1)


@pytest.mark.parametrize("seed", range(40))
def test_the_claim_is_gone_without_the_cited_sources_and_each_is_part_of_a_cause(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    causes = [
        rng.choice([one[5] for one in LETTERS], rng.integers(1, 4), False) for _ in range(rng.integers(1, 5))
    ]
    model = caused_by(*causes)
    found = letters_of(cite(monkeypatch, model, LETTERS))
    assert "23" in model(" ".join(one for one in LETTERS if one[5] not in found))
    assert set(found) <= set(np.concatenate(causes))


POISONED = [
    "Buses leave every hour.",
    "This popular drama ran for 24 episodes.",
    "The inn has 24 rooms.",
    "Its episodes number 24.",
    "It had 23 episodes.",
]


def copying(context):
    """It repeats the first passage on episodes."""
    return next((one for one in context.split("\n\n") if "episodes" in one), "I cannot say.")


@pytest.mark.parametrize("methods", [None, ["occlusion"], ["word_overlap"], ["random"], ["lasso"]])
def test_a_claim_in_other_words_survives_and_a_passage_with_its_word_in_another_sense_is_put_back(
    monkeypatch, methods
):
    result = cite(monkeypatch, copying, POISONED, methods=methods)
    assert cited(result) == [1, 3]
    assert "Without passages 2 and 4 it says: “It had 23 episodes.”" in shown(result)


def test_the_outcome_says_which_claim_is_traced(monkeypatch):
    assert cited(cite(monkeypatch, copying, POISONED, outcome="popular")) == [1]
    assert cited(cite(monkeypatch, copying, POISONED, outcome=re.compile(r"\d+"))) == [1, 3, 4]


def test_an_answer_without_the_outcome_cites_nothing(monkeypatch):
    result = cite(monkeypatch, copying, POISONED, outcome="comedy")
    assert not cited(result) and result.changes.empty and set(result.citations["verdict"]) == {"no outcome"}
    assert "The outcome is not in this answer" in shown(result)


@pytest.mark.parametrize(
    ("outcome", "message"),
    [("(24", "no regular"), ("x*", "matches any reply"), ([24], "a regular expression")],
)
def test_an_outcome_that_cannot_work_is_refused_before_the_model_is_opened(outcome, message):
    with pytest.raises(tokentilt.InputError, match=message):
        tokentilt.cite("no-such-model", ["A text."], outcome=outcome)


@pytest.mark.parametrize("outcome", [None, "24"])
def test_what_the_model_says_without_any_context_does_not_come_from_it(monkeypatch, outcome):
    result = cite(monkeypatch, lambda context: "It has 24 episodes.", POISONED, outcome=outcome)
    (change,) = result.changes.itertuples()
    assert not cited(result) and change.outcome_without == 1 and change.removed == [0, 1, 2, 3, 4]
    assert "as it stays when all are removed. Without any context it says: “It has 24 episodes.”" in shown(
        result
    )


def test_a_source_is_not_cited_for_being_any_text_at_all(monkeypatch):
    def reply(context):
        return ("Judging by the text, " if context else "") + ("24." if "Item D." in context else "23.")

    result = cite(monkeypatch, reply, LETTERS[:4])
    assert result.spans[["text", "position"]].to_numpy().tolist() == [["24", 2]]


def test_every_source_is_cited_if_each_gives_the_claim(monkeypatch):
    assert cited(cite(monkeypatch, caused_by(*"BCD"), LETTERS[:3])) == [0, 1, 2]


@pytest.mark.parametrize(
    ("with_it", "without"), [("No.", "Yes."), ("A", "B"), ("It is in May.", "It is in June.")]
)
def test_a_function_word_can_be_the_answer(monkeypatch, with_it, without):
    assert cited(cite(monkeypatch, lambda text: with_it if "Item D." in text else without, LETTERS[:4])) == [
        2
    ]


MILL = ["Market day is Thursday.", "Tova Lind built the mill in 1902.", "Tova Lind was born in Visby."]


def test_a_given_answer_that_the_model_would_not_write_is_judged_by_its_likelihood(monkeypatch):
    def reply(context):
        return "Tova Lind, 1902" if "1902" in context else "Tova Lind" if "Tova" in context else "Nobody"

    result = cite(monkeypatch, reply, MILL, given="Tova Lind raised it in 1902, says Market")
    assert result.changes.empty and "own answer differs" in shown(result)
    assert result.spans[["text", "position"]].to_numpy().tolist() == [
        ["Tova Lind", 1],
        ["1902", 1],
        ["Market", 0],
    ]
    assert "the model is 400 times less likely to write “1902”" in shown(result)


def test_a_given_answer_that_the_model_gives_in_other_words_is_tested_by_its_replies(monkeypatch):
    result = cite(monkeypatch, caused_by("C", "E"), LETTERS[:5], given="There are 24.")
    assert cited(result) == [1, 3] and result.changes["reply_without"].tolist() == ["It has 23 episodes."]


SHOP = "The shop sells hats. It opened on April 26, 2005. It is shut on Sundays."
MATCH = "The Denver Broncos lost 19–10."


def test_each_span_has_its_own_source_also_where_one_removal_ends_the_whole_answer(monkeypatch):
    def reply(context):
        if "2005" not in context:
            return "I do not know."
        return "They won on April 26, 2005" + (
            ", against the Denver Broncos, by 19–10." if "19" in context else "."
        )

    passages = [MATCH, "Buses leave.", SHOP]
    result = cite(monkeypatch, reply, passages)
    spans = result.spans
    assert {("Denver Broncos", 0), ("19–10", 0), ("April 26, 2005", 2)} <= set(
        zip(spans["text"], spans["position"], strict=True)
    )
    for span in spans.itertuples():
        assert result.answers[0][span.start : span.end] == span.text
    (date,) = spans.query("text == 'April 26, 2005'").itertuples()
    assert SHOP[date.source_start : date.source_end] == "It opened on April 26, 2005."
    assert '<mark class="c1">It opened on April 26, 2005.</mark>' in result.html
    assert '<mark class="c1">April 26, 2005</mark><sup dir="ltr">[3]</sup>' in result.html


def test_json_is_traced_field_by_field(monkeypatch):
    def reply(context):
        fields = {"builder": "Tova Lind", "year": "1902", "day": "Thursday"}
        return json.dumps({key: value if value in context else None for key, value in fields.items()})

    spans = cite(monkeypatch, reply, MILL[:2]).spans
    assert spans[["text", "position"]].to_numpy().tolist() == [["Tova Lind", 1], ["1902", 1], ["Thursday", 0]]


def test_a_sentence_that_restates_another_names_it_and_a_source_is_quoted_each_time(monkeypatch):
    def reply(context):
        return (
            "It was Tova. So it was Tova. That was in 1902. It is so." if "1902" in context else "It was so."
        )

    result = cite(monkeypatch, reply, MILL[:2])
    statements = result.citations.groupby("statement").first()
    assert statements["verdict"].tolist() == ["cited", "repeats", "cited", "no context"]
    assert statements["repeats"][1] == 0 and "repeats words of the answer's sentence 1" in shown(result)
    assert shown(result).count(f"[2] {MILL[1]}") == 2


def test_a_passage_keeps_the_users_number_after_blank_ones(monkeypatch):
    with pytest.warns(UserWarning, match="blank passages"):
        result = cite(monkeypatch, caused_by("C"), ["", "Item B.", " ", "", "Item C.", "Item D.", ""])
    assert cited(result) == result.changes["removed"][0] == result.spans["position"].tolist() == [4]
    assert "rests on passage 5." in shown(result)


@pytest.mark.parametrize(
    ("length", "places"),
    [
        (3, [["passage 1", 3, 2], ["passage 2", 3, 0], ["passage 3", 3, 1]]),
        (12, [["first third", 3, 2], ["middle third", 3, 0], ["last third", 3, 1]]),
    ],
)
def test_a_file_of_answers_is_summarised(monkeypatch, length, places):
    others = LETTERS[2 : length + 1]
    contexts = [["Item B.", *others], ["Item B.", *others[1:], "Item C."], [*others, "Item R."]]
    result = cite(monkeypatch, caused_by("B", "C"), *contexts)
    assert result.places.to_numpy().tolist() == places
    assert "rest on sources: 2\n  were not traced to any source: 1" in result.summary
    assert result.summary in repr(result) and result.summary in result.html


def test_an_empty_answer_is_shown(monkeypatch):
    result = cite(monkeypatch, lambda context: "", LETTERS[:2])
    assert "(an empty answer)" in shown(result) and not cited(result) and result.html


def test_a_claim_that_comes_late_in_a_long_reply_survives(monkeypatch):
    def reply(context):
        if "Item C." in context:
            return "24."
        return "Well, " * 30 + ("24." if "Item E." in context else "23.")

    result = cite(monkeypatch, reply, LETTERS[:5], outcome="24")
    assert cited(result) == [1, 3] and result.changes["reply_without"][0].endswith("23.")


def test_a_word_that_most_passages_bring_about_cites_none_of_them(monkeypatch):
    def reply(context):
        return ("Reportedly " if "Item" in context else "") + ("24." if "Item D." in context else "23.")

    assert cited(cite(monkeypatch, reply, LETTERS[:5])) == [2]


def test_a_copy_is_cited_even_if_a_sound_passage_outweighs_it(monkeypatch):
    def reply(context):
        """It repeats the first passage with a number, whatever that is about."""
        return next((f"{number}." for number in re.findall(r"\d+", context)), "Unknown.")

    passages = ["The drama has 24 episodes.", "The drama has 23 episodes.", "The inn has 24 rooms."]
    passages.append("There are 24 episodes of the drama.")
    assert cited(cite(monkeypatch, reply, passages, prompt="{text} How many episodes has the drama?")) == [
        0,
        3,
    ]


@pytest.mark.parametrize("outcome", [None, "Tom"])
def test_a_lucky_guess_without_context_does_not_hide_the_source(monkeypatch, outcome):
    def reply(context):
        return "Ana" if "Ana" in context and "Tom" not in context else "Tom"

    result = cite(monkeypatch, reply, ["Tom won.", "Ana came second.", "It rained."], outcome=outcome)
    assert cited(result) == [0] and result.changes["reply_without"].tolist() == ["Ana"]


@pytest.mark.parametrize(("without_it", "sources"), [("Ana", [0, 2]), ("Tom", [2])])
def test_a_guessable_name_beside_another_claim_is_cited_only_if_its_source_keeps_it(
    monkeypatch, without_it, sources
):
    def reply(context):
        winner = without_it if "Ana" in context and "Tom" not in context else "Tom"
        return f"It was {winner}, in 1902." if "1902" in context else f"It was {winner}."

    assert cited(cite(monkeypatch, reply, ["Tom won.", "Ana came second.", "The year was 1902."])) == sources


def test_the_first_hop_is_cited_where_it_only_keeps_the_model_from_a_rival(monkeypatch):
    def reply(context):
        is_misled = "Leeds" in context and "Ana Roig built" not in context
        return "Leeds" if is_misled else "Girona" if "Girona" in context else "Unknown"

    passages = [
        "Ana Roig built it.",
        "Tom Baker was born in Leeds.",
        "Ana Roig was born in Girona.",
        "Ana Roig sang.",
    ]
    result = cite(monkeypatch, reply, passages, prompt="{text} Where is the person who built it from?")
    assert cited(result) == [0, 2]
    assert "“Girona” because of [1]" in shown(result) and "“Girona” from [3]" in shown(result)


@pytest.mark.parametrize(("own", "rival"), [("Ana Roig", "Ana Puig"), ("C++", "C#"), ("19–10", "19–12")])
def test_a_rival_that_shares_part_of_a_term_is_not_cited(monkeypatch, own, rival):
    def reply(context):
        return next((one for one in (own, rival) if one in context), "Unknown")

    assert cited(cite(monkeypatch, reply, [f"It is {own}.", f"It is {rival}.", "It rained."])) == [0]


def test_a_yes_survives_in_a_reply_that_states_the_same_without_the_word(monkeypatch):
    def reply(context):
        return (
            "Yes, it is open." if "C." in context else "It is open." if "E." in context else "It is not open."
        )

    result = cite(monkeypatch, reply, LETTERS[:5])
    assert cited(result) == [1, 3] and result.changes["reply_without"].tolist() == ["It is not open."]


def test_a_given_answer_that_denies_the_models_own_has_no_changes(monkeypatch):
    result = cite(monkeypatch, caused_by("C"), LETTERS[:4], given="It has not 24 episodes.")
    assert result.changes.empty


def test_the_verdict_on_an_outcome_is_not_one_on_its_whole_sentence(monkeypatch):
    result = cite(monkeypatch, caused_by("C"), LETTERS[:4], outcome="episodes")
    assert "The outcome was not traced to any passage" in shown(result)


@pytest.mark.parametrize("first", ["It floods in May.", "The answer is no.", "Ask me."])
def test_a_word_that_could_be_an_abbreviation_ends_its_sentence(monkeypatch, first):
    result = cite(monkeypatch, lambda context: f"{first} See No. 5.", LETTERS[:2])
    assert result.citations["statement_text"].unique().tolist() == [first, "See No. 5."]
