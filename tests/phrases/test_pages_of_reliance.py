"""What a reader of a search sees first, and that its result opens again."""

import shutil

import numpy as np
import pandas as pd
import pytest
from reviews import CLASSES, WEIGHTS, counting, leaky_news, reviews
from running import ROOT
from scipy.special import expit

import tokentilt
from tokentilt import InputError
from tokentilt.relying import summary, wording
from tokentilt.relying.page import render

TEXTS, LABELS = reviews(200, seed=0)


def scoring(score):
    return lambda texts: [[expit(-score(text)), expit(score(text))] for text in texts]


def test_an_outsized_effect_leads_once_with_its_example():
    found = leaky_news()
    assert found.phrases.query("confirmed")["phrase"].str.contains("Reuters").sum() > 1
    lead, *others = summary.blocks(found)
    assert "relies above all on “Reuters” (name)" in lead.headline and lead.example.phrase == "Reuters"
    assert repr(found).count("Reuters") == 2 and "Possible shortcuts (name): “Google”" in repr(found)
    assert lead.example.caption.startswith("Text story-") and not any(block.example for block in others)


@pytest.mark.parametrize(
    ("form", "mark"),
    [
        ("We saw ({} cue) here", ""),
        ("We saw (Cue) {}", "name"),
        ("We saw CUE {}", "name"),
        ("Cue saw {}", "name"),
        ("Cue, we saw {}", ""),
    ],
)
def test_a_name_after_a_bracket_in_capitals_or_first_in_a_sentence(form, mark):
    found = tokentilt.reliance(counting(WEIGHTS), [form.format(text) for text in TEXTS[:20]], phrases=["cue"])
    assert found.phrases["mark"].tolist() == [mark]


def test_edits_that_disagree_are_both_shown_and_an_example_that_moves_nothing_is_not():
    def score(text):
        return -2 * ("not so" in text) + 1.5 * ("not" in text.split()) + 2 * ("spielberg" in text) - 1

    texts = [f"{text} not so" if number % 10 == 0 else text for number, text in enumerate(TEXTS)]
    found = tokentilt.reliance(scoring(score), texts, classes=CLASSES, phrases=["not"])
    row = next(found.phrases.itertuples())
    assert row.removed_effect < 0 < row.effect and "The two disagree" in repr(found)
    assert "edits disagree</span>" in render(found)
    assert [example.edit for example in wording.examples(found, row)] == ["inserted"]


def test_two_models_are_named_on_each_card_and_share_a_scale():
    strong, weak = (scoring(lambda text, w=w: w * ("spielberg" in text) - 3) for w in (4, 2))
    found = tokentilt.reliance(strong, TEXTS, weak, classes=CLASSES, candidates=2)
    first, second = found._highlights[0].explanations
    assert (first.remark, second.remark) == ("predicted good (73.1%)", "predicted bad (73.1%)")
    assert [max(piece.strength for piece in line.pieces) for line in (first, second)] == pytest.approx(
        [1, 0.5]
    )

    rows = [
        tokentilt.explain(model, ["a spielberg"], {"occlusion": {"output": "logit"}})
        for model in (strong, weak)
    ]
    shown = tokentilt.show(pd.concat(own.assign(model=name) for name, own in zip("ab", rows, strict=True)))
    assert [text.explanations[0].pieces[1].strength for text in shown._shown()] == pytest.approx([1, 0.5])


@pytest.mark.usefixtures("no_figures", "no_word_search")
def test_a_result_opens_again_whole(tmp_path):
    texts = pd.Series([text.replace("w1x", "=NA") for text in TEXTS], index=[f"={n:03}" for n in range(200)])
    found = tokentilt.reliance(
        counting(WEIGHTS | {"spielberg": 4}), texts, counting(WEIGHTS), labels=LABELS, candidates=4
    )
    page = found.save(tmp_path / "first")
    loaded = tokentilt.load(tmp_path / "first")
    for name in ("phrases", "examples", "changes", "flips", "models", "effects"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(found, name))
    assert loaded.save(tmp_path / "second").read_text() == page.read_text() and repr(loaded) == repr(found)
    for table in (loaded.examples, loaded.flips):
        assert table["id"].tolist() == texts.index[table["instance"]].tolist() != []

    tokentilt.audit(counting(WEIGHTS), TEXTS, ["random"], instances=2).save(page.parent)
    assert isinstance(tokentilt.load(page.parent), tokentilt.Result) and repr(tokentilt.load(page)) == repr(
        found
    )
    (page.parent / "tables/phrases.csv").write_text("model\n")
    with pytest.raises(InputError, match=r"phrases\.csv is damaged"):
        tokentilt.load(page)


@pytest.mark.parametrize("name", ["reliance", "reliance-of-network"])
def test_a_released_result_opens(name, tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/version-2" / name, tmp_path / name)
    loaded = tokentilt.load(folder)
    assert "Requests" not in repr(loaded) and set(loaded.effects["side"]) <= {""}
    np.testing.assert_allclose(loaded.phrases["effect"], pd.read_csv(folder / "tables/phrases.csv")["effect"])
    assert loaded.phrases["phrase"][0] in loaded.save(tmp_path / "again").read_text() and "tested" in repr(
        loaded
    )
