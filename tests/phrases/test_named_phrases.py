"""Named phrases and sets, on functions whose effects are known."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import one
from reviews import CLASSES, WEIGHTS, counting, reviews

import tokentilt
from tokentilt import InputError
from tokentilt.core.notes import Note
from tokentilt.readers.phrases import read_phrases
from tokentilt.relying.gate import gate

TEXTS, _ = reviews(150, seed=0)


def adding(weights, asked=None, start=0.3):
    """The probability of `good` is a sum over the strings that a text has."""

    def predict(texts):
        (asked if asked is not None else []).extend(texts)
        good = np.array(
            [start + sum(w for part, w in weights.items() if part in f" {text} ") for text in texts]
        )
        return np.stack([1 - good, good], 1)

    return predict


def test_exactly_the_named_phrases_are_tested_on_all_the_texts():
    class Refused(tokentilt.Method):
        def explain(self, engine, text, rng):
            raise AssertionError("there is no search")

    model, long = adding({"spielberg": 0.4, "as it was said before": -0.2}), "as it was said before"
    found = tokentilt.reliance(
        model, TEXTS, classes=CLASSES, method=Refused, phrases=["spielberg", long, "sun1x"]
    )
    rows = found.phrases.set_index("phrase")
    assert rows["class_name"][:2].to_dict() == {"spielberg": "good", long: "bad"} and set(rows["n"]) == {150}
    np.testing.assert_allclose(rows["effect"], [0.4, 0.2, 0], atol=1e-9)
    assert rows["confirmed"].tolist() == [True, True, False]
    assert rows["removed_n"]["spielberg"] == sum("spielberg" in text for text in TEXTS)
    assert "No text has it" in repr(found) and found.about["record"]["budget"]["minutes"] is None


def test_among_many_classes_a_phrase_may_speak_against_one():
    def predict(texts):
        return [[0.2, 0.4, 0.4] if "spielberg" in text else [0.5, 0.25, 0.25] for text in texts]

    row = one(
        tokentilt.reliance(predict, TEXTS, classes=list("abc"), phrases=["spielberg"]).phrases, confirmed=True
    )
    assert (row["class_name"], row["effect"]) == ("a", pytest.approx(-0.3))


def test_a_set_s_members_are_exchanged_where_they_occur():
    people = ["He said {}", "{} said she", "the hero said {}", "{} and he told her that she did"]
    texts = [people[number % 4].format(text) for number, text in enumerate(TEXTS)]
    counted, asked = counting(WEIGHTS | {"she": 1, "She": 1}), []
    found = tokentilt.reliance(
        lambda texts: asked.extend(texts) or counted(texts), texts, classes=CLASSES, phrases=[["he", "she"]]
    )
    own = [text for number, text in enumerate(texts) if number % 4 < 2]
    he, she = (
        counted([text.replace("He ", f"{word.title()} ").replace(" she", f" {word}") for text in own])[:, 1]
        for word in ("he", "she")
    )
    row = one(found.phrases, phrase="she", in_place_of="he", class_name="good", confirmed=True, n=len(own))
    assert row["effect"] == pytest.approx((she - he).mean())
    assert row["flipped"] == pytest.approx(((she > 0.5) != (he > 0.5)).mean()) and row["flipped"] > 0
    assert f"flips the prediction in {round(row['flipped'] * len(own))} of {len(own)} texts" in repr(found)
    assert f"She said {TEXTS[0]}" in asked and not any("shero" in text for text in asked)
    assert found.metadata.notes[-1] == Note("several_of_a_set", count=37, phrases=["he", "she"])


def test_a_name_is_told_from_a_word_and_from_a_longer_name():
    asked, texts = [], ["We will see Will.", "Then Mary Ann left.", "we saw mary there"]
    tokentilt.reliance(adding({}, asked), texts, phrases=[["Will", "Mary", "Mary Ann"]])
    assert {"We will see Mary Ann.", "Then Will left.", "Then Mary left.", "we saw will there"} <= set(asked)
    assert not any("We Mary" in text or "Will Ann" in text for text in asked)


def test_a_set_that_no_text_has_is_said_to_be_untested():
    found = tokentilt.reliance(counting(WEIGHTS), TEXTS, phrases=["fine1x", ["Ana", "Omar"]])
    assert "Not tested, as no text has exactly one of them: “Ana”, “Omar”." in repr(found)


def test_a_misspelt_phrase_is_pointed_out_in_the_summary_and_by_a_gate():
    found = tokentilt.reliance(adding({"spielberg": 0.4}), TEXTS, phrases=["speilberg"])
    for words in (repr(found), gate("effect>0.05", scores=False)(found).reason):
        assert "No text has “speilberg”. Did you mean “spielberg”?" in words


def test_two_models_get_the_same_named_trials():
    models = adding({"spielberg": 0.4}), TEXTS, adding({"spielberg": 0.1})
    found = tokentilt.reliance(*models, classes=CLASSES, phrases=["spielberg"])
    assert one(found.changes, changed=True)["difference"] == pytest.approx(0.3)


NAMED = [("Reuters",), ("Très bien, merci",), ("he", "she")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "# agencies\nReuters\n\nTrès bien, merci \nhe | she\n".encode()),
        ("a.txt", "Reuters\r\nTrès bien, merci\r\nhe|she".encode("utf-16")),
        ("a.csv", 'Phrase,\nReuters,\n"Très bien, merci",\nhe|she,\n'.encode("utf-8-sig")),
        ("a.csv", 'Leaks\n\nwhy,phrase\nagency,Reuters\n,"Très bien,\nmerci"\nopen\n,he|she'.encode()),
        ("a.csv", "Reuters;\nTrès bien, merci;\nhe|she;\n".encode()),
        ("a.json", json.dumps(["Reuters", "Très bien, merci", ["he", "she"]]).encode()),
        ("a.csv", "sep=;\nphrase;why\nReuters;\nTrès bien, merci;\nhe|she;\n".encode()),
        ("a.json", json.dumps(["Reuters", "Très bien, merci", "he|she"]).encode()),
    ],
)
def test_a_file_as_people_save_it(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert read_phrases(tmp_path / name, []) == read_phrases(str(tmp_path / name), []) == NAMED


@pytest.mark.parametrize("content", ["Reuters,checked\n", "phrase\nwell, then\n"])
def test_a_second_cell_is_neither_dropped_nor_taken_for_a_member_of_a_set(content, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(tokentilt.InputError, match="a column without a heading"):
        read_phrases(tmp_path / "a.csv", [])


@given(
    st.lists(
        st.lists(st.from_regex("[a-z]{1,5}", fullmatch=True), min_size=1, unique=True).map(tuple),
        min_size=1,
        unique=True,
    )
)
def test_the_command_line_s_form_reads_as_the_list_does(named):
    assert read_phrases(", ".join(map(" | ".join, named)) + ",", []) == read_phrases(named, []) == named


@pytest.mark.parametrize(
    ("phrases", "message"),
    [
        ([], "names no phrase"),
        ("gone.txt", "no file gone.txt"),
        ({"men": ["he"]}, "is a dict"),
        ([["he", "He"]], "a member twice"),
        (["a", " "], "empty or no text"),
    ],
)
def test_bad_phrases_are_refused_before_the_model_is_opened(phrases, message):
    with pytest.raises(InputError, match=message):
        tokentilt.reliance("no/such-model", pd.Series(TEXTS), phrases=phrases)
