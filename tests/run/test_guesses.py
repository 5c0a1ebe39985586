"""Defaults that would give a wrong result: each is made right, or stops the run. Texts are model-written."""

import numpy as np
import pytest
import tiny
import transformers as hf
from scipy.special import expit

import tokentilt
from tokentilt import InputError

REVIEWS = [f"The soup {n} was {'good' if n < 20 else 'bad'}." for n in range(40)]


def test_kernel_shap_finds_the_weights_of_a_text_that_is_long_for_its_samples():
    weights = {f"w{n}": weight for n, weight in enumerate(np.random.default_rng(0).normal(0.02, 0.2, 260))}

    def predict(texts):
        return expit([[sum(weights[word] for word in text.split())] for text in texts])

    rows = tokentilt.explain(predict, [" ".join(weights)], ["kernel_shap"], target="1")
    assert np.corrcoef(rows["score"], list(weights.values()))[0, 1] > 0.9


def test_entailment_is_guessed_only_for_a_pipeline_that_guesses_it_too():
    model, tokenizer = tiny.build("bert", id2label={0: "negative", 1: "positive"})
    model.config.label2id = {"negative": 0, "positive": 1}
    asked = {"hypothesis": "it is {}", "classes": ["soup", "cat"]}
    with pytest.raises(InputError, match=r"it has negative, positive\. Name that class in `label2id`"):
        tokentilt.explain(model, ["a cat naps"], ["random"], tokenizer, **asked)

    pipeline = hf.pipeline("zero-shot-classification", model=model, tokenizer=tokenizer)
    expected = pipeline("a cat naps", asked["classes"], hypothesis_template=asked["hypothesis"])["scores"][0]
    with pytest.warns(UserWarning, match="as the pipeline does"):
        rows = tokentilt.explain(pipeline, ["a cat naps"], ["random"], **asked)
    assert rows["probability"][0] == pytest.approx(expected, abs=1e-5)

    model.config.label2id = {"contradiction": 0, "entailment": 1}
    rows = tokentilt.explain(model, ["a cat naps"], ["random"], tokenizer, **asked)
    assert rows["probability"][0] == pytest.approx(expected, abs=1e-5)


class Sentiment:
    def __init__(self, classes):
        self.classes_ = classes

    def predict_proba(self, texts):
        return [[0.9 if name in text else 0.1 for name in self.classes_] for text in texts]


def compared(against, **options):
    return tokentilt.reliance(Sentiment(["bad", "good"]), REVIEWS, against, phrases=["good"], **options)


def test_unnamed_classes_are_matched_by_order_unless_the_predictions_show_another():
    alike = Sentiment(["bad", "good"])
    assert compared(lambda texts: alike.predict_proba(texts)).flips.empty

    turned = Sentiment(["good", "bad"])
    with pytest.raises(InputError, match=r"another order: bad with 1, good with 0\..*`classes_`.*--classes"):
        compared(lambda texts: turned.predict_proba(texts))
    assert compared(turned).flips.empty
    assert len(compared(lambda texts: turned.predict_proba(texts), classes=["bad", "good"]).flips)


def test_methods_are_not_compared_on_texts_of_one_sentence():
    model = Sentiment(["bad", "good"])
    with pytest.raises(InputError, match=r"0 of 40 texts have more than one sentence.*--unit word"):
        tokentilt.audit(model, REVIEWS, ["occlusion"], unit="sentence", instances=24)
    assert tokentilt.audit(model, REVIEWS, ["occlusion"], unit="word", instances=24).recommended
