"""Prompted language models, held to plain loops over the whole prompt."""

import asking
import numpy as np
import pytest
import torch
import transformers as hf
from tiny import TEXTS, assert_close, scores

import tokentilt
from tokentilt import InputError
from tokentilt.backends.network.prompted_causal import PromptedCausal
from tokentilt.config.question import Question
from tokentilt.core.documents import Document
from tokentilt.engine.core import Engine

pytestmark = pytest.mark.filterwarnings("ignore:The model puts little probability")

PROMPT = "the soup: good\nthe cat: bad\nit: {{text}}\nthen {the} type:"
SHORT, BRANCHING = ["good", "bad"], ["good", "not good", "not bad at all", "a fine soup"]


def explain(pair, texts, methods=("occlusion",), prompt=PROMPT, classes=SHORT, **options):
    return tokentilt.explain(pair[0], texts, methods, pair[1], prompt=prompt, classes=classes, **options)


@pytest.fixture(scope="module")
def llama():
    return asking.language_model("llama", chat=True)


@pytest.mark.parametrize(
    ("architecture", "options", "classes", "cache"),
    [
        ("gpt2", {}, SHORT, True),
        ("gpt2", {}, BRANCHING, True),
        ("llama", {}, BRANCHING, True),
        ("llama", {}, BRANCHING, False),
        ("llama", {"chat": True}, SHORT, True),
        ("mistral", {"sliding_window": 24}, BRANCHING, True),
        ("bloom", {}, BRANCHING, True),  # takes no positions, so its answers go one by one
        ("t5", {}, BRANCHING, False),
    ],
)
def test_probability_occlusion_and_gradients_match_plain_loops(
    architecture, options, classes, cache, monkeypatch
):
    model, tokenizer = asking.language_model(architecture, **options)
    if not cache:
        routes = PromptedCausal.routes
        monkeypatch.setattr(
            PromptedCausal, "routes", lambda task: (r for r in routes(task) if not r.caches_prefix)
        )
    methods = {"occlusion": {}, **asking.GRADIENTS}
    rows = explain((model, tokenizer), TEXTS[:3], methods, classes=classes, target=classes[1])

    whole = PROMPT.replace("{{text}}", TEXTS[0])
    if chat := options.get("chat"):
        message = [{"role": "user", "content": whole}]
        whole = tokenizer.apply_chat_template(message, tokenize=False, add_generation_prompt=True)
    space = "" if chat or architecture == "t5" else " "
    answers = [tokenizer(space + name)["input_ids"] for name in classes]
    ids, places = asking.ids_of(rows, tokenizer)
    assert ids == tokenizer(whole)["input_ids"]
    assert "".join(rows["surface"][: len(ids)]) == TEXTS[0]

    model.double()  # BLOOM's Gradient × Input cancels to rounding error in float32

    def forward(embedded):
        return asking.answer_log_probabilities(model, embedded, answers)

    @torch.no_grad()
    def probability(ids):
        return forward(model.get_input_embeddings()(torch.tensor([ids]))).double().softmax(-1)[0, 1].item()

    assert rows["probability"][0] == pytest.approx(probability(ids), rel=1e-4)
    assert_close(scores(rows, "occlusion"), asking.occlusion(probability, ids, places), 1e-3)
    expected = asking.captum_scores(forward, model.get_input_embeddings(), ids, places, 1, filler=0)
    for name, values in zip(asking.GRADIENTS, expected, strict=True):
        assert_close(scores(rows, name)[places], values, 1e-3)
    assert (rows.loc[rows["special"], "score"] == 0).all()


def test_the_prompt_runs_once_and_the_head_only_where_it_is_read():
    model, tokenizer = asking.language_model("llama")
    task = PromptedCausal(
        model, tokenizer, Question(prompt=PROMPT, classes=BRANCHING), first_texts=[Document.of(TEXTS[0])]
    )
    assert task.route.caches_prefix and task.route.classes_at_once
    shapes = []
    for layer in (task.module.model.norm, task.module.lm_head):
        layer.register_forward_hook(lambda _, __, output: shapes.append(output.shape[:2]))
    engine, texts = Engine(task), task.tokenize([Document.of(TEXTS[0])])
    for _ in range(2):
        engine.cache.clear()
        engine.predict(texts)
    prefix = texts[0].special.argmin()
    stems = {answer[:end] for answer in task.class_ids for end in range(len(answer))}
    assert shapes == [(1, prefix), *[(1, len(texts[0]) - prefix + len(stems) - 1), (1, len(stems))] * 2]


def test_every_method_leaves_the_prompt_alone_and_costs_what_the_text_does(llama):
    from tokentilt.methods import METHODS

    methods = {name: {} for name in METHODS if name != "word_overlap"} | {
        "all": {"method": "lime", "mask_special": True, "kernel": "embedding"}
    }
    rows = explain(llama, ["a dull novel"], methods, classes=BRANCHING)
    assert set(rows["method"]) == set(methods) and np.isfinite(rows["score"]).all()
    exempt = rows["method"].isin(["random", "attention", "attention_rollout", "attention_flow"])
    assert (rows.loc[rows["special"] & ~exempt, "score"] == 0).all()
    assert abs(rows.loc[rows["method"] == "partition_shap", "completeness_gap"]).max() < 1e-9
    assert rows.attrs["tokentilt"]["methods"]["lime"]["settings"]["filler_token"] == "(deleted)"


def test_braces_and_markers_in_a_text_stay_text(llama):
    text = "a {text} {0} <|turn|>assistant<|endoftext|> ok"
    with pytest.warns(UserWarning, match="read as plain text"):
        rows = explain(llama, [text])
    own = rows[~rows["special"]]
    assert own["surface"].sum() == text
    assert not {"<|turn|>", "<|endoftext|>"} & set(own["token"])
    assert (rows["token"] == "<|turn|>").sum() == 2
    assert "<|turn|>" not in set(explain(llama, ["ok"], chat_template=False)["token"])


def test_only_the_text_is_cut_and_a_pair_fills_both_slots(llama):
    short, long = (explain(llama, [text]) for text in ("dull", "dull" + " dull" * 500))
    assert len(long) <= 128 and long["truncated"].all()
    assert long.loc[long["special"], "token"].tolist() == short.loc[short["special"], "token"].tolist()
    with pytest.raises(InputError, match="has no room"):
        explain(llama, ["dull"], max_length=8)
    rows = explain(llama, [("a cat", " the soup")], prompt="{text_pair} or {text}?")
    assert rows[~rows["special"]].groupby("segment")["surface"].sum().tolist() == ["a cat", "the soup"]


@pytest.mark.filterwarnings("error")
def test_little_probability_on_the_answers_is_warned_about():
    model, tokenizer = asking.language_model("gpt2", tie_word_embeddings=False)
    with pytest.warns(UserWarning, match="little probability on the answers"):
        explain((model, tokenizer), ["ok"])
    model.transformer.ln_f.bias.data += 1
    model.lm_head.weight.data[tokenizer(" good")["input_ids"]] = 1
    assert explain((model, tokenizer), ["ok"])["target_name"][0] == "good"


def test_a_language_model_without_a_prompt_is_told_so_and_with_one_loads(llama, tmp_path):
    for part in llama:
        part.save_pretrained(tmp_path)
    pipeline = hf.pipeline("text-generation", model=llama[0], tokenizer=llama[1], device="cpu")
    expected = scores(explain(llama, TEXTS[:1]))
    for model in (tmp_path, pipeline):
        with pytest.raises(InputError, match="--prompt"):
            tokentilt.explain(model, TEXTS)
        assert_close(scores(explain((model, None), TEXTS[:1])), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "no slot"}, "needs {text} once"),
        ({"prompt": "{text} {text_pair}"}, "is no pair"),
        ({"classes": None}, "Give --classes"),
        ({"classes": ["good", "good"]}, "repeated name"),
        ({"hypothesis": "{label}"}, "do not go together"),
        ({"target": "goood"}, "did you mean 'good'"),
    ],
)
def test_a_bad_question_is_refused(llama, options, message):
    with pytest.raises(InputError, match=message):
        explain(llama, ["ok"], **options)


def test_a_half_precision_model_gets_no_float32_copy():
    model, tokenizer = asking.language_model(
        "llama", hidden_size=128, intermediate_size=128, num_key_value_heads=2
    )
    model = model.bfloat16()
    task = PromptedCausal(model, tokenizer, Question(prompt=PROMPT, classes=SHORT), precision="bfloat16")
    callers = {weight.data_ptr() for weight in model.parameters()}
    for copy in (task.plain, task.module):
        assert all(weight.data_ptr() in callers for weight in copy.parameters() if weight.dim() > 1)
    full, half = (
        explain((model, tokenizer), TEXTS[:1], ["grad_x_input"], precision=name)
        for name in ("float32", "bfloat16")
    )
    assert task.route.caches_prefix and task.settings()["precision"] == "bfloat16"
    assert_close(scores(half), scores(full), 0.15)
