"""A loaded language model runs as its owner loaded it, on the memory that it already takes."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import tokentilt
from tokentilt.backends.catalogue import open_backend
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.engine.core import Engine
from tokentilt.methods import METHODS
from tokentilt.models import copies, placement, precision, sizes

WORDS = ["the", "soup", "was", "good", "bad", "cat", "naps", "mill", "built", "ana", "inn", "old", "who"]
WORDS += ["yes", "no", "is", "it", "a", ".", "?"]
TEXTS = [" ".join(WORDS[start : start + 6]) for start in range(8)]
ASKED = {"prompt": "who is it ? {text} is it good ?", "classes": ["no", "yes"]}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def tokenizer():
    vocabulary = {word: number for number, word in enumerate(["<pad>", "<s>", "</s>", "<unk>", *WORDS])}
    backend = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)


def llama(dtype=torch.bfloat16, layers=2, kind=transformers.LlamaForCausalLM, spread=0.1):
    torch.manual_seed(0)
    shape = {
        "hidden_size": 128,
        "intermediate_size": 128,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
    }
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS) + 4, initializer_range=spread, pad_token_id=0, **shape
    )
    model = kind(config).eval().to(dtype)
    if model.can_generate():
        model.generation_config.suppress_tokens = [0, 1, 2, 3]
    return model


def opened(model, tokenizer, **options):
    request = ModelRequest.parse({"model": model, "tokenizer": tokenizer, **options})
    return open_backend(request, [Document.of(text) for text in TEXTS])


def memory_of(*modules):
    """The bytes of each block of memory that holds weights, by its address."""
    storages = (weight.untyped_storage() for module in modules for weight in module.parameters())
    return {storage.data_ptr(): storage.nbytes() for storage in storages}


def record_of(rows):
    return next(iter(rows.attrs["tokentilt"]["methods"].values()))


def own_answer(model, tokenizer, text):
    ids = tokenizer(text, return_tensors="pt")["input_ids"]
    return tokenizer.decode(model.generate(ids, max_new_tokens=24, do_sample=False)[0, ids.shape[1] :])


@pytest.mark.parametrize("asked", [None, "float32", "bfloat16"])
def test_the_callers_model_writes_the_answers_whatever_the_precision(tokenizer, asked):
    model = llama(spread=0.2)
    rows = tokentilt.explain(
        model, TEXTS, ["word_overlap"], tokenizer, generate=True, max_new_tokens=24, precision=asked
    )
    expected = [own_answer(model, tokenizer, text) for text in TEXTS]
    assert rows.groupby("instance")["target_name"].first().tolist() == expected
    assert [own_answer(copy.deepcopy(model).float(), tokenizer, text) for text in TEXTS] != expected


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_loaded_language_model_keeps_its_memory_and_its_fastest_route(tokenizer, dtype):
    model = llama(dtype)
    for options in (ASKED, {"generate": True}):
        backend = opened(model, tokenizer, **options)
        assert memory_of(backend.plain, backend.module, backend.writer) == memory_of(model)
        assert backend.settings()["precision"] == str(dtype).removeprefix("torch.")
        check = backend.route_check
        assert "caches_prefix" in check.route
        assert check.copy_difference == 0
        assert 0 <= check.route_difference <= 3 * check.rounding < 1


@pytest.mark.parametrize("name", sorted(set(METHODS) - {"random", "word_overlap", "best"}))
def test_a_method_scores_a_model_in_half_precision_as_in_float32(tokenizer, name):
    model = llama(torch.float16)
    half, full = (
        tokentilt.explain(model, TEXTS[:2], [name], tokenizer, precision=asked, target="yes", **ASKED)
        for asked in (None, "float32")
    )
    assert record_of(half)["settings"]["precision"] == "float16"
    assert record_of(full)["settings"]["precision"] == "float32"
    assert np.corrcoef(half["score"], full["score"])[0, 1] > 0.98


def test_the_measured_rounding_is_about_the_distance_from_float32(tokenizer):
    model = llama()
    half, full = (Engine(opened(model, tokenizer, precision=asked, **ASKED)) for asked in (None, "float32"))
    texts = half.encode([Document.of(text) for text in TEXTS])
    errors = np.abs(half.predict(texts) - full.predict(texts))[:, 0]
    measured = np.array([half.rounding(text, "logit") for text in texts])
    assert 1 < measured.mean() / errors.mean() < 20
    assert full.rounding(texts[0], "logit") == 0


def test_effects_that_rounding_could_have_made_are_no_ranking(tokenizer):
    model = llama()
    for layer in model.model.layers:  # only attention brings the text to the last token
        layer.self_attn.o_proj.weight.data *= 1e-3
    rows = tokentilt.explain(model, TEXTS, ["occlusion", "greedy"], tokenizer, **ASKED)
    assert (rows.groupby(["method", "instance"])["score"].agg(np.any)).mean() <= 0.125
    assert any("--precision float32" in note for note in rows.attrs["tokentilt"]["notes"])
    assert "probability_without" in rows
    sound = tokentilt.explain(llama(), TEXTS, ["occlusion", "greedy"], tokenizer, **ASKED)
    assert sound.groupby(["method", "instance"])["score"].agg(np.any).all()


def test_a_model_that_was_trained_with_checkpointing_gets_the_same_scores(tokenizer):
    model = llama()
    methods = ["occlusion", "grad_x_input", "int_grad"]
    before = tokentilt.explain(model, TEXTS[:2], methods, tokenizer, **ASKED)
    model = llama()
    model.enable_input_require_grads()  # as gradient checkpointing does
    after = tokentilt.explain(model, TEXTS[:2], methods, tokenizer, **ASKED)
    assert after["score"].tolist() == before["score"].tolist()


def test_a_pipelines_own_settings_of_generation_are_not_silently_lost(tokenizer):
    def pipeline(**settings):
        return transformers.pipeline(
            "text-generation", llama(), tokenizer=tokenizer, device="cpu", **settings
        )

    asked = {"prompt": ASKED["prompt"], "max_new_tokens": 4}
    with pytest.raises(InputError, match="sets `repetition_penalty`"):
        tokentilt.cite(pipeline(repetition_penalty=1.8), TEXTS[:1], **asked)
    plain = tokentilt.cite(llama(), TEXTS[:1], tokenizer=tokenizer, **asked)
    assert tokentilt.cite(pipeline(do_sample=False), TEXTS[:1], **asked).answers[0] == plain.answers[0]


def test_an_audit_finds_no_noisy_model_in_rounding_and_reruns_every_method(tokenizer):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, 6)) for _ in range(16)]
    result = tokentilt.audit(llama(), texts, ["occlusion", "grad_x_input"], tokenizer, instances=16, **ASKED)
    assert result.diagnostics.set_index("kind").loc["noisy", "status"] == "ruled out"
    stability = result.checks.query("check == 'stability'").set_index("method")["value"]
    assert (stability[["occlusion", "grad_x_input"]] > 0.7).all()
    assert "weight_sensitivity" in set(result.checks["check"])


@pytest.mark.parametrize("asked", [None, "float32"])
def test_a_kernel_that_takes_only_half_precision_and_no_mask(tokenizer, asked, monkeypatch):
    def half_only(module, query, key, value, attention_mask, **options):
        assert query.dtype == torch.bfloat16
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(query, key, value, is_causal=query.shape[2] > 1).transpose(1, 2), None

    monkeypatch.setitem(transformers.AttentionInterface._global_mapping, "flash_attention_2", half_only)
    model = llama()
    expected = tokentilt.explain(model, TEXTS[:2], ["occlusion"], tokenizer, precision=asked, **ASKED)
    model.config._attn_implementation = "flash_attention_2"
    rows = tokentilt.explain(model, TEXTS[:2], ["occlusion"], tokenizer, precision=asked, **ASKED)
    assert np.allclose(rows["score"], expected["score"], atol=0.03)
    assert model.config._attn_implementation == "flash_attention_2"


def test_a_copy_that_computes_another_function_is_refused(tokenizer, monkeypatch):
    def without_scales(tensor, device, widen):
        return (
            frozen(tensor, device, widen)
            if tensor.dim() > 1 or not device
            else torch.nn.Parameter(3 * tensor.data)
        )

    frozen = copies._frozen
    monkeypatch.setattr(copies, "_frozen", without_scales)
    with pytest.raises(InputError, match="from your model's own"):
        opened(llama(torch.float32), tokenizer, **ASKED)


def test_random_weights_take_the_memory_of_about_one_layer(tokenizer):
    model = llama(layers=12)
    random = opened(model, tokenizer, **ASKED).randomised(0).plain
    assert sum(memory_of(random).values()) < 0.15 * sum(memory_of(model).values())
    first, second = (layer.mlp.up_proj.weight.float().flatten() for layer in random.model.layers[:2])
    trained = model.model.layers[0].mlp.up_proj.weight.float().flatten()
    assert np.abs(np.corrcoef([first, second, trained.detach()]) - np.eye(3)).max() < 0.05
    assert first.std() == pytest.approx(0.1, rel=0.05)


def test_only_a_small_classifier_or_a_small_model_by_name_is_converted(tokenizer, tmp_path, monkeypatch):
    classifier = llama(kind=transformers.LlamaForSequenceClassification)
    llama().save_pretrained(tmp_path)

    def precisions(**options):
        backends = [
            opened(classifier, tokenizer, allow_untrained=True, **options),
            opened(tmp_path, tokenizer, **ASKED, **options),
        ]
        return {backend.settings()["precision"] for backend in backends}

    assert precisions() == {"float32"}
    for module in (sizes, precision, placement):
        monkeypatch.setattr(module, "LARGE", 1000)
    assert precisions() == {"bfloat16"}
    assert precisions(precision="float32") == {"float32"}


@pytest.mark.parametrize("options", [ASKED, {"generate": True, "max_new_tokens": 4}])
def test_a_model_that_exceeds_its_device_is_spread_out(tokenizer, tmp_path, monkeypatch, options):
    llama(torch.float32, layers=4).save_pretrained(tmp_path)
    names = ["occlusion", "grad_x_input", "attention"]
    expected = tokentilt.explain(tmp_path, TEXTS[:2], names, tokenizer, **options)
    # The disk stands in for the second device, to which accelerate moves what the first has no room for.
    monkeypatch.setattr(placement, "room", lambda device: {"cpu": 900_000, "disk": 10**9})
    assert any(weight.is_meta for weight in opened(tmp_path, tokenizer, **options).plain.parameters())
    rows = tokentilt.explain(tmp_path, TEXTS[:2], names, tokenizer, **options)
    assert np.allclose(rows["score"], expected["score"], atol=1e-4)


def test_a_loaded_model_keeps_its_offloading(tokenizer, tmp_path):
    whole = llama(layers=4)
    whole.save_pretrained(tmp_path)
    placed = {"device_map": "auto", "max_memory": {"cpu": 450_000}, "offload_folder": tmp_path / "offloaded"}
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, **placed)
    offloaded = [name for name, weight in model.named_parameters() if weight.is_meta]
    assert offloaded
    rows = tokentilt.explain(model, TEXTS[:2], ["occlusion"], tokenizer, generate=True, max_new_tokens=24)
    expected = [own_answer(model, tokenizer, text) for text in TEXTS[:2]]
    assert rows.groupby("instance")["target_name"].first().tolist() == expected
    assert [name for name, weight in model.named_parameters() if weight.is_meta] == offloaded
    tokentilt.audit(
        model, TEXTS, ["occlusion"], tokenizer, instances=4, work_folder=tmp_path / "work", **ASKED
    )
    with pytest.raises(InputError, match="spread over devices"):
        opened(model, tokenizer, precision="float32", **ASKED)


def test_weights_are_hashed_only_for_a_result_that_is_stored(tokenizer, tmp_path):
    def digest(**options):
        cited = tokentilt.cite(llama(), TEXTS[:1], tokenizer=tokenizer, max_new_tokens=2, **options)
        return cited.citations.attrs["tokentilt"]["record"]["weights"]

    assert digest() is None
    assert len(digest(work_folder=tmp_path)) == 20


@pytest.mark.parametrize("options", [ASKED, {"generate": True, "max_new_tokens": 2}])
def test_a_call_frees_its_packed_matrices_without_the_garbage_collector(tokenizer, options, monkeypatch):
    packed = []

    def recorded(weight):
        matrix = pack(weight)
        packed.append(weakref.ref(matrix))
        return matrix

    pack = copies.fast_paths._packed
    monkeypatch.setattr(copies.fast_paths, "_packed", recorded)
    monkeypatch.setattr(copies.fast_paths, "_WORTH_PACKING", 1)
    gc.disable()
    try:
        tokentilt.explain(
            llama(torch.float32), TEXTS[:2], ["occlusion", "grad_x_input"], tokenizer, **options
        )
        assert not any(matrix() is not None for matrix in packed)
    finally:
        gc.enable()
