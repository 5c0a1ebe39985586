"""Texts past the model's limit: where they are cut, what is told, and windows."""

import tracemalloc

import additive
import asking
import documents
import numpy as np
import pytest
import tiny
import transformers as hf
from documents import KINDS, classifier, falls
from scipy.special import expit, softmax
from tiny import assert_close, scores

import tokentilt
from tokentilt.features.windows import WindowPooling

pytestmark = pytest.mark.filterwarnings("ignore:.*goes unread", "ignore:The model puts little")

# Under WordPiece, each has five tokens.
FIVES = ["The soup was good.", "A cat was rude!", "It was not bad?", "I liked it all.", "The water is fine."]
FIVES += ["A dull novel then.", "The house is lovely."]
LONG = " ".join(FIVES)


def test_hiding_a_sentence_lets_no_unread_text_move_in():
    named, call = classifier("bert", positions=14)
    told = "The text is longer than the 14 tokens that the model reads, so 66% of it goes unread"
    with pytest.warns(UserWarning, match=told):
        rows = tokentilt.explain(texts=[LONG], methods=["occlusion"], unit="sentence", target="1", **named)
    read = [*FIVES[:2], "It was"]
    assert rows["token"].tolist() == read and rows["unread_share"][0] == pytest.approx(23 / 35)
    assert rows["probability"][0] == pytest.approx(call(LONG)[1], abs=1e-6)
    assert_close(scores(rows), falls(lambda text: call(text)[1], read))


@pytest.mark.parametrize("unit", ["token", "word", "sentence"])
@pytest.mark.parametrize("side", ["right", "left"])
def test_unread_text_is_shown_as_unread(unit, side):
    named, _ = classifier("bert", positions=12)
    named["tokenizer"].truncation_side = side
    rows = tokentilt.explain(texts=[LONG], methods=["occlusion"], unit=unit, **named)
    unread = " ".join(FIVES[2:] if side == "right" else FIVES[:-2])
    for shown in (
        tokentilt.show(rows),
        *[tokentilt.show(tokentilt.by_word(rows)) for _ in range(unit == "token")],
    ):
        assert f"<b>unread:</b> {unread}" in shown.html and "71% of it is unread" in shown.html
        assert f"[unread: {unread}" in " ".join(repr(shown).split())


@pytest.mark.parametrize("rule", ["mean", "max"])
def test_windows_are_the_classifier_that_a_user_would_build(rule):
    named, call = classifier("bert", positions=18)
    windows = [FIVES[:3], FIVES[3:6], FIVES[6:]]

    def output(kept):
        left = [" ".join(sentence for sentence in window if sentence in kept) for window in windows]
        return getattr(np, rule)([call(text)[1] for text in left if text] or [call("")[1]])

    rows = tokentilt.explain(
        texts=[LONG], methods=["occlusion", "exact_shap"], windows=rule, target="1", **named
    )
    assert rows["token"][:7].tolist() == FIVES and not rows["truncated"].any()
    assert rows["probability"][0] == pytest.approx(output(FIVES), abs=1e-6)
    assert_close(
        scores(rows, "occlusion"), np.array([output(FIVES) - output(set(FIVES) - {one}) for one in FIVES])
    )
    assert scores(rows, "exact_shap").sum() == pytest.approx(output(FIVES) - output([]), abs=1e-6)


@pytest.mark.parametrize("rule", ["mean", "max"])
def test_integrated_gradients_over_windows_add_up_to_the_change_in_output(rule):
    named, call = classifier("bert", positions=18)
    method = {"int_grad_x_input": {"output": "probability", "baseline": "mask"}}
    rows = tokentilt.explain(texts=[LONG], methods=method, windows=rule, target="1", **named)
    model, tokenizer = named.values()
    outputs, changes = [], []
    for window in (FIVES[:3], FIVES[3:6], FIVES[6:]):
        masked = tokenizer("[MASK]" * 5 * len(window), return_tensors="pt")
        outputs.append(call(" ".join(window))[1])
        changes.append(outputs[-1] - model(**masked).logits.softmax(-1)[0, 1].item())
    expected = np.mean(changes) if rule == "mean" else changes[np.argmax(outputs)]
    assert [rows["score"].sum(), rows["output_change"][0]] == pytest.approx([expected] * 2, abs=1e-3)


def test_only_a_changed_window_is_computed_again():
    asked = []

    def predict(texts):
        asked.extend(texts)
        return documents.spelling_counts(texts)

    tokentilt.explain(predict, [" ".join(FIVES[:6])], ["occlusion"], windows="mean", max_length=15)
    assert len(asked) == 2 + 6 and max(text.count(" ") for text in asked) == 11


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("rule", ["mean", "max"])
def test_a_planted_sentence_comes_first_also_past_token_512(kind, rule):
    tokenizer = tiny.build(kind)[1]
    model = additive.build(tokenizer)
    model.config.max_position_embeddings = 512
    model.embeddings.weight.data *= 0.02
    model.embeddings.weight.data[tokenizer("a soup", add_special_tokens=False)["input_ids"][-1]] = 5
    sentences = [f"{text.replace('soup', 'cat').capitalize()}!" for text in additive.texts(90)]
    chosen = ["occlusion", "lasso", "quick_int_grad"]
    for place in (3, 80):
        text = " ".join([*sentences[:place], "The soup is good!", *sentences[place:]])
        rows = tokentilt.explain(model, [text], chosen, tokenizer, windows=rule, target="1")
        assert [scores(rows, name).argmax() for name in chosen] == [place] * 3
    assert len(tokenizer.tokenize(" ".join(sentences[:80]))) > 512


def test_a_reranker_keeps_its_query_in_every_window():
    model, tokenizer = tiny.build("bert", positions=20, num_labels=1)
    options = {"score": True, "fixed": "first", "windows": "max"}
    rows = tokentilt.explain(model, [("a cat", LONG)], ["occlusion"], tokenizer, **options)
    inputs = [
        tokenizer("a cat", " ".join(FIVES[start : start + 3]), return_tensors="pt") for start in (0, 3, 6)
    ]
    assert rows["probability"][0] == pytest.approx(
        max(model(**one).logits.item() for one in inputs), abs=1e-5
    )
    with pytest.raises(tokentilt.InputError, match="Keep the other whole with `fixed`"):
        tokentilt.explain(model, [("a cat", LONG)], ["occlusion"], tokenizer, windows="max")


def test_a_unit_that_no_window_holds_is_cut_and_told():
    named, _ = classifier("bert", positions=12)
    with pytest.warns(UserWarning, match="has a paragraph that is longer than the 12 tokens"):
        rows = tokentilt.explain(
            texts=[f"{LONG}\n\nOk."], methods=["occlusion"], unit="paragraph", windows="mean", **named
        )
    assert rows["token"].tolist() == [" ".join(FIVES[:2]), "Ok."]


@pytest.mark.parametrize(
    ("stated", "limit"), [({"max_seq_len": 600}, 600), ({"tokenizer": 700}, 700), ({}, 800)]
)
def test_a_model_with_no_table_of_positions_has_the_limit_that_it_states(stated, limit):
    tokenizer = tiny.wordpiece()
    tokenizer.model_max_length = stated.pop("tokenizer", int(1e30))
    sizes = {"vocab_size": len(tokenizer), "pad_token_id": 0, "hidden_size": 8, "n_layer": 1, "n_head": 1}
    model = hf.BloomForSequenceClassification(hf.BloomConfig(**sizes, **stated))
    assert len(tokentilt.explain(model, ["good " * 798], ["random"], tokenizer)) == limit


@pytest.mark.parametrize("layer", ["word", "block"])
def test_a_zero_shot_text_is_cut_for_each_label_as_the_pipeline_does(layer):
    model, tokenizer = tiny.build("bert", positions=30, id2label={0: "contradiction", 1: "entailment"})
    model.config.label2id, tokenizer.model_max_length = {"contradiction": 0, "entailment": 1}, 30
    pipeline = hf.pipeline("zero-shot-classification", model=model, tokenizer=tokenizer)
    classes, texts = ["cat", "the soup and the water of a house"], [LONG, " ".join(FIVES[:2]), "ok"]
    method = {"int_grad_x_input": {"layer": layer, "output": "probability"}}
    rows = tokentilt.explain(pipeline, texts, method, classes=classes, target="cat")
    expected = [answer["scores"][answer["labels"].index("cat")] for answer in pipeline(texts, classes)]
    assert rows.groupby("instance")["probability"].first().tolist() == pytest.approx(expected, abs=1e-5)
    assert rows["completeness_gap"].abs().max() < 0.01


def test_a_pair_with_a_long_fixed_text_is_cut_as_its_tokenizer_cuts_it():
    named, call = classifier("bert", positions=24)
    rows = tokentilt.explain(
        texts=[(LONG, LONG[:70])], methods=["occlusion"], fixed="first", target="1", **named
    )
    assert rows["probability"][0] == pytest.approx(call(LONG, LONG[:70])[1], abs=1e-6)


def test_windows_of_a_prompted_model_each_have_the_prompt():
    model, tokenizer = asking.language_model("gpt2")
    asked = {
        "prompt": "it: {text}\ntype:",
        "classes": ["good", "bad"],
        "target": "good",
        "tokenizer": tokenizer,
    }
    passages = [" ".join(FIVES[:4]), " ".join(FIVES[3:])]
    rows = tokentilt.explain(model, [{"text": passages}], ["random"], windows="mean", max_length=56, **asked)
    apart = tokentilt.explain(model, passages, ["random"], **asked).groupby("instance")["probability"].first()
    assert rows["probability"][0] == pytest.approx(apart.mean(), abs=1e-5) and not rows["truncated"].any()


class Reached(BaseException):
    pass


@pytest.mark.parametrize("method", ["occlusion", "lasso", "partition_shap"])
def test_masks_are_made_batch_by_batch(method):
    """All of occlusion's would take 8 bytes for each of 4,000 words squared, or 128 MB."""

    def predict(texts):
        if any(text.count(" ") < 3999 for text in texts):
            raise Reached
        tracemalloc.reset_peak()  # a new engine has asked for one large block, and given it back
        return [[0.4, 0.6]] * len(texts)

    tokentilt.explain(documents.spelling_counts, ["a b"], [method])  # its imports
    tracemalloc.start()
    with pytest.raises(Reached):
        tokentilt.explain(predict, [" ".join(f"w{number}" for number in range(4000))], [method])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.slow
def test_a_text_of_a_megabyte_is_refused_with_the_unit_that_does():
    text = ("The soup was good and " * 90 + "that is all. ") * 500 + "It was lovely."

    def lovely(texts):
        return [float("lovely" in text) for text in texts]

    with pytest.raises(
        tokentilt.InputError, match=r"227,004 tokens.*With --unit sentence .* it has 501, which"
    ):
        tokentilt.explain(lovely, [text], ["occlusion"], score=True)
    assert scores(tokentilt.explain(lovely, [text], ["lasso"], score=True, unit="sentence")).argmax() == 500


def test_pooling_windows_gives_the_mean_probability_in_memory_that_is_linear_in_the_classes():
    logits = np.random.default_rng(0).normal(0, 5, (3, 4, 2000))
    tracemalloc.start()
    pooled = WindowPooling("mean", "softmax").pool(logits, np.ones((3, 4), dtype=bool))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(expit(pooled), softmax(logits, -1).mean(0), rtol=1e-9)
    assert peak < 30 * logits.nbytes
