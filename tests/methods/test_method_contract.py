"""What every method in the table must do. A new entry is picked up by itself."""

import copy

import numpy as np
import pytest
import tiny
import torch
from tiny import PAIRS, TEXTS, assert_close, scores

import tokentilt
from tokentilt import methods
from tokentilt.backends.network.classifier import Classifier
from tokentilt.core.documents import Document
from tokentilt.engine.core import Engine
from tokentilt.methods import METHODS
from tokentilt.models import fast_paths
from tokentilt.run import explaining

SMALL = {"lime": {"samples": 60}, "kernel_shap": {"samples": 60}, "partition_shap": {"evaluations": 60}}
SMALL |= {name: {"steps": 8} for name in ("int_grad", "int_grad_x_input")}
SMALL |= {name: {"samples": 3} for name in ("deep_shap", "smooth_grad")}
# It takes short texts only, and tests/engine/test_scores_by_unit.py holds it to the same.
ALL = {name: SMALL.get(name, {}) for name in METHODS if name not in ("exact_shap", "word_overlap")}


@pytest.mark.filterwarnings("ignore:.*is left out")
@pytest.mark.parametrize("architecture", [*tiny.ARCHITECTURES, "bilstm"])
def test_batch_size_padding_and_order_change_no_score(architecture):
    model, tokenizer = tiny.build(architecture)
    texts = TEXTS[1:4]  # of 3 words, 14 and 1
    together = tokentilt.explain(model, texts, ALL, tokenizer)
    apart = tokentilt.explain(model, texts[::-1], ALL, tokenizer, batch_tokens=1)
    assert together["method"].nunique() == len(ALL) - 2 * (architecture == "bilstm")
    assert np.isfinite(together["score"]).all()
    for name in set(together["method"]):
        for instance, text in enumerate(texts):
            found = scores(together, name, instance)
            assert len(found) == len(tokenizer(text)["input_ids"])
            assert_close(scores(apart, name, len(texts) - 1 - instance), found)


@pytest.mark.parametrize("name", [name for name in ALL if name != "greedy"])  # it draws only among ties
def test_a_method_samples_exactly_if_it_says_so(bert, name):
    first, second = (
        tokentilt.explain(bert[0], TEXTS[2:3], {name: ALL[name]}, bert[1], seed=seed) for seed in (0, 1)
    )
    assert np.allclose(first["score"], second["score"], rtol=1e-6, atol=1e-9) != METHODS[name].sampling


def test_the_callers_model_tokenizer_and_generators_are_left_as_found():
    model, tokenizer = tiny.build("bert", 128)
    model.train().half()

    def state():
        modules = [
            (type(m), m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()
        ]
        weights = [(w.dtype, w.requires_grad, w.grad, w.sum().item()) for w in model.parameters()]
        generators = (
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            torch.get_rng_state().tolist(),
        )
        configs = (copy.deepcopy(model.config.to_dict()), model.config._attn_implementation)
        return modules, weights, generators, configs, tokenizer.backend_tokenizer.to_str()

    before = state()
    tokentilt.explain(model, TEXTS[:2], ALL, tokenizer)
    assert state() == before


@pytest.mark.parametrize("name", [name for name in ALL if name != "random"])
def test_pairs_keep_segment_ids_and_separators_under_every_mask_and_baseline(bert, name):
    model, tokenizer = copy.deepcopy(bert[0]), bert[1]
    seen = []
    model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs), with_kwargs=True)
    engine = Engine(Classifier(model, tokenizer, first_texts=[Document.of(*PAIRS[0])]))
    seen.clear()
    options = {"filler": "mask"} if name == "greedy" else ALL[name]  # by default it deletes
    explaining.explain_shard(engine, [Document.of(*PAIRS[0])], methods.resolve({name: options}), 0)
    expected = tokenizer(*PAIRS[0], return_tensors="pt")
    special = torch.isin(expected["input_ids"][0], torch.tensor(tokenizer.all_special_ids))
    separators = model.get_input_embeddings()(expected["input_ids"])[:, special]
    assert len(seen) > 1
    for inputs in seen:
        assert (inputs["token_type_ids"] == expected["token_type_ids"]).all()
        if name != "smooth_grad":  # which adds noise to every embedding
            assert torch.allclose(inputs["inputs_embeds"][:, special], separators, atol=1e-6)


@pytest.mark.parametrize(
    "name",
    ["partition_shap", "lime", "occlusion", "kernel_shap", "int_grad_x_input", "deeplift", "grad_shap"],
)
def test_a_planted_signal_is_found(name):
    """A model that reads only the word "good"."""
    model, tokenizer = tiny.build("bilstm", uniform=True)
    model.embeddings.weight.data[:] = 0
    model.embeddings.weight.data[tokenizer.convert_tokens_to_ids("good")] = 0.5
    rows = tokentilt.explain(model, ["the soup was good and it was fine"], [name], tokenizer)
    assert rows["token"][rows["score"].abs().argmax()] == "good"


def test_a_batch_that_runs_out_of_memory_is_halved():
    model, tokenizer = tiny.build("bert")
    expected = tokentilt.explain(model, TEXTS, ALL, tokenizer)

    def small_device(_, __, inputs):
        if "inputs_embeds" in inputs and inputs["inputs_embeds"].shape[:2].numel() > 100:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(small_device, with_kwargs=True)
    found = tokentilt.explain(model, TEXTS, ALL, tokenizer)
    for name in ALL:
        assert_close(scores(found, name), scores(expected, name))


def test_a_fast_path_that_changes_the_logits_is_dropped():
    model, tokenizer = tiny.build("bert")
    assert fast_paths.pool_early in Classifier(model, tokenizer).route.fast_paths
    model.bert.pooler.register_forward_pre_hook(lambda _, states: (states[0].cumsum(1)[:, 2:],))
    assert fast_paths.pool_early not in Classifier(model, tokenizer).route.fast_paths


def test_a_model_whose_logits_cannot_be_reproduced_is_refused():
    model, tokenizer = tiny.build("bert")
    model.classifier.register_forward_hook(lambda _, __, logits: logits + torch.rand_like(logits))
    with pytest.raises(tokentilt.InputError, match="does not give its own logits"):
        tokentilt.explain(model, TEXTS, ["occlusion"], tokenizer)


def test_bfloat16_is_recorded_and_close():
    model, tokenizer = tiny.build("bert", 128)
    exact, rough = (
        tokentilt.explain(model, TEXTS, ["vanilla_grad"], tokenizer, precision=p)
        for p in ("float32", "bfloat16")
    )
    assert rough.attrs["tokentilt"]["methods"]["vanilla_grad"]["settings"]["precision"] == "bfloat16"
    assert not np.array_equal(exact["score"], rough["score"])
    assert_close(scores(rough), scores(exact), 0.05)


class Length(tokentilt.Method):
    scale: float = 1.0

    def explain(self, engine, text, rng):
        return [self.scale * len(token) for token in text.tokens]


class Short(tokentilt.Method):
    def explain(self, engine, text, rng):
        return [1.0]


def test_a_plug_in_runs_by_import_path_with_its_options(bert):
    chosen = {"mine": {"method": f"{__name__}:Length", "scale": 2}}
    assert scores(tokentilt.explain(bert[0], ["a dull novel"], chosen, bert[1])).tolist() == [
        10,
        2,
        8,
        10,
        10,
    ]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"lime": {"sample": 3}}, "methods.lime.sample: unknown key; did you mean 'samples'"),
        (["limes"], "did you mean 'lime'"),
        ({"int_grad": {"reduce": "l3"}}, "methods.int_grad.reduce: 'l3' is not valid"),
        (["nowhere:Method"], "cannot import"),
        (["pathlib:Path"], "subclass of tokentilt.Method"),
        ([Short], "one score for each token"),
        ({"lime": {"target": "gold"}}, "needs labels"),
    ],
)
def test_bad_methods_are_named(bert, chosen, message):
    with pytest.raises(tokentilt.InputError, match=message):
        tokentilt.explain(bert[0], TEXTS, chosen, bert[1])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.filterwarnings("ignore:.*is left out")
@pytest.mark.parametrize("architecture", ["bert", "gpt2", "bilstm"])
def test_cuda_gives_the_scores_of_the_cpu(architecture):
    model, tokenizer = tiny.build(architecture)
    cpu, cuda = (tokentilt.explain(model, TEXTS, ALL, tokenizer, device=device) for device in ("cpu", "cuda"))
    for name in set(cpu["method"]):
        assert_close(scores(cuda, name), scores(cpu, name), 1e-3)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta"])
def test_the_last_layer_is_cut_short_where_it_can_be(kind):
    assert fast_paths.pool_early in Classifier(*tiny.build(kind)).route.fast_paths
