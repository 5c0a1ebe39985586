import gzip
import zipfile

import numpy as np
import pytest
import tiny
import torch
from tiny import PAIRS, TEXTS, scores

import tokentilt
from tokentilt import InputError
from tokentilt.config.datasets import Cue
from tokentilt.config.models import BiLSTM, Training, Transformer
from tokentilt.core.documents import Document
from tokentilt.datasets.artificial import planted_cue
from tokentilt.models import building, fast_paths, training
from tokentilt.models.encoding import Encoder
from tokentilt.models.loading import load_model
from tokentilt.models.vectors import read_vectors

DATA = planted_cue(
    Cue.parse({"kind": "cue", "length": 5, "sizes": {"train": 96, "validation": 32, "test": 2}})
)


def fit(pair, folder, seed=0, progress=lambda *_: None, validation=DATA.validation, **options):
    model, tokenizer = pair
    settings = Training(**{"epochs": 3, "learning_rate": 3e-3, "batch_size": 16, **options})
    settings = training.resolve(settings, model.config.model_type == "tokentilt-bilstm", False)
    encoder = Encoder(tokenizer, model.config)
    history = training.fit(
        model, encoder, DATA.train, validation, settings, seed, folder / "state.pt", progress
    )
    (folder / "state.pt").unlink(missing_ok=True)
    return history, torch.cat([weight.detach().flatten() for weight in model.parameters()])


def built(folder, architecture, blind=False, **options):
    spec = Transformer.parse({"checkpoint": str(tiny.save(folder / "start", architecture)), **options})
    return building.build_transformer(spec, spec.checkpoint, 0, blind, ["a", "b"])[:2]


def stored(pair, folder):
    pair[0].save_pretrained(folder / "stored")
    return load_model(folder / "stored")[0], pair[1]


@pytest.mark.parametrize("architecture", [*tiny.ARCHITECTURES, "bilstm"])
def test_every_architecture_learns_a_cue_and_survives_storage(tmp_path, architecture):
    pair = tiny.build("bilstm") if architecture == "bilstm" else built(tmp_path, architecture)
    history, _ = fit(pair, tmp_path, epochs=12, learning_rate=2e-2 if architecture == "bilstm" else 3e-3)
    rows = tokentilt.explain(
        *stored(pair, tmp_path)[:1], [text.segments[0] for text in DATA.validation], ["random"], pair[1]
    )
    accuracy = np.mean(
        rows.groupby("instance")["predicted"].first() == [text.label for text in DATA.validation]
    )
    assert accuracy == min(history, key=lambda epoch: epoch["loss"])["accuracy"] > 0.9


def test_a_seed_decides_the_weights_also_across_an_interruption(tmp_path):
    first, other = (fit(tiny.build("bert"), tmp_path, seed)[1] for seed in (0, 1))
    steps = []

    def interrupt(_, step, __):
        steps.append(step)
        if len(steps) == 15:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(tiny.build("bert"), tmp_path, progress=interrupt)
    resumed = fit(tiny.build("bert"), tmp_path, progress=interrupt)[1]
    assert torch.equal(first, resumed) and not torch.equal(first, other)
    assert steps[15:] == list(range(13, 19))  # only the third epoch of six steps ran again


def test_patience_stops_training_and_the_best_epoch_is_kept(tmp_path):
    contrary = [Document.of(*text.segments, label=1 - text.label) for text in DATA.validation]
    options = {"validation": contrary, "schedule": "constant", "learning_rate": 2e-2}
    history, weights = fit(tiny.build("bilstm"), tmp_path, epochs=20, patience=2, **options)
    assert len(history) == 3
    assert torch.equal(weights, fit(tiny.build("bilstm"), tmp_path, epochs=1, **options)[1])


def test_onednn_layers_give_torchs_gradients():
    gradients = []
    for accelerate in (lambda model: None, fast_paths.use_cpu_kernels):
        model, tokenizer = tiny.build("bert", 128)
        accelerate(model)
        model(**tokenizer(TEXTS, padding=True, return_tensors="pt")).logits.square().sum().backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in model.parameters()]).numpy())
    tiny.assert_close(*gradients, 1e-5)


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta", "modernbert", "bilstm"])
def test_uniform_attention_is_uniform_after_training(tmp_path, architecture):
    pair = (
        tiny.build("bilstm", uniform=True)
        if architecture == "bilstm"
        else built(tmp_path, architecture, attention="uniform")
    )
    fit(pair, tmp_path, epochs=1)
    model, tokenizer = stored(pair, tmp_path)
    model.set_attn_implementation("eager")
    for layer in model(**tokenizer(TEXTS[2], return_tensors="pt"), output_attentions=True).attentions:
        assert torch.allclose(layer, torch.tensor(1 / layer.shape[-1]))


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta", "modernbert"])
def test_a_twin_sees_no_order_after_training(tmp_path, architecture):
    words = ["the", "soup", "was", "not", "good", "but", "i", "liked", "it", "and", "the", "cat", "naps"]
    texts = ["".join(f" {word}" for word in order) for order in (words, words[::-1])]
    gaps = []
    for blind in (False, True):
        pair = built(tmp_path, architecture, blind)
        fit(pair, tmp_path, epochs=1)
        model, tokenizer = stored(pair, tmp_path)
        rows = tokentilt.explain(model, texts, ["vanilla_grad"], tokenizer)
        gaps.append(abs(np.sort(scores(rows)) - np.sort(scores(rows, instance=1))).max() / scores(rows).max())
    assert gaps[0] > 1e-3 and gaps[1] < 1e-5


def test_a_decoder_has_no_twin(tmp_path):
    with pytest.raises(InputError, match="still sees word order"):
        built(tmp_path, "gpt2", blind=True)


def test_the_bilstm_equals_torchs_bidirectional_lstm_on_each_text_of_a_pair():
    model, tokenizer = tiny.build("bilstm", pairs=True, num_labels=3)
    both = torch.nn.LSTM(16, 8, bidirectional=True)
    both.load_state_dict(
        {
            **model.rightward.state_dict(),
            **{f"{k}_reverse": v for k, v in model.leftward.state_dict().items()},
        }
    )

    def context(text):
        states = both(model.embeddings(torch.tensor(tokenizer(text)["input_ids"])))[0]
        return model.attention(states)[:, 0].softmax(0) @ states

    expected = [
        torch.cat([a, b, (a - b).abs(), a * b]) for a, b in ((context(x), context(y)) for x, y in PAIRS)
    ]
    batch = tokenizer(*map(list, zip(*PAIRS, strict=True)), padding=True, return_tensors="pt")
    assert torch.allclose(model(**batch).logits, model.classifier(torch.stack(expected)), atol=1e-6)
    assert model.eval().rightward.training  # or cuDNN would refuse gradients


@pytest.mark.parametrize("name", ["a.vec", "a.vec.gz", "a.vec.zip"])
def test_word_vectors_are_read_into_the_bilstm(tmp_path, name):
    content = b"4 2\nGood 9 9\ngood 0.5 -1e-1 \nTable 1 2\nunused 3 4\n"
    (tmp_path / "a.vec").write_bytes(content)
    (tmp_path / "a.vec.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "a.vec.zip", "w") as archive:
        archive.writestr("a.vec", content)
    model, tokenizer = building.build_bilstm(
        BiLSTM(kind="bilstm"), tmp_path / name, 0, DATA.train, ["a", "b"]
    )
    found = model.embeddings.weight[tokenizer.convert_tokens_to_ids(["good", "table", "[PAD]"])]
    assert torch.equal(found, torch.tensor([[0.5, -0.1], [1, 2], [0, 0]]))


def test_a_short_vector_names_its_line(tmp_path):
    (tmp_path / "a.vec").write_text("2 2\ngood 1 2\nbad 1\n")
    with pytest.raises(InputError, match="line 3"):
        read_vectors(tmp_path / "a.vec", {"good", "bad"})
