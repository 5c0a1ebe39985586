"""Why A and not B: each method's scores with a foil, against closed forms and the plain model."""

import html
import re

import numpy as np
import pytest
import tiny
import torch
from scipy.special import softmax

import tokentilt
from tokentilt import InputError
from tokentilt.methods import METHODS

CLASSES = ["World", "Sports", "Business"]
LOGITS = {"talks": [2, 0, 1], "match": [1, 3, -2], "the": [0.5, 0.5, 0], "shares": [-1, -2, 2]}
TEXT = "talks the match"  # at 3.5, 3.5 and -1, with the small lead below


def news(texts):
    zero = [0.2, 0, 0]
    return softmax(
        [np.sum([zero, *(LOGITS.get(word, [0, 0, 0]) for word in text.split())], 0) for text in texts], 1
    )


@pytest.fixture(scope="module")
def three():
    return tiny.build("bert", id2label=dict(enumerate(CLASSES)))


@pytest.mark.parametrize("method", ["occlusion", "exact_shap", "kernel_shap", "quick_shap", "partition_shap"])
def test_an_additive_model_gets_the_differences_of_its_weights(method):
    rows = tokentilt.explain(news, [TEXT], [method], classes=CLASSES, target="World", foil="Sports")
    np.testing.assert_allclose(rows["score"], [2, 0, -2], atol=1e-6)
    assert rows.iloc[0][["target_name", "foil_name", "foil"]].tolist() == ["World", "Sports", 1]
    assert rows.attrs["tokentilt"]["methods"][method]["settings"]["output"] == "log-odds"


def test_the_runner_up_is_each_text_s_own_and_stands_in_for_a_foil_that_is_the_target():
    texts = [TEXT, "talks shares", "match"]
    rows = tokentilt.explain(news, texts, ["occlusion"], classes=CLASSES, foil="runner-up")
    pairs = rows.drop_duplicates("instance")[["target_name", "foil_name"]].to_numpy().tolist()
    assert pairs == [["World", "Sports"], ["Business", "World"], ["Sports", "World"]]
    rows = tokentilt.explain(news, texts, ["occlusion"], classes=CLASSES, foil="sports")
    assert rows.drop_duplicates("instance")["foil_name"].tolist() == ["Sports", "Sports", "World"]
    assert "explaining World against Sports" in repr(tokentilt.show(rows))


@pytest.mark.parametrize("unit", ["token", "word"])
@pytest.mark.parametrize("method", [name for name in METHODS if name != "word_overlap"])
def test_every_method_explains_the_output_of_a_model_whose_head_is_the_difference(method, unit, three):
    model, tokenizer = three
    contrast, _ = tiny.build("bert", id2label=dict(enumerate(CLASSES)))
    contrast.classifier = torch.nn.Linear(32, 1)
    contrast.classifier.load_state_dict(
        {name: w[2:] - w[:1] for name, w in model.classifier.state_dict().items()}
    )
    contrast.config.id2label, contrast.num_labels = {0: "LABEL_0"}, 1
    common = {"texts": ["the soup was dull"], "methods": [method], "tokenizer": tokenizer, "unit": unit}
    found = tokentilt.explain(model, **common, target="Business", foil="World")
    tiny.assert_close(
        tiny.scores(found), tiny.scores(tokentilt.explain(contrast, **common, score=True)), 1e-3
    )


def test_classes_that_do_not_exclude_each_other_get_the_ratio_of_their_probabilities(three):
    model, tokenizer = three
    methods = {"int_grad_x_input": {"steps": 100}}
    rows = tokentilt.explain(model, ["the soup"], methods, tokenizer, multi_label=True, target="1", foil="0")
    ids = tokenizer("the soup", return_tensors="pt")["input_ids"].repeat(2, 1)
    ids[1, 1:-1] = tokenizer.pad_token_id
    logs = model(ids, attention_mask=torch.ones_like(ids)).logits.detach().sigmoid().log()
    change = (logs[0, 1] - logs[0, 0]) - (logs[1, 1] - logs[1, 0])
    assert rows["score"].sum() == pytest.approx(float(change), rel=0.01)


@pytest.mark.usefixtures("no_figures", "no_word_search")
def test_an_audit_tests_the_log_odds_and_passes_the_foil_on(tmp_path):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.permutation(["talks", "the", "shares", f"w{n}", "of", "a"])) for n in range(12)]
    options = {"classes": CLASSES, "target": "World", "foil": "Sports", "instances": 12}
    result = tokentilt.audit(news, texts, ["occlusion", "random"], **options)
    tested = result.faithfulness.query("dataset == 'data' and method == 'occlusion'").set_index("metric")
    assert tested["value"]["comprehensiveness"] == pytest.approx(2)  # of "talks"
    assert "log-odds against “Sports”" in result.verdict and "foil='Sports'" in result.verdict
    page = html.unescape(tokentilt.load(result.save(tmp_path))._repr_html_())
    assert re.search(r"explains <bdi>World[^<]* against Sports, in log-odds", page)


def test_work_with_a_foil_is_kept_apart_from_work_without(bert_folder, tmp_path):
    plain, against, again = (
        tokentilt.explain(bert_folder, ["the soup was dull"], ["occlusion"], foil=foil, work_folder=tmp_path)
        for foil in (None, "runner-up", None)
    )
    assert plain["score"].equals(again["score"]) and not np.allclose(plain["score"], against["score"])


def test_highlights_name_the_runner_up():
    shown = tokentilt.show(tokentilt.explain(news, [TEXT], ["occlusion"], classes=CLASSES))
    assert f"runner-up Sports (probability {news([TEXT])[0, 1]:.1%})" in " ".join(repr(shown).split())
    assert "runner-up <b><bdi>Sports" in shown.html


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"foil": "Sprots"}, "foil: 'Sprots' is not valid; did you mean 'Sports'"),
        ({"foil": "World", "target": "world"}, "two different classes"),
    ],
)
def test_a_bad_foil_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        tokentilt.explain(news, [TEXT], ["occlusion"], classes=CLASSES, **options)
    with pytest.raises(InputError, match="has one output"):
        tokentilt.explain(
            lambda texts: [len(text) for text in texts],
            [TEXT],
            ["occlusion"],
            score=True,
            **options | {"target": "predicted"},
        )
