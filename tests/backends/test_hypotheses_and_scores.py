"""Zero-shot NLI, rerankers, regression and adapters, held to the pipeline and to plain loops."""

import asking
import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from tiny import PAIRS, TEXTS, assert_close, scores

import tokentilt
from tokentilt import InputError

NLI = {"contradiction": 0, "entailment": 1, "neutral": 2}
CLASSES, HYPOTHESIS = ["soup", "a dull novel", "cat"], "it is {label}."


def nli(architecture="bert"):
    return tiny.build(architecture, label2id=NLI, id2label=dict(enumerate(NLI)))


@pytest.mark.parametrize(
    ("architecture", "multi_label"), [("bert", False), ("bert", True), ("roberta", False)]
)
def test_zero_shot_gives_the_pipelines_probabilities_and_plain_scores(architecture, multi_label):
    model, tokenizer = nli(architecture)
    asked = {"candidate_labels": CLASSES, "hypothesis_template": "it is {}.", "multi_label": multi_label}
    pipeline = hf.pipeline(
        "zero-shot-classification", model=model, tokenizer=tokenizer, device="cpu", **asked
    )
    rows = tokentilt.explain(pipeline, TEXTS[:3], {"occlusion": {}, **asking.GRADIENTS, "deeplift": {}})
    for text, (_, first) in zip(TEXTS, rows.groupby("instance").first().iterrows(), strict=False):
        answer = pipeline(text)
        assert (first["target_name"], first["probability"]) == (
            answer["labels"][0],
            pytest.approx(answer["scores"][0], rel=1e-5),
        )

    ids, places = asking.ids_of(rows, tokenizer)
    ids, target, embed = ids[: places[-1] + 1], int(rows["target"][0]), model.get_input_embeddings()

    def forward(embedded):
        found = []
        for name in CLASSES:
            pair = tokenizer(
                [TEXTS[0]] * len(embedded), [f"it is {name}."] * len(embedded), return_tensors="pt"
            )
            whole = torch.cat([embedded, embed(pair.pop("input_ids")[:, len(ids) :])], 1)
            logits = model(inputs_embeds=whole, **pair).logits
            found.append(logits[:, 1] - multi_label * logits[:, 0])
        return torch.stack(found, 1)

    def probability(ids):
        logits = forward(embed(torch.tensor([ids]))).double()
        return (logits.sigmoid() if multi_label else logits.softmax(1))[0, target].item()

    expected = asking.occlusion(probability, ids, places, tokenizer.mask_token_id)
    assert_close(scores(rows, "occlusion")[places], expected[places], 1e-3)
    expected = asking.captum_scores(forward, embed, ids, places, target, tokenizer.pad_token_id)
    for name, values in zip(asking.GRADIENTS, expected, strict=True):
        assert_close(scores(rows, name)[places], values, 1e-3)


def test_a_hypothesis_is_never_cut_and_attention_is_left_out():
    model, tokenizer = nli()
    with pytest.warns(UserWarning, match="attention is left out: each class has its own pass"):
        rows = tokentilt.explain(
            model,
            ["dull " * 200],
            ["occlusion", "attention"],
            tokenizer,
            hypothesis=HYPOTHESIS,
            classes=CLASSES,
        )
    shortest = min(len(tokenizer("", HYPOTHESIS.format(label=name))["input_ids"]) for name in CLASSES)
    assert rows["truncated"].all() and (~rows["special"]).sum() == 64 - shortest
    assert rows.loc[rows["segment"] == 1, "special"].all() and rows["token"].tolist()[-2:] == [".", "[SEP]"]
    with pytest.raises(InputError, match=r"needs \{label\}"):
        tokentilt.explain(model, TEXTS, tokenizer=tokenizer, hypothesis="it is", classes=CLASSES)
    with pytest.raises(InputError, match="Give --classes"):
        tokentilt.explain(hf.pipeline("zero-shot-classification", model=model, tokenizer=tokenizer), TEXTS)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ({"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}, {}),
        ({"problem_type": "regression"}, {}),
        ({}, {"score": True}),
    ],
)
def test_a_score_is_explained_as_it_is_with_a_fixed_query(config, options):
    model, tokenizer = tiny.build("bert", num_labels=1, **config)
    model.classifier.bias.data -= 5  # as a classifier's logit, it would be explained with the other sign
    with pytest.warns(UserWarning, match="as in regression"):
        rows = tokentilt.explain(
            model, PAIRS, {"occlusion": {}, **asking.GRADIENTS}, tokenizer, [1.5, 4], fixed="first", **options
        )
    ids, places = asking.ids_of(rows, tokenizer)
    assert set(rows.loc[~rows["special"], "segment"]) == {1} and set(rows["target_name"]) == {"score"}
    types, embed = tokenizer(*PAIRS[0], return_tensors="pt")["token_type_ids"], model.get_input_embeddings()

    def forward(embedded):
        return model(inputs_embeds=embedded, token_type_ids=types.expand(len(embedded), -1)).logits

    def score(ids):
        return forward(embed(torch.tensor([ids]))).item()

    assert rows["probability"][0] == pytest.approx(score(ids), rel=1e-5)
    assert_close(
        scores(rows, "occlusion"), asking.occlusion(score, ids, places, tokenizer.mask_token_id), 1e-3
    )
    for name, values in zip(
        asking.GRADIENTS, asking.captum_scores(forward, embed, ids, places, 0, 0), strict=True
    ):
        assert_close(scores(rows, name)[places], values, 1e-3)


def test_target_names_any_class_and_delete_is_a_filler(bert):
    model, tokenizer = bert
    rows = tokentilt.explain(
        model, TEXTS, {"occlusion": {"filler": "delete"}}, tokenizer, classes=["down", "up"], target="UP"
    )
    assert set(rows["target_name"]) == {"up"}

    def probability(ids):
        return model(torch.tensor([ids])).logits.double().softmax(1)[0, 1].item()

    assert_close(scores(rows), asking.occlusion(probability, *asking.ids_of(rows, tokenizer)), 1e-3)


def test_a_multi_label_head_takes_lists_of_classes():
    names = dict(enumerate(["rude", "wrong", "dull"]))
    model, tokenizer = tiny.build("bert", id2label=names, problem_type="multi_label_classification")
    given = [np.array([0, 1, 0]), ["dull"], "rude;dull", "[1. 0. 0.]", []]
    with pytest.warns(UserWarning, match="1 texts have several labels"):
        rows = tokentilt.explain(model, TEXTS, ["random"], tokenizer, given)
    assert rows.groupby("instance")["label"].first().fillna(-1).tolist() == [1, 2, -1, 0, -1]
    with pytest.raises(InputError, match="Text 0: the label 'odd'"):
        tokentilt.explain(model, TEXTS[:1], ["random"], tokenizer, [["rude", "odd"]])


@pytest.mark.filterwarnings("error::UserWarning:tokentilt")
def test_a_lora_folder_loads_with_its_base(tmp_path):
    peft = pytest.importorskip("peft")
    model, tokenizer = tiny.build("bert", num_labels=3)
    headless = hf.BertModel(tiny.build("bert")[0].config)
    headless.load_state_dict(model.bert.state_dict())
    for part in (headless, tokenizer):
        part.save_pretrained(tmp_path / "base")
    model.name_or_path = str(tmp_path / "base")
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)).eval()
    adapted.save_pretrained(tmp_path / "lora")

    def probability(ids):
        return adapted(input_ids=torch.tensor([ids])).logits.double().softmax(1)[0, 2].item()

    for source, own in ((tmp_path / "lora", None), (adapted, tokenizer)):
        rows = tokentilt.explain(source, TEXTS[:1], ["occlusion", "deeplift", "attention"], own, target="2")
        expected = asking.occlusion(probability, *asking.ids_of(rows, tokenizer), tokenizer.mask_token_id)
        assert_close(scores(rows, "occlusion"), expected, 1e-3)
    (tmp_path / "base").rename(tmp_path / "moved")
    (tmp_path / "base").mkdir()
    with pytest.raises(InputError, match="needs its base model"):
        tokentilt.explain(tmp_path / "lora", TEXTS)


def test_attention_over_virtual_tokens_is_left_out():
    peft = pytest.importorskip("peft")
    model, tokenizer = tiny.build("bert")
    model = peft.get_peft_model(model, peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=3))
    with pytest.warns(UserWarning, match="attention is left out.*virtual tokens"):
        rows = tokentilt.explain(model, TEXTS, ["attention", "occlusion", "grad_x_input"], tokenizer)
    assert set(rows["method"]) == {"occlusion", "grad_x_input"}
