"""Each method against its own library, or a closed form."""

import copy
from itertools import permutations

import captum.attr
import networkx as nx
import numpy as np
import pytest
import tiny
import torch
from baseline import Baseline
from sklearn.linear_model import Ridge
from tiny import TEXTS, assert_close, scores

import tokentilt
from tokentilt import methods
from tokentilt.backends.network.classifier import Classifier
from tokentilt.core.documents import Document
from tokentilt.engine.core import Engine
from tokentilt.methods.attention import AttentionFlow, AttentionRollout
from tokentilt.run import explaining
from tokentilt.store.files import digest

TEXT = TEXTS[0]


def explain(pair, method, texts=(TEXT,), **options):
    rows = tokentilt.explain(pair[0], list(texts), {method: options}, pair[1])
    return scores(rows), int(rows["target"].iloc[0])


def own_generator(method, text=TEXT):
    return np.random.default_rng(int(digest(0, (text,), method, 0), 16))


@pytest.mark.parametrize("width", [32, 128])  # layers of the wider model go through oneDNN
@pytest.mark.parametrize("architecture", ["bert", "modernbert", "distilbert", "roberta"])
def test_gradient_methods_match_captum(architecture, width):
    model, tokenizer = tiny.build(architecture, width)
    names = ["vanilla_grad", "grad_x_input", "int_grad_x_input", "int_grad"]
    rows, usual = tokentilt.explain(model, TEXTS, names, tokenizer), Baseline(model, tokenizer)
    target = int(rows["target"].iloc[0])
    for name in names[:3]:
        # On ModernBERT this sum nearly cancels, and captum needs float64 to get it right.
        precise = (architecture, name) == ("modernbert", "grad_x_input")
        oracle = Baseline(copy.deepcopy(model).double(), tokenizer) if precise else usual
        assert_close(scores(rows, name), getattr(oracle, name)(TEXT, target))
    integral = captum.attr.IntegratedGradients(usual._logits, multiply_by_inputs=False)
    unreduced = integral.attribute(*usual._embed(TEXT), target=target)
    assert_close(scores(rows, "int_grad"), unreduced[0].norm(dim=-1).detach().numpy())


@pytest.mark.parametrize("classes", [2, 3])
def test_partition_shap_matches_shap(classes):
    model, tokenizer = tiny.build("bert", num_labels=classes)
    texts = [TEXT, " ".join(TEXTS), ". , . . , , . ( , ) . . , ."]  # the second exhausts the budget
    rows = tokentilt.explain(model, texts, ["partition_shap"], tokenizer)
    for instance, text in enumerate(texts):
        target = rows.loc[rows["instance"] == instance, "target"].iloc[0]
        assert_close(scores(rows, instance=instance), Baseline(model, tokenizer).partition_shap(text, target))


def test_lime_matches_lime_within_sampling_error(bert):
    found, target = explain(bert, "lime", ["a dull novel, not good"], samples=4000, mask_special=True)
    runs = np.array([Baseline(*bert).lime("a dull novel, not good", target, 4000, seed) for seed in range(3)])
    error = np.sqrt(runs.var(0, ddof=1).mean() * (1 + 1 / len(runs)))
    assert abs(found - runs.mean(0)).max() < 4 * error < 0.3 * abs(runs.mean(0)).max()


def test_lime_with_the_sampler_and_kernel_of_neely(bert):
    model, tokenizer = bert
    options = {"sampler": "bernoulli", "kernel": "embedding", "layer": "block", "filler": "pad"}
    found, target = explain(bert, "lime", samples=200, mask_special=True, **options)
    ids = tokenizer(TEXT, return_tensors="pt")["input_ids"]
    keep = np.vstack([np.ones(ids.shape[1], bool), own_generator("lime").random((199, ids.shape[1])) < 0.5])
    masked = ids * torch.from_numpy(keep)
    with torch.no_grad():
        flat = model.bert.embeddings(masked).flatten(1)
        weights = torch.exp(-((1 - torch.cosine_similarity(flat, flat[:1])) ** 2) / 2)
        outputs = model(masked, attention_mask=torch.ones_like(masked)).logits.softmax(-1)[:, target]
    assert_close(found, Ridge(alpha=1).fit(keep.astype(float), outputs, sample_weight=weights).coef_)


def probability(pair, ids, target):
    with torch.no_grad():
        return pair[0](torch.tensor([ids])).logits.softmax(-1)[0, target].item()


def test_occlusion_is_the_fall_when_one_token_is_masked(bert):
    found, target = explain(bert, "occlusion")
    ids, mask = bert[1](TEXT)["input_ids"], bert[1].mask_token_id
    hidden = [probability(bert, [*ids[:i], mask, *ids[i + 1 :]], target) for i in range(1, len(ids) - 1)]
    assert_close(found, np.array([0, *(probability(bert, ids, target) - np.array(hidden)), 0]))


def test_kernel_shap_gives_exact_shapley_values_on_a_short_text(bert):
    found, target = explain(bert, "kernel_shap", ["a dull novel ."])
    ids, exact = bert[1]("a dull novel .")["input_ids"], np.zeros(6)
    for order in permutations(range(1, 5)):
        shown = [ids[0], *[bert[1].mask_token_id] * 4, ids[-1]]
        for place in order:
            before = probability(bert, shown, target)
            shown[place] = ids[place]
            exact[place] += (probability(bert, shown, target) - before) / 24
    assert_close(found, exact)


def test_smooth_grad_matches_captum_on_the_same_noise(bert):
    found, target = explain(bert, "smooth_grad", samples=6)
    usual = Baseline(*bert)
    embedded = usual._embed(TEXT)[0].detach()
    noise = torch.tensor(own_generator("smooth_grad").standard_normal((6, *embedded.shape[1:]))).float()
    noisy = (embedded + 0.15 * embedded.std() * noise).requires_grad_()
    gradients = captum.attr.Saliency(usual._logits).attribute(noisy, target=target, abs=False)
    assert_close(found, gradients.mean(0).abs().sum(-1).numpy())


class FromEmbeddings(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = copy.deepcopy(model)

    def forward(self, embedded):
        return self.model(inputs_embeds=embedded).logits


@pytest.fixture(scope="module")
def relu_bert():
    """All of its activations are modules that captum knows, so a direct call needs no help."""
    return tiny.build("bert", hidden_act="relu")


@pytest.mark.filterwarnings("ignore:Setting forward")
def test_deeplift_and_deep_shap_match_captum(relu_bert):
    model, tokenizer = relu_bert
    embedded, baseline = Baseline(*relu_bert)._embed(TEXT)
    found, target = explain(relu_bert, "deeplift")
    expected = captum.attr.DeepLift(FromEmbeddings(model)).attribute(embedded, baseline, target=target)
    assert_close(found, expected[0].sum(-1).detach().numpy())

    rng, ids = own_generator("deep_shap"), tokenizer(TEXT, return_tensors="pt")["input_ids"].repeat(3, 1)
    ids[:, 1:-1] = torch.tensor(rng.choice(np.arange(5, len(tokenizer)), ids.shape))[:, 1:-1]
    baselines = model.get_input_embeddings()(ids).detach()
    expected = captum.attr.DeepLiftShap(FromEmbeddings(model)).attribute(embedded, baselines, target=target)
    assert_close(explain(relu_bert, "deep_shap", samples=3)[0], expected[0].sum(-1).detach().numpy())


def test_grad_shap_matches_captum(bert):
    from tokentilt.engine.coroutines import global_random

    found, target = explain(bert, "grad_shap")
    usual = Baseline(*bert)
    with global_random(own_generator("grad_shap")):
        expected = captum.attr.GradientShap(usual._logits).attribute(*usual._embed(TEXT), target=target)
    assert_close(found, expected[0].sum(-1).detach().numpy())


@pytest.mark.parametrize("architecture", [*tiny.ARCHITECTURES, "bilstm"])
def test_deeplift_is_not_gradient_times_difference(architecture):
    pair = tiny.build(architecture)
    lift, plain = (explain(pair, "deeplift", baseline="zero")[0], explain(pair, "grad_x_input")[0])
    assert abs(lift - plain)[1:-1].max() > 1e-3 * abs(lift).max()


def test_deeplift_is_complete_where_every_nonlinearity_has_a_rule():
    """DistilBERT's head and GELU are the only nonlinearities left once norms and attention are linear."""
    from tokentilt.models.variants import make_uniform

    model, tokenizer = tiny.build("distilbert")
    make_uniform(model)
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, torch.nn.LayerNorm):
                setattr(parent, name, torch.nn.Identity())
    rows = tokentilt.explain(model, TEXTS, {"deeplift": {"output": "probability"}}, tokenizer)
    assert (rows["completeness_gap"].abs() < 1e-3 * rows["output_change"].abs().max()).all()


def test_block_layer_and_all_pad_baseline_match_layer_integrated_gradients():
    model, tokenizer = pair = tiny.build("distilbert")
    found, target = explain(pair, "int_grad_x_input", output="probability", layer="block", mask_special=True)
    ids = tokenizer(TEXT, return_tensors="pt")["input_ids"]
    method = captum.attr.LayerIntegratedGradients(
        lambda x: model(x).logits.softmax(-1), model.distilbert.embeddings
    )
    assert_close(
        found, method.attribute(ids, torch.zeros_like(ids), target=target)[0].sum(-1).detach().numpy()
    )


def test_rollout_of_two_layers_worked_by_hand():
    maps = np.array([[[0.5, 0.5], [1.0, 0.0]], [[0.0, 1.0], [0.5, 0.5]]])
    # With the residual, the top layer's first row is (1/2, 1/2); the rows below, (3/4, 1/4), (1/2, 1/2).
    assert AttentionRollout().from_maps(maps, np.array([1.0, 0.0])).tolist() == [0.625, 0.375]


def test_attention_methods_match_the_models_own_maps_and_networkx(bert):
    eager = copy.deepcopy(bert[0])
    eager.set_attn_implementation("eager")
    with torch.no_grad():
        found = eager(**bert[1](TEXT, return_tensors="pt"), output_attentions=True).attentions
    maps = torch.cat(found).mean(1).double().numpy()
    count = maps.shape[1]
    mixed = (maps + np.eye(count)) / 2
    graph = nx.DiGraph()
    for (layer, query, key), capacity in np.ndenumerate(mixed):
        graph.add_edge((layer + 1, query), (layer, key), capacity=capacity)
    flows = np.array([nx.maximum_flow_value(graph, (2, 0), (0, token)) for token in range(count)])
    rows = tokentilt.explain(bert[0], TEXTS, ["attention", "attention_rollout", "attention_flow"], bert[1])
    assert_close(scores(rows, "attention"), maps[-1, 0])
    assert_close(scores(rows, "attention_rollout"), (mixed[1] @ mixed[0])[0])
    assert_close(scores(rows, "attention_flow"), flows / flows.sum())


def test_attention_flow_skips_and_counts_long_texts(bert):
    with pytest.warns(UserWarning, match="skipped 3 texts"):
        rows = tokentilt.explain(bert[0], TEXTS, [AttentionFlow(max_tokens=6)], bert[1])
    assert set(rows["instance"]) == {1, 3}


def test_both_integrated_gradients_variants_share_one_path(bert):
    engine, calls = Engine(Classifier(*bert)), []
    engine.backend.module.register_forward_hook(lambda *_: calls.append(1))
    counts = []
    for names in (["int_grad"], ["int_grad", "int_grad_x_input"]):
        calls.clear()
        engine.cache.clear()
        explaining.explain_shard(engine, [Document.of(TEXT)], methods.resolve(names), 0)
        counts.append(len(calls))
    assert counts[0] == counts[1]
