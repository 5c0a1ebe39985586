"""Running out of memory ends in a smaller batch, or in one line that says so."""

import asking
import pytest
import tiny
import torch

import tokentilt
from tokentilt import InputError

pytestmark = pytest.mark.filterwarnings("ignore")
ASKED = {"prompt": "Is it good? {text}", "classes": ["no", "yes"]}
PASSAGES = ["the soup was good", "a dull novel", "the cat naps", "a fine table", "the house was bad"]


def on_a_device_that_fails(when):
    """A language model whose first layer runs out of memory `when(states)`, and the sizes that failed."""
    model, tokenizer = asking.language_model("llama")
    failed = []

    def check(_, inputs):
        if when(inputs[0]):
            failed.append(inputs[0].shape[:-1].numel())
            raise torch.OutOfMemoryError

    model.model.layers[0].mlp.register_forward_pre_hook(check)
    return model, tokenizer, failed


@pytest.mark.parametrize(
    ("when", "options"),
    [
        (lambda states: True, ASKED),
        (lambda states: states.requires_grad, ASKED),
        (lambda states: states.shape[1] == 1, {"generate": True, "max_new_tokens": 4}),
    ],
    ids=["first trial", "gradients", "writing"],
)
def test_a_full_device_is_told_as_that_and_is_not_remembered(when, options):
    is_full = True
    model, tokenizer, _ = on_a_device_that_fails(lambda states: is_full and when(states))
    with pytest.raises(InputError, match="does not fit the device's memory"):
        tokentilt.explain(model, ["good soup"], ["grad_x_input"], tokenizer, **options)
    is_full = False
    found = tokentilt.explain(model, ["good soup"], ["grad_x_input"], tokenizer, **options)
    fresh, _ = asking.language_model("llama")
    expected = tokentilt.explain(fresh, ["good soup"], ["grad_x_input"], tokenizer, **options)
    tiny.assert_close(found["score"], expected["score"])


def test_the_passes_over_an_answers_subsets_shrink_and_give_the_same_scores():
    def scores(most):
        model, tokenizer, failed = on_a_device_that_fails(lambda states: states.shape[:-1].numel() > most)
        cases = [{"text": PASSAGES, "reply": "good soup"}]
        return tokentilt.explain(model, cases, ["exact_shap"], tokenizer, answer="reply")["score"], failed

    found, failed = scores(120)
    tiny.assert_close(found, scores(10_000)[0])
    assert 1 <= len(failed) <= 3


@pytest.mark.usefixtures("no_figures", "no_word_search")
def test_an_audit_goes_on_without_room_for_a_copy_with_random_weights(monkeypatch):
    def no_room(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("tokentilt.backends.network.base.with_random_weights", no_room)
    model, tokenizer = asking.language_model("llama")
    result = tokentilt.audit(model, PASSAGES, ["occlusion"], tokenizer, instances=2, **ASKED)
    assert result.scorecard["method"].tolist()[0] == "occlusion"
    assert "random_weights" not in set(result.checks["check"])


def test_a_model_that_does_not_load_is_not_called_damaged(tmp_path, monkeypatch):
    def no_room(*_, **__):
        raise MemoryError

    tiny.save(tmp_path)
    monkeypatch.setattr("transformers.AutoModelForSequenceClassification.from_pretrained", no_room)
    with pytest.raises(InputError, match=r"does not fit into memory.*behind a server"):
        tokentilt.explain(tmp_path, ["good soup"])
