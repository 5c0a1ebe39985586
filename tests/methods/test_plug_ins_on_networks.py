"""Gradients and attention maps in a user's own method, against the plain model."""

import numpy as np
import pytest
import tiny
import torch

import tokentilt
from tokentilt import InputError

TEXT = "the soup was dull. the novel was good."


class TimesInput(tokentilt.Method):
    needs = "gradients"

    def explain(self, engine, text, rng):
        return engine.gradients(text) * engine.embeddings(text)


class FromFirst(tokentilt.Method):
    needs = "attention"

    def explain(self, engine, text, rng):
        return engine.attention_maps(text)[-1, 0]


class Halfway(tokentilt.Method):
    def explain(self, engine, text, rng):
        embedded = engine.embeddings(text)
        return engine.gradients(text, at=[embedded, embedded / 2], output="probability")[1]


def test_gradients_at_other_points_and_attention_are_the_model_s_own():
    model, tokenizer = tiny.build("bert")
    model.set_attn_implementation("eager")
    rows = tokentilt.explain(model, [TEXT], [Halfway, FromFirst], tokenizer)
    inputs = tokenizer(TEXT, return_tensors="pt")
    maps = model(**inputs, output_attentions=True).attentions
    tiny.assert_close(tiny.scores(rows, "FromFirst"), maps[-1][0].mean(0)[0].detach().numpy())

    seen = []

    class Looking(Halfway):
        def explain(self, engine, text, rng):
            seen.append(super().explain(engine, text, rng))
            return seen[-1]

    tokentilt.explain(model, [TEXT], [Looking], tokenizer)
    half = (model.get_input_embeddings()(inputs["input_ids"]) / 2).detach().requires_grad_()
    (expected,) = torch.autograd.grad(
        model(inputs_embeds=half).logits.softmax(-1)[0, rows["target"][0]], half
    )
    tiny.assert_close(seen[0], expected[0].numpy())


@pytest.mark.parametrize(
    "options", [{}, {"unit": "sentence"}, {"windows": "max", "max_length": 8}, {"foil": "runner-up"}]
)
@pytest.mark.parametrize(("own", "built_in"), [(TimesInput, "grad_x_input"), (FromFirst, "attention")])
def test_a_plug_in_works_on_every_unit_as_the_built_in_method_does(own, built_in, options, bert):
    rows = tokentilt.explain(bert[0], [TEXT], [own, built_in], bert[1], **options)
    tiny.assert_close(tiny.scores(rows, own.__name__), tiny.scores(rows, built_in))


def test_what_a_model_lacks_is_left_out_or_refused(bert):
    def function(texts):
        return np.full((len(texts), 2), 0.5)

    with pytest.warns(UserWarning, match="TimesInput is left out"):
        assert set(tokentilt.explain(function, [TEXT], [TimesInput, "occlusion"])["method"]) == {"occlusion"}
    for model, options in ((function, {}), (bert[0], {"tokenizer": bert[1], "unit": "sentence"})):
        with pytest.raises(InputError, match='Set `needs = "gradients"`'):
            tokentilt.explain(model, [TEXT], [Halfway], **options)


def test_a_slip_of_the_pen_in_a_plug_in_is_named(bert):
    class Needy(TimesInput):
        needs = "gradient"

    class Asking(tokentilt.Method):
        def explain(self, engine, text, rng):
            return engine.masked(text, np.eye(len(text)), output="prob")

    for method, message in ((Needy, "needs = 'gradient'. Set it"), (Asking, "did you mean 'probability'")):
        with pytest.raises(InputError, match=message):
            tokentilt.explain(bert[0], [TEXT], [method], bert[1])
