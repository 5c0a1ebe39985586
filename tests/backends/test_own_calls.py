"""What is explained is held to the user's own `predict`, pipeline or loader."""

import json
import warnings

import chats
import peft
import pytest
import tiny
import torch
import transformers as hf
from sentence_transformers import CrossEncoder
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from tiny import PAIRS, TEXTS

import tokentilt
from tokentilt import InputError
from tokentilt.models.devices import float32_products

SOUPS = ["lovely soup", "dull soup", "plain soup"]


def firsts(model, texts, column="predicted_name", **options):
    rows = tokentilt.explain(model, texts, ["occlusion"], **options)
    return rows.groupby("instance")[column].first().tolist()


def fitted(head, names):
    return make_pipeline(CountVectorizer(), head).fit(SOUPS[: len(names)], names)


def test_one_probability_stands_for_two_classes_unless_it_has_one_name():
    def spam(texts):
        return [[0.9 if "lovely" in text else 0.2] for text in texts]

    assert firsts(spam, SOUPS[:2]) == ["1", "0"]
    assert firsts(spam, SOUPS[:2], classes=["ham", "spam"]) == ["spam", "ham"]
    assert firsts(spam, SOUPS[:2], "probability") == pytest.approx([0.9, 0.8])
    assert firsts(spam, SOUPS[:2], "probability", classes=["spam"]) == pytest.approx([0.9, 0.2])


def test_a_decision_function_keeps_its_classes_or_is_one_score():
    three, two = fitted(LinearSVC(), ["pos", "neg", "meh"]), fitted(LogisticRegression(), ["pos", "neg"])
    assert firsts(three.decision_function, SOUPS, score=True) == ["pos", "neg", "meh"]
    assert firsts(two.decision_function, SOUPS, "probability", score=True) == pytest.approx(
        two.decision_function(SOUPS)
    )


class LikeSetFit:
    """`labels` name the numbers that the head learned, and are not used if it learned names."""

    def __init__(self, learned, labels):
        self.model_head, self.labels = fitted(LogisticRegression(C=100), learned), labels
        self.predict_proba = self.model_head.predict_proba

    def predict(self, texts):
        return [one if isinstance(one, str) else self.labels[one] for one in self.model_head.predict(texts)]


@pytest.mark.parametrize("learned", [["positive", "negative"], [0, 2], [2, 0]])
def test_setfits_columns_are_named_as_its_predict_names_them(learned):
    model = LikeSetFit(learned, ["positive", "unseen", "negative"])
    assert firsts(model, SOUPS[:2]) == model.predict(SOUPS[:2])


def test_names_that_contradict_predict_are_refused():
    model = LikeSetFit(["positive", "negative"], None)
    model.classes_ = ["positive", "negative"]
    with pytest.raises(InputError, match="says 'positive', and the largest output is that of 'negative'"):
        firsts(model, SOUPS[:2])
    with pytest.warns(UserWarning, match="Check the order of `classes`"):
        firsts(model, SOUPS[:2], classes=["positive", "negative"])
    assert firsts(model, SOUPS[:2], classes=["negative", "positive"]) == ["positive", "negative"]


def test_classes_in_another_order_than_the_objects_own_are_refused():
    model = fitted(LogisticRegression(C=100), ["positive", "negative"])
    with pytest.raises(InputError, match="Its outputs are in the order negative, positive"):
        firsts(model, SOUPS[:2], classes=["positive", "negative"])
    assert firsts(model, SOUPS[:2], classes=["negative", "positive"]) == list(model.predict(SOUPS[:2]))


def test_a_threshold_of_predict_stops_the_run_until_the_user_says_what_to_explain():
    model = LikeSetFit(["positive", "negative"], None)
    model.predict = lambda texts: ["negative"] * len(texts)
    with pytest.raises(InputError, match=r"a threshold of its own.*--classes"):
        firsts(model, SOUPS[:2])
    with pytest.warns(UserWarning, match="counts as predicted"):
        assert firsts(model, SOUPS[:2], "target_name", target="negative") == ["negative", "negative"]
    with pytest.warns(UserWarning, match="counts as predicted"):
        assert firsts(model, SOUPS[:2], classes=["negative", "positive"]) == ["positive", "negative"]


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    return str(tiny.save(tmp_path_factory.mktemp("reranker"), num_labels=1))


@pytest.mark.parametrize(
    ("activation", "target"), [(torch.nn.Identity(), "score"), (torch.nn.Sigmoid(), "1")]
)
def test_a_cross_encoder_and_its_folder_give_its_predict(reranker, activation, target, tmp_path):
    encoder = CrossEncoder(reranker, activation_fn=activation, max_length=12)
    encoder.save_pretrained(str(tmp_path))
    expected = encoder.predict(PAIRS)
    encoder.train()
    for model in (encoder, str(tmp_path)):
        found = firsts(model, PAIRS, "probability", fixed="first", target=target)
        assert found == pytest.approx(expected, abs=1e-5)
    assert all(module.training for module in encoder.modules())


def test_a_cross_encoders_prompt_is_refused_with_a_way_that_works(reranker, tmp_path):
    encoder = CrossEncoder(reranker, prompts={"search": "the novel "}, default_prompt_name="search")
    encoder.save_pretrained(str(tmp_path))
    for model in (encoder, str(tmp_path)):
        with pytest.raises(InputError, match=r"puts the prompt 'the novel ' before each pair.*its `predict`"):
            firsts(model, PAIRS)
    assert firsts(encoder.predict, PAIRS, "probability", score=True) == pytest.approx(encoder.predict(PAIRS))


def test_a_cross_encoders_chat_template_is_refused_with_a_way_that_works(tmp_path):
    model, tokenizer = chats.build("llama")
    tokenizer.chat_template = "{% for one in messages %}{{ one.role }} {{ one.content }} {% endfor %}"
    tokenizer.pad_token = tokenizer.eos_token
    model.config.update({"num_labels": 1, "pad_token_id": tokenizer.pad_token_id})
    for part in (hf.AutoModelForSequenceClassification.from_config(model.config), tokenizer):
        part.save_pretrained(tmp_path / "base")
    encoder = CrossEncoder(str(tmp_path / "base"))
    encoder.save_pretrained(str(tmp_path / "saved"))
    for given in (encoder, str(tmp_path / "saved")):
        with pytest.raises(InputError, match=r"into its chat template.*its `predict`"):
            firsts(given, PAIRS)
    assert firsts(encoder.predict, PAIRS, "probability", score=True) == pytest.approx(
        encoder.predict(PAIRS), abs=1e-5
    )


def test_a_wrapper_that_does_more_than_it_says_is_refused(reranker, bert):
    class Reversing(CrossEncoder):
        def predict(self, pairs):
            return super().predict([pair[::-1] for pair in pairs])

    class Shouting(hf.TextClassificationPipeline):
        def __call__(self, texts, **options):
            return super().__call__([{"text": f"{one['text']} ! ! !"} for one in texts], **options)

    for wrapper, texts in ((Reversing(reranker), PAIRS), (Shouting(model=bert[0], tokenizer=bert[1]), TEXTS)):
        with pytest.raises(InputError, match="does more than its model does"):
            firsts(wrapper, texts)


def adapted(base, folder, **settings):
    model = peft.get_peft_model(base, peft.LoraConfig(**settings))
    for name, weight in model.named_parameters():
        if "lora_" in name or "modules_to_save" in name:
            weight.data += (0.15 if "lora_" in name else 0.001) * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model.eval()


@pytest.fixture
def llama(tmp_path):
    model, tokenizer = chats.build("llama", tie_word_embeddings=True)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "base")
    return tmp_path / "base", tokenizer


@pytest.mark.parametrize("tied", ["lm_head", "embed_tokens"])
def test_an_adapter_on_a_tied_weight_is_as_peft_runs_it(llama, tied, tmp_path):
    base, tokenizer = hf.AutoModelForCausalLM.from_pretrained(llama[0]), llama[1]
    model = adapted(base, tmp_path / "adapter", task_type="CAUSAL_LM", target_modules=["q_proj", tied])
    case = {"text": TEXTS[0], "reply": "good soup"}
    asked = tokenizer.apply_chat_template(
        [{"role": "user", "content": TEXTS[0]}], tokenize=False, add_generation_prompt=True
    )
    expected = chats.by_token(model, chats.ids_of(tokenizer, asked), chats.ids_of(tokenizer, "good soup"))
    found = firsts(str(tmp_path / "adapter"), [case], "probability", answer="reply")
    assert found == pytest.approx([float(expected.sum())], abs=1e-3)


@pytest.mark.parametrize("multiple", [None, 64])
def test_an_adapter_with_an_added_token_and_its_own_head_loads_without_a_warning(llama, multiple, tmp_path):
    base = hf.AutoModelForSequenceClassification.from_pretrained(llama[0], initializer_range=0.02)
    config = json.loads((llama[0] / "config.json").read_text())
    (llama[0] / "config.json").write_text(json.dumps(config | {"initializer_range": 0.02}))
    llama[1].add_special_tokens({"pad_token": "<new pad>"})
    llama[1].save_pretrained(tmp_path / "adapter")
    base.resize_token_embeddings(len(llama[1]), pad_to_multiple_of=multiple, mean_resizing=False)
    model = adapted(base, tmp_path / "adapter", task_type="SEQ_CLS")
    expected = model(**llama[1](TEXTS[0], return_tensors="pt")).logits.softmax(1).max().item()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*untrained")
        for given, tokenizer in ((str(tmp_path / "adapter"), None), (model, llama[1])):
            assert firsts(given, TEXTS[:1], "probability", tokenizer=tokenizer) == pytest.approx(
                [expected], abs=1e-4
            )


def test_another_tasks_model_is_refused_by_the_tasks_name(bert, tmp_path):
    model = hf.BertForMultipleChoice(hf.BertConfig.from_dict(bert[0].config.to_dict()))
    model.save_pretrained(tmp_path)
    for given in (model, str(tmp_path)):
        with pytest.raises(InputError, match="is made for multiple choice"):
            firsts(given, PAIRS, tokenizer=bert[1])


def test_float32_is_full_on_every_backend_and_the_old_flags_can_be_read():
    backends = torch.backends
    flags = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul)
    torch.set_float32_matmul_precision("medium")
    try:
        before = [flag.fp32_precision for flag in flags]
        with float32_products(tf32=False):
            assert {flag.fp32_precision for flag in flags} == {"ieee"}
            with backends.cudnn.flags(enabled=False):
                assert torch.get_float32_matmul_precision() == "highest"
        assert [flag.fp32_precision for flag in flags] == before and backends.cudnn.allow_tf32
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_special_token_within_a_text_is_not_taken_for_a_difference_from_the_pipeline(bert):
    pipeline = hf.pipeline("text-classification", model=bert[0], tokenizer=bert[1])
    with pytest.warns(UserWarning, match="special token"):
        rows = tokentilt.explain(pipeline, ["good [SEP] bad"], ["occlusion"])
    assert rows["token"].tolist().count("[SEP]") == 1
