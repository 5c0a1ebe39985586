"""We explain the function that the user runs, on the input that it gets, or we refuse and say why."""

import copy
import json
import types
import warnings

import asking
import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from tiny import TEXTS, assert_close, scores

import tokentilt
from tokentilt import InputError
from tokentilt.backends.network.classifier import Classifier
from tokentilt.core.documents import Document
from tokentilt.models import fast_paths
from tokentilt.models.encoding import Encoder
from tokentilt.models.offsets import find_offsets


def explain(model, tokenizer, methods=("occlusion",), texts=TEXTS[:3], **options):
    return tokentilt.explain(model, texts, methods, tokenizer, **options)


def assert_plain_occlusion(rows, model, tokenizer):
    @torch.no_grad()
    def probability(ids):
        ids = torch.tensor([ids])
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids))[0]
        return logits.double().softmax(1)[0, rows["target"][0]].item()

    expected = asking.occlusion(probability, *asking.ids_of(rows, tokenizer), tokenizer.mask_token_id)
    assert_close(scores(rows, "occlusion"), expected, 1e-3)


def recorded(rows, key):
    return rows.attrs["tokentilt"]["methods"]["occlusion"]["settings"][key]


def test_a_tokenizers_own_tokens_stay_whole_and_a_boundary_is_said_to_be_text():
    model, tokenizer = tiny.build("bert")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<who>"]})
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer(TEXTS, padding=True, truncation=True, max_length=9)
    before = tokenizer.backend_tokenizer.to_str()
    with pytest.warns(UserWarning, match=r"1 of 2 texts hold a special token, such as \[SEP\]"):
        rows = explain(model, tokenizer, texts=["<who> naps", "<who> [SEP] naps"])
    assert tokenizer.backend_tokenizer.to_str() == before
    assert rows.groupby("instance")["token"].agg(" ".join).tolist() == [
        "[CLS] <who> naps [SEP]",
        "[CLS] <who> [ s ##e ##p ] naps [SEP]",
    ]


@given(st.integers(1, 20), st.integers(1, 20), st.integers(8, 24), st.sampled_from(["left", "right"]))
def test_a_pair_is_cut_as_its_tokenizer_cuts_it(first, second, limit, side):
    tokenizer = tiny.wordpiece()
    tokenizer.truncation_side = side
    pair = " ".join(tiny.WORDS[:first]), " ".join(tiny.WORDS[3 : 3 + second])
    (found,) = Encoder(tokenizer, types.SimpleNamespace(), limit).encode([Document.of(*pair)])
    assert found.ids.tolist() == tokenizer(*pair, truncation=True, max_length=limit)["input_ids"]


def test_a_tokenizer_without_offsets_or_with_steps_of_its_own_is_called_itself(bert):
    class Cleaning(type(bert[1])):
        def __call__(self, text, *more, **options):
            return super().__call__(text.replace("@", ""), *more, **options)

    cleaning = copy.deepcopy(bert[1])
    cleaning.__class__ = Cleaning
    rows = explain(bert[0], cleaning, texts=["@Unputdownable novel"])
    assert rows["token"].tolist() == ["[CLS]", "un", "##put", "##down", "##able", "novel", "[SEP]"]
    assert rows["surface"].tolist()[2:-1] == ["put", "down", "able", " novel"]

    slow = hf.ByT5Tokenizer(extra_ids=0)
    model = tiny.build("bert")[0]
    model.resize_token_embeddings(len(slow), mean_resizing=False)
    rows = explain(model, slow, texts=[("Café ok", "fine")])
    assert asking.ids_of(rows, slow)[0] == slow("Café ok", "fine")["input_ids"]
    assert rows.groupby("segment")["surface"].sum().tolist() == ["Café ok", "fine"]
    assert find_offsets("Él  ☃ sings", ["el", "[UNK]", "sing", "##s"]).tolist() == [
        [0, 2],
        [4, 5],
        [6, 10],
        [10, 11],
    ]


class MeanOverMask(hf.BertPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.bert, self.classifier = hf.BertModel(config), torch.nn.Linear(config.hidden_size, 3)
        self.post_init()
        self.classifier.bias.data += 0.1

    def forward(self, attention_mask, **more):
        output = self.bert(attention_mask=attention_mask, **more)
        mean = (output[0] * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)
        return hf.modeling_outputs.SequenceClassifierOutput(
            None, self.classifier(mean), output.hidden_states, output.attentions
        )


def test_a_head_of_ones_own_is_explained_and_its_folder_is_refused_by_name(bert, tmp_path):
    model, tokenizer = MeanOverMask(copy.deepcopy(bert[0].config)).eval(), bert[1]
    rows = explain(model, tokenizer, {"occlusion": {}, "int_grad_x_input": {}, "attention": {}})
    assert_plain_occlusion(rows, model, tokenizer)
    path = rows[rows["method"] == "int_grad_x_input"]
    assert (path["completeness_gap"].abs() < 0.02 * path["output_change"].abs().max()).all()
    model.set_attn_implementation("eager")
    maps = model(**tokenizer(TEXTS[0], return_tensors="pt"), output_attentions=True).attentions
    assert_close(scores(rows, "attention"), maps[-1][0].mean((0, 1)).detach().numpy())
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="saved from the class MeanOverMask"):
        tokentilt.explain(tmp_path, TEXTS)
    (tmp_path / "config_setfit.json").write_text("{}")
    with pytest.raises(InputError, match="is a SetFit model"):
        tokentilt.explain(tmp_path, TEXTS)


def test_what_a_pipeline_says_of_its_function_is_honoured_or_refused(bert):
    def pipeline(**options):
        return hf.pipeline("text-classification", model=bert[0], tokenizer=bert[1], device="cpu", **options)

    for options in (
        {"function_to_apply": "sigmoid"},
        {"function_to_apply": "none"},
        {"truncation": True, "max_length": 8},
    ):
        own = pipeline(**options)
        assert explain(own, None)["probability"][0] == pytest.approx(own(TEXTS[0])[0]["score"], rel=1e-5)
    with pytest.raises(InputError, match="sets `add_special_tokens`"):
        explain(pipeline(add_special_tokens=False), None)
    own.postprocess = lambda outputs: outputs
    with pytest.raises(InputError, match="has a `postprocess` of its own"):
        explain(own, None)


def test_mixed_precision_from_training_is_undone_and_a_models_own_is_recorded(bert):
    from accelerate.utils import convert_outputs_to_fp32

    model, expected = copy.deepcopy(bert[0]), scores(explain(*bert))
    model._original_forward = model.forward  # as `Accelerator.prepare` does
    mixed = torch.autocast("cpu", torch.bfloat16)(model.forward.__func__)
    model.forward = types.MethodType(convert_outputs_to_fp32(mixed), model)
    with torch.autocast("cpu", torch.bfloat16):
        rows = explain(model, bert[1])
    assert_close(scores(rows), expected, 1e-6)
    assert recorded(rows, "precision") == "float32" and "forward" in vars(model)
    del model._original_forward
    assert recorded(explain(model, bert[1]), "precision") == "bfloat16"


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*deprecated")
def test_a_quantised_model_runs_a_row_at_a_time_and_gives_no_gradients(bert):
    model = torch.ao.quantization.quantize_dynamic(bert[0], {torch.nn.Linear})
    with pytest.warns(UserWarning, match="grad_x_input is left out: a model quantised by torch.ao"):
        rows = explain(model, bert[1], ["occlusion", "grad_x_input"])
    assert_plain_occlusion(rows, model, bert[1])
    assert recorded(rows, "precision") == "quantised by torch.ao"


def test_only_evidence_fails_a_head_and_a_guess_is_a_warning(tmp_path, recwarn):
    from tokentilt.config.request import ModelRequest
    from tokentilt.run.loading import open_model

    def opened(model, tokenizer):
        recwarn.clear()
        warnings.simplefilter("always")
        loaded = open_model(ModelRequest(model=model, tokenizer=tokenizer), [Document.of("ok")])
        return loaded.origin.untrained, any("untrained" in str(warning.message) for warning in recwarn)

    model, tokenizer = tiny.build("bert")
    model.classifier.bias.data.zero_()
    assert opened(model, tokenizer) == (False, True)
    model.classifier.weight.data *= 3
    assert opened(model, tokenizer) == (False, False)
    model, tokenizer = asking.language_model("llama")
    model.save_pretrained(tmp_path)
    assert opened(hf.AutoModelForSequenceClassification.from_pretrained(tmp_path), tokenizer) == (False, True)


def test_cancellation_is_found_by_measurement_and_not_by_name():
    model, tokenizer = tiny.build(
        "deberta-v2", position_biased_input=False, type_vocab_size=0, relative_attention=True
    )
    found = [scores(explain(model, tokenizer, ["grad_x_input"], batch_tokens=size)) for size in (None, 1)]
    assert_close(*found, 1e-3)


def test_deeplift_follows_layers_that_are_shared():
    model, tokenizer = tiny.build("albert", embedding_size=32, num_hidden_groups=1)
    apart = tiny.build("albert", embedding_size=32, num_hidden_groups=2)[0]
    weights = model.state_dict()
    apart.load_state_dict(
        {name: weights[name.replace("groups.1", "groups.0")] for name in apart.state_dict()}
    )
    assert_close(*(scores(explain(own, tokenizer, ["deeplift"])) for own in (model, apart)))


def test_a_second_call_skips_the_set_up_and_still_sees_changes():
    model, tokenizer = tiny.build("bert", 128)
    passes = []
    model.register_forward_hook(lambda *_: passes.append(1))
    explain(model, tokenizer, ["grad_x_input"])
    passes.clear()
    explain(model, tokenizer, ["grad_x_input"], TEXTS[:1])
    assert len(passes) == 2  # the prediction, and the gradient
    explain(model, tokenizer, ["lime"])
    model.bert.encoder.layer[0].intermediate.dense.weight.data *= 3
    assert_plain_occlusion(explain(model, tokenizer), model, tokenizer)
    model.bert.pooler.register_forward_pre_hook(lambda _, states: (states[0].cumsum(1)[:, 2:],))
    assert_plain_occlusion(explain(model, tokenizer), model, tokenizer)


def test_missing_private_calls_of_torch_fall_back(monkeypatch):
    model, tokenizer = tiny.build("bert", 128)
    expected = scores(explain(model, tokenizer, ["lime"]))
    monkeypatch.setattr(torch.ops, "mkldnn", types.SimpleNamespace())
    task = Classifier(model, tokenizer)
    assert not any(isinstance(layer, fast_paths.OneDnnLinear) for layer in task.module.modules())
    assert_close(scores(explain(model, tokenizer, ["lime"])), expected)


def test_no_kernel_is_fetched_where_the_device_is_cuda(bert_folder, monkeypatch):
    pytest.importorskip("kernels")
    from transformers.integrations import hub_kernels

    from tokentilt.models.loading import load_model

    callers = hf.AutoModelForSequenceClassification.from_pretrained(bert_folder, use_kernels=True).train()
    real, mappings = hub_kernels._kernels_kernelize, []

    def kernelize(model, **options):
        from kernels._internals.layer.globals import _KERNEL_MAPPING

        mappings.append(dict(_KERNEL_MAPPING.get()))
        return None if mappings[-1] else real(model, **{**options, "device": "cpu"})

    monkeypatch.setattr(hub_kernels, "get_device_type", lambda _: "cuda")
    monkeypatch.setattr(hub_kernels, "_kernels_kernelize", kernelize)
    load_model(bert_folder)[0].train()
    assert mappings == []
    task = Classifier(callers, tiny.wordpiece())
    assert mappings == [{}] and not task.module.use_kernels
    assert callers.use_kernels and callers.training


def test_a_model_on_apples_mps_runs_on_the_cpu(bert_folder, monkeypatch):
    model = hf.AutoModelForSequenceClassification.from_pretrained(bert_folder)
    expected = scores(explain(model, None, ["grad_x_input"]))
    real = type(model).device.fget
    faked = property(lambda self: torch.device("mps") if self is model else real(self))
    monkeypatch.setattr(type(model), "device", faked)
    for source, options in ((model, {}), (bert_folder, {"device": "mps"})):
        with pytest.warns(UserWarning, match="runs on the CPU here"):
            rows = explain(source, None, ["grad_x_input"], **options)
        assert np.array_equal(scores(rows), expected)


@pytest.mark.parametrize(
    "values", [{"id2label": None}, {"max_position_embeddings": "many"}, {"architectures": []}]
)
def test_odd_values_in_a_config_give_scores_or_one_line(tmp_path, values):
    config = tiny.save(tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | values))
    try:
        assert np.isfinite(scores(explain(tmp_path, None))).all()
    except InputError as error:
        assert "\n" not in str(error) and str(tmp_path) in str(error)
