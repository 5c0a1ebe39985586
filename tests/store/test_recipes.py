"""A recipe's key, and the words for how it differs from an earlier one."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from tokentilt import methods
from tokentilt.core.settings import Settings
from tokentilt.store.keys import REVISIONS, Recipe, Section, made_from


class Schedule(Settings):
    epochs: int = 3


class Options(Settings):
    schedule: Schedule = Schedule()
    second_schedule: Schedule | None = None
    data: Path | None = None
    weights: tuple[int, ...] = ()


class LaterOptions(Options):
    warmup: int = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit(Recipe):
    stage = "fit"
    options: Section
    seed: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class LaterFit(Fit):
    frozen: bool = False

    def revisions(self):
        return ["new"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Score(Recipe):
    stage = "score"
    model: Fit = made_from("its model changed")


def fit(digests=None, **options):
    return Fit(options=Section(Options(**options), digests or {}))


def changes(old, new):
    assert old.key != new.key
    return new.changes_since(json.loads(json.dumps(old.contents)))


def test_a_new_setting_field_or_revision_changes_no_key_until_it_leaves_its_default(monkeypatch):
    monkeypatch.setitem(REVISIONS, "new", 1)
    assert LaterFit(options=Section(LaterOptions(), {})).key == fit().key
    later = LaterFit(options=Section(LaterOptions(warmup=0), {}), frozen=True)
    assert changes(fit(), later) == "warmup 10 → 0, frozen false → true"
    monkeypatch.setitem(REVISIONS, "new", 2)
    assert changes(fit(), LaterFit(options=fit().options)) == "this release corrects its numbers"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ({}, {"schedule": {"epochs": 1}}, "schedule.epochs 3 → 1"),
        ({"schedule": {"epochs": 1}}, {}, "schedule.epochs 1 → 3"),
        ({}, {"second_schedule": {}}, "second_schedule unset → set"),
        ({"second_schedule": {}}, {}, "second_schedule set → unset"),
        ({"weights": (1,)}, {"weights": (1,), "schedule": {"epochs": 1}}, "schedule.epochs 3 → 1"),
    ],
)
def test_a_changed_setting_is_named_with_both_values(old, new, words):
    assert changes(fit(**old), fit(**new)) == words


def test_a_file_counts_by_its_content_and_not_by_its_path():
    def of_file(name, content):
        return fit({Path(name): content}, data=name)

    assert of_file("a.csv", "1").key == of_file("moved/b.csv", "1").key
    assert changes(of_file("a.csv", "1"), of_file("a.csv", "2")) == "the content of a.csv changed"


def test_a_change_reaches_the_later_stages():
    assert changes(Score(model=fit()), Score(model=fit(weights=(1,)))) == "its model changed"


@pytest.mark.parametrize(
    ("unit", "default", "other"), [("token", "mask", "delete"), ("sentence", "delete", "mask")]
)
def test_the_default_filler_is_that_of_the_unit(unit, default, other):
    def occlusion(**options):
        return methods.recipe(methods.resolve({"occlusion": options})["occlusion"], unit)

    assert occlusion(filler=default).key == occlusion().key
    assert changes(occlusion(), occlusion(filler=other)) == f"filler {default} → {other}"
