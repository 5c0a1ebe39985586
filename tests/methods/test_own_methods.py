"""Users' own methods: how they are named and imported, and how one wraps another."""

import dataclasses
from typing import ClassVar

import numpy as np
import pytest
from tiny import TEXTS, assert_close, scores

import tokentilt
from tokentilt import methods
from tokentilt.methods.simple import Occlusion
from tokentilt.methods.surrogate import Lime


class Doubled(tokentilt.Method):
    inner: tokentilt.Method = "occlusion"

    sampling: ClassVar[bool] = False

    def explain(self, engine, text, rng):
        return 2 * self.inner.token_scores(engine, text, rng)


class Mean(tokentilt.Method):
    members: list[tokentilt.Method]

    def explain(self, engine, text, rng):
        return np.mean([member.token_scores(engine, text, rng) for member in self.members], 0)


class Mirrored(tokentilt.Method):
    """Explains a text, and then its words in reverse."""

    inner: tokentilt.Method

    def explain(self, engine, text, rng):
        self.inner.token_scores(engine, text, rng)
        ids = text.ids.copy()
        ids[1:-1] = ids[-2:0:-1]
        return self.inner.token_scores(engine, dataclasses.replace(text, ids=ids), rng)


def resolved(choice, **more):
    return methods.resolve({"mine": choice}, **more)["mine"]


@pytest.mark.parametrize(
    "inner",
    [Occlusion(filler="pad"), {"method": "occlusion", "filler": "pad"}, {"occlusion": {"filler": "pad"}}],
)
def test_a_wrapped_method_is_an_instance_or_a_mapping(inner):
    assert Doubled(inner=inner).inner == Occlusion(filler="pad")
    assert resolved({"method": f"{__name__}:Doubled", "inner": inner}).inner == Occlusion(filler="pad")


def test_a_wrapped_method_may_be_a_name_even_as_a_default():
    assert Doubled(inner="lime").inner == Doubled(inner=Lime).inner == Lime()
    assert Doubled().inner == Occlusion()


def test_a_wrapper_runs_and_stores_what_it_wraps(bert):
    chosen = {"mean": Mean(members=[Doubled(), "grad_x_input"]), "occlusion": {}, "grad_x_input": {}}
    rows = tokentilt.explain(bert[0], TEXTS[:1], chosen, bert[1])
    assert_close(scores(rows, "mean"), scores(rows, "occlusion") + scores(rows, "grad_x_input") / 2)
    doubled, gradient = rows.attrs["tokentilt"]["methods"]["mean"]["settings"]["members"]
    assert (doubled["method"], gradient["method"], gradient["reduce"]) == ("Doubled", "grad_x_input", "sum")
    assert doubled["inner"]["method"] == "occlusion" and doubled["inner"]["filler"] == "mask"


def test_identity_covers_what_is_wrapped_at_any_depth(monkeypatch):
    inners = ["occlusion", "lime", Lime(samples=9), Doubled(), Doubled(inner="lime")]
    before = [methods.identity(Doubled(inner=inner)) for inner in inners]
    assert len(set(before)) == len(inners)
    assert methods.identity(Doubled(inner=Occlusion())) == before[0]
    monkeypatch.setattr(Lime, "revision", 2)
    after = [methods.identity(Doubled(inner=inner)) for inner in inners]
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, False, True, False]


def test_needs_sampling_and_cost_cover_what_is_wrapped():
    assert (Doubled().sampling, Doubled().requirements(), Doubled().passes(30)) == (False, [], 30)
    mixed = resolved(Doubled(inner=Mean(members=["attention", "attention_rollout", Lime(samples=40)])))
    assert (mixed.sampling, mixed.requirements(), mixed.passes(30)) == (
        True,
        ["attention", "transformer"],
        42,
    )
    assert Doubled(inner="lime").sampling and not Doubled.sampling


def test_a_wrapper_gets_the_gradients_of_the_variant_that_it_asks_about(bert):
    chosen = {"mirrored": Mirrored(inner="grad_x_input", target="gold"), "plain": {"method": "grad_x_input"}}
    texts = ["the soup was good", "good was soup the"]
    rows = tokentilt.explain(bert[0], texts, chosen, bert[1], labels=[1, 1], target="gold")
    assert_close(scores(rows, "mirrored", 0), scores(rows, "plain", 1))


@pytest.mark.parametrize("inner", ["smooth_grad", "quick_shap"])
def test_a_wrapper_that_asks_twice_gets_new_draws(bert, inner):
    chosen = {"once": Mean(members=[inner]), "twice": Mean(members=[inner, inner])}
    rows = tokentilt.explain(bert[0], [" ".join(TEXTS[:2])], chosen, bert[1])
    assert not np.allclose(scores(rows, "once"), scores(rows, "twice"))


@pytest.mark.parametrize(
    ("inner", "message"),
    [
        ("limes", "methods.mine.inner: unknown method 'limes'; did you mean 'lime'"),
        ({"method": "lime", "sample": 3}, "methods.mine.inner.sample: unknown key; did you mean 'samples'"),
        ({"samples": 3}, "methods.mine.inner: say which method"),
        (3, "methods.mine.inner: expected keys and values"),
        ({"method": "lime", "target": "gold"}, "methods.mine: set `target` on this method"),
        ({"method": "lime", "instances": 3}, "methods.mine: set `instances` on this method"),
    ],
)
def test_a_mistake_in_a_wrapped_method_is_named(inner, message):
    with pytest.raises(tokentilt.InputError, match=message):
        resolved({"method": Doubled, "inner": inner})


PLUG_IN = """
import tokentilt
from beside import FACTOR

class M(tokentilt.Method):
    inner: tokentilt.Method | None = None

    def passes(self, tokens):
        return FACTOR * {}
"""


@pytest.fixture
def two_folders(tmp_path):
    for name, number in (("a", 2), ("b", 3)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine.py").write_text(PLUG_IN.format(number))
        (tmp_path / name / "beside.py").write_text(f"FACTOR = {10**number}")
    return tmp_path


def test_files_of_one_name_stay_apart(two_folders):
    chosen = methods.resolve(["a/mine.py:M", "b/mine.py:M", "a/mine.py:M"], folder=two_folders)
    assert {name: method.passes(1) for name, method in chosen.items()} == {"M": 200, "M_2": 3000}
    assert methods.identity(chosen["M"]) != methods.identity(chosen["M_2"])
    assert [resolved({"method": "mine:M"}, folder=two_folders / name).passes(1) for name in "ab"] == [
        200,
        3000,
    ]


def test_an_edit_to_a_wrapped_file_changes_its_wrapper(two_folders):
    choice = {"method": "a/mine.py:M", "inner": "b/mine.py:M"}
    before = methods.identity(resolved(choice, folder=two_folders))
    (two_folders / "b" / "mine.py").write_text(PLUG_IN.format(4))
    edited = resolved(choice, folder=two_folders)
    assert edited.inner.passes(1) == 4000 and methods.identity(edited) != before


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("c/mine.py:M", "there is no file"),
        ("a/mine.py:N", "defines no 'N'"),
        ("bad.py:M", "ZeroDivisionError"),
    ],
)
def test_a_file_that_cannot_be_imported_is_named(two_folders, reference, message):
    (two_folders / "bad.py").write_text("1 / 0")
    with pytest.raises(tokentilt.InputError, match=message):
        methods.resolve([reference], folder=two_folders)


def test_two_instances_of_a_class_are_both_kept():
    chosen = methods.resolve([Lime(samples=5), Lime(samples=9), "occlusion", "occlusion"])
    assert list(chosen) == ["lime", "lime_2", "occlusion"]
    assert (chosen["lime"].samples, chosen["lime_2"].samples) == (5, 9)


def test_a_class_without_a_file_is_known_by_its_code():
    def defined(value):
        cell = {"__name__": "a_notebook", "Method": tokentilt.Method}
        exec(f"class M(Method):\n def explain(self, engine, text, rng): return {value}", cell)
        return methods.identity(cell["M"]())

    assert defined(1) == defined(1) != defined(2)


def test_a_plug_in_gets_the_documented_calls_and_no_others():
    seen = []

    class Looking(tokentilt.Method):
        def explain(self, engine, text, rng):
            seen.extend({name for name in dir(one) if name[0] != "_"} for one in (engine, text))

    with pytest.warns(UserWarning, match="skipped"):
        tokentilt.explain(lambda texts: [[0.4, 0.6]] * len(texts), ["a b"], [Looking, "random"])
    assert seen[0] == {"masked", "embeddings", "gradients", "attention_maps"}
    assert seen[1] == {"tokens", "ids", "special", "target", "foil"}
