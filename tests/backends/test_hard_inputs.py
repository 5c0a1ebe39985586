"""Kinds of input that break other tools, one test for each."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from planted import one
from tiny import TEXTS, assert_close, scores

import tokentilt
from tokentilt import InputError
from tokentilt.backends.network.classifier import Classifier
from tokentilt.core.documents import Document
from tokentilt.engine.core import Engine
from tokentilt.report.page import render


def explain(pair, texts, methods=("occlusion",), **options):
    return tokentilt.explain(pair[0], texts, methods, pair[1], **options)


def settings(rows, method):
    return rows.attrs["tokentilt"]["methods"][method]["settings"]


def plain_logits(pair, text):
    with torch.no_grad():
        return pair[0](**pair[1](text, return_tensors="pt")).logits[0].double().numpy()


@pytest.mark.parametrize(("architecture", "limit"), [("bert", 64), ("roberta", 62), ("gpt2", 64)])
def test_too_long_is_cut_once_and_counted(architecture, limit):
    pair = tiny.build(architecture)
    assert pair[1].model_max_length > 1e20  # so the limit has to come from the model
    rows = explain(pair, ["dull " * 600, "ok"], ["occlusion", "vanilla_grad"])
    assert rows[rows["instance"] == 0].groupby("method").size().tolist() == [limit, limit]
    assert "1 of 2 texts were cut" in render(tokentilt.analyse(rows), [])


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_the_engines_logits_are_a_plain_forward_pass(architecture):
    """RoBERTa counts positions from its pad id, and a decoder pools its last real token."""
    pair, texts = tiny.build(architecture), ["Lovely soup.", "Fine.", TEXTS[2]]
    engine = Engine(Classifier(*pair))
    found = engine.predict(engine.backend.tokenize([Document.of(text) for text in texts]))
    np.testing.assert_allclose(found, [plain_logits(pair, text) for text in texts], atol=1e-5)


def test_a_decoder_without_pad_or_mask_gets_a_recorded_filler():
    pair = tiny.build("gpt2")
    rows = explain(pair, ["Fine.", TEXTS[2]], ["occlusion", "grad_x_input"])
    assert settings(rows, "occlusion")["filler_token"] == "<|endoftext|>"
    assert pair[1].pad_token is None and pair[0].config.pad_token_id is None
    embedded = pair[0].get_input_embeddings()(pair[1]("Fine.", return_tensors="pt")["input_ids"])
    (gradient,) = torch.autograd.grad(pair[0](inputs_embeds=embedded).logits.max(), embedded)
    assert_close(scores(rows, "grad_x_input"), (gradient * embedded)[0].sum(-1).detach().numpy())


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_pairs_have_segments_and_offsets_into_each_text(architecture):
    pair = ("A cat naps.", "The cat runs.")
    rows = explain(tiny.build(architecture), [pair])
    words = rows[~rows["special"]]
    assert tuple(words.groupby("segment")["surface"].sum()) == pair
    assert all(pair[row.segment][row.start : row.end].strip() in row.word_text for row in words.itertuples())
    assert (rows.loc[rows["special"], "score"] == 0).all()


def test_word_pieces_are_scored_by_token_and_by_word(bert):
    rows = explain(bert, ["Unputdownable novel"])
    assert rows["token"].tolist() == ["[CLS]", "un", "##put", "##down", "##able", "novel", "[SEP]"]
    for pooling in ("sum", "mean", "max"):
        words = tokentilt.by_word(rows, pooling)
        assert words["token"].tolist() == ["[CLS]", "Unputdownable", "novel", "[SEP]"]
        assert words.loc[1, ["start", "end", "pooling"]].tolist() == [0, 13, pooling]
        assert words["score"][1] == pytest.approx(rows["score"][1:5].agg(pooling))


def test_a_character_of_several_tokens_keeps_its_ids_and_is_shown_once():
    pair, text = tiny.build("roberta"), "好吃 🦑"
    rows = explain(pair, [text], ["partition_shap"])
    assert pair[1].convert_tokens_to_ids(rows["token"].tolist()) == pair[1](text)["input_ids"]
    assert len(rows) > 10 and rows["surface"].sum() == text
    assert tokentilt.by_word(rows)["token"].tolist() == ["<s>", "好", "吃", "🦑", "</s>"]
    assert render(tokentilt.analyse(rows), []).count("🦑") <= 2  # the example, and at most its word type


def test_repeated_words_and_punctuation_get_a_score_each(bert):
    rows = explain(bert, ["good, not good"], ["lime"])
    assert rows["token"][1:-1].tolist() == ["good", ",", "not", "good"]
    assert rows["score"][1:-1].nunique() == 4


@pytest.mark.parametrize(
    ("options", "head"),
    [
        ({"num_labels": 1}, "sigmoid"),
        ({"num_labels": 1, "problem_type": "regression"}, "identity"),
        ({"num_labels": 3, "problem_type": "multi_label_classification"}, "sigmoid"),
    ],
)
def test_one_logit_and_multi_label_heads(options, head):
    pair = tiny.build("bert", **options)
    rows = explain(pair, ["Rude and wrong."], ["partition_shap"])
    target = rows["target"].iloc[0]
    full, empty = (plain_logits(pair, text) for text in ("Rude and wrong.", "[MASK]" * 4))
    change = full - empty if head == "identity" else 1 / (1 + np.exp(-full)) - 1 / (1 + np.exp(-empty))
    if options == {"num_labels": 1}:
        assert target == (full[0] > 0)
        change = [-change[0], change[0]]
    assert settings(rows, "partition_shap")["head"] == head
    assert rows["score"].sum() == pytest.approx(change[target], rel=1e-3)


def test_a_long_text_gets_smaller_batches_and_all_its_steps():
    model, tokenizer = tiny.build("bert", positions=512)
    rows_seen = []
    model.register_forward_pre_hook(
        lambda _, __, inputs: (
            rows_seen.append(len(inputs["inputs_embeds"])) if torch.is_grad_enabled() else None
        ),
        with_kwargs=True,
    )
    explain((model, tokenizer), ["dull " * 498], {"int_grad_x_input": {"steps": 300}}, batch_tokens=1024)
    assert sum(rows_seen) == 300 and max(rows_seen) == 2


def test_rollout_works_on_fused_attention_and_leaves_it(bert):
    assert bert[0].config._attn_implementation == "sdpa"
    assert explain(bert, ["a dull novel"], ["attention_rollout"])["score"].sum() == pytest.approx(1)
    assert bert[0].config._attn_implementation == "sdpa"


def test_a_half_precision_checkpoint_runs_in_float32(bert, tmp_path):
    half = copy.deepcopy(bert[0]).half()
    for part in (half, bert[1]):
        part.save_pretrained(tmp_path)
    expected = scores(explain((copy.deepcopy(half).float(), bert[1]), ["Barely edible."]))
    assert_close(scores(tokentilt.explain(tmp_path, ["Barely edible."], ["occlusion"])), expected, 1e-6)
    assert_close(scores(explain((half, bert[1]), ["Barely edible."])), expected, 1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_is_flagged_and_never_ranked(bert):
    model = copy.deepcopy(bert[0])
    model.get_input_embeddings().weight.data[bert[1].convert_tokens_to_ids("edible")] = torch.nan
    names = ["partition_shap", "lime", "kernel_shap", "vanilla_grad", "attention_flow"]
    result = tokentilt.analyse(explain((model, bert[1]), ["Barely edible.", *TEXTS[:2]], names))
    for name in names:
        assert not one(result.checks, method=name, check="non_finite")["passed"]
        assert one(result.bias, method=name, axis="position", metric="agg")["n"] == 2
    assert (result.agreement["undefined"] == 1).all()


def test_a_literal_special_token_is_plain_text(bert):
    rows = explain(bert, ["Type [SEP] then [MASK]."])
    assert rows["special"].tolist() == [True, *[False] * (len(rows) - 2), True]
    assert not {"[SEP]", "[MASK]"} & set(rows["token"][1:-1])
    assert (rows["segment"] == 0).all()


def test_the_same_text_twice_gets_the_same_scores(bert):
    rows = explain(bert, [TEXTS[0], "ok", TEXTS[0]], ["lime", "grad_shap", "random"])
    assert_close(scores(rows, instance=2), scores(rows, instance=0), 1e-5)
    pd.testing.assert_frame_equal(
        rows, explain(bert, [TEXTS[0], "ok", TEXTS[0]], ["lime", "grad_shap", "random"])
    )


def test_empty_texts_are_skipped_and_one_token_has_no_tau(bert):
    with pytest.warns(UserWarning, match="3 of 5 texts are empty"):
        rows = tokentilt.explain(bert[0], ["", "?!", None, "ok", "  "], tokenizer=bert[1])
    assert set(rows["instance"]) == {1, 3}
    tau = one(
        tokentilt.analyse(rows).agreement, method_a="lime", method_b="vanilla_grad", measure="kendall_tau"
    )
    assert (tau["n"], tau["undefined"], abs(tau["value"])) == (1, 1, 1)


def test_the_completeness_gap_is_stored_and_summarised():
    pair = tiny.build("bert", initializer_range=0.5)
    chosen = {f"steps-{n}": {"method": "int_grad_x_input", "steps": n} for n in (2, 400)}
    rows = explain(pair, ["Not bad at all."], chosen)
    change = (plain_logits(pair, "Not bad at all.") - plain_logits(pair, "[PAD]" * 5))[rows["target"].iloc[0]]
    assert rows["completeness_gap"].iloc[0] == pytest.approx(scores(rows, "steps-2").sum() - change, abs=1e-4)
    checks = tokentilt.analyse(rows).checks
    assert [one(checks, method=name, check="completeness")["passed"] for name in chosen] == [False, True]


def test_batch_neighbours_change_nothing(bert):
    alone, beside = (
        tokentilt.explain(bert[0], texts, tokenizer=bert[1]) for texts in (["Meh."], ["Meh.", "dull " * 40])
    )
    for name in set(alone["method"]):
        assert_close(scores(beside, name), scores(alone, name))


def test_markup_stays_text(bert):
    rows = explain(bert, ["a <b> & c"])
    page = render(tokentilt.analyse(rows.assign(method="<script>x</script>")), [])
    assert "<script" not in page and "&lt;</span>" in page and "&amp;</span>" in page


def test_an_untrained_head_is_warned_about_and_fails_the_audit(bert, tmp_path):
    for part in (bert[0].bert, bert[1]):
        part.save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="head is untrained"):
        result = tokentilt.audit(tmp_path, TEXTS, ["vanilla_grad"], allow_untrained=True)
    assert "head was never trained" in result.verdict and result.recommended is None


def test_a_pickle_is_loaded_only_when_asked(bert, tmp_path):
    for part in (bert[0].config, bert[1]):
        part.save_pretrained(tmp_path)
    torch.save(bert[0].state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="--allow-pickle"):
        tokentilt.explain(tmp_path, TEXTS)
    found = tokentilt.explain(tmp_path, TEXTS, ["occlusion"], allow_pickle=True)
    assert_close(scores(found), scores(explain(bert, TEXTS)))


def test_a_checkpoints_own_code_is_not_run(tmp_path):
    tiny.save(tmp_path)
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "custom.Config", "AutoModelForSequenceClassification": "custom.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": classes}))
    with pytest.raises(InputError, match="--trust-remote-code"):
        tokentilt.explain(tmp_path, TEXTS)
    assert not (tmp_path / "ran").exists()


def test_labels_match_the_models_own_by_name_or_number(bert_folder):
    rows = tokentilt.explain(bert_folder, TEXTS, ["random"], labels=[" Positive", 0, "1.0", None, "NEGATIVE"])
    assert rows.groupby("instance")["label"].first().tolist() == [1, 0, 1, pd.NA, 0]
    rows = tokentilt.explain(
        bert_folder, TEXTS[:2], ["random"], labels=["up", "down"], classes=["down", "up"], target="gold"
    )
    assert rows.groupby("instance")["target"].first().tolist() == [1, 0]
    assert rows.loc[0, ["class_name", "label_name", "target_name"]].tolist() == ["positive", "up", "up"]
    with pytest.raises(InputError, match=r"Text 1: the label 'so-so'.*--classes"):
        tokentilt.explain(bert_folder, TEXTS[:2], labels=[1, "so-so"])


@pytest.mark.parametrize("architecture", ["bert", "modernbert", "distilbert"])
def test_a_summed_path_integral_is_noise_by_measurement(architecture):
    chosen = {
        "innocent-name": {"method": "int_grad", "reduce": "sum"},
        "int_grad": {},
        "int_grad_x_input": {},
    }
    chosen["past-the-norm"] = {"method": "int_grad", "reduce": "sum", "layer": "block"}
    checks = tokentilt.analyse(explain(tiny.build(architecture), TEXTS, chosen)).checks
    assert [one(checks, method=name, check="numerical_noise")["passed"] for name in chosen] == [
        False,
        True,
        True,
        True,
    ]
