"""Each next step that names a flag or a key is applied as it is printed, and helps."""

import re

import faulty
import leaks
import numpy as np
import pandas as pd
import pytest
import serving
from jobs import Jobs
from judging import as_model, gap, pairs_of
from planted import one
from scipy.special import expit

import tokentilt
from tokentilt.core.documents import Document
from tokentilt.datasets.splits import sampling_order
from tokentilt.report.summary import summaries

QUICK = {"resamples": 100, "sanity": 0}
RULES = ("prepare", "train", "attribute", "faithfulness", "analyse")


def step(result, opening):
    (found,) = [one for one in summaries(result)[0].next.all() if re.match(opening, one)]
    return found


def keywords(sentence):
    """The first flag that a sentence names, as a keyword of Python."""
    flag, value = re.search(r"--([\w-]+) (\w+)", sentence).groups()
    value = int(value) if value.isdigit() else value
    return {flag.replace("-", "_"): [value] if flag == "methods" else value}


def status(result, kind):
    return one(result.diagnostics, kind=kind)["status"]


class Audit:
    def __init__(self, model, texts, **options):
        self.given = {"model": model, "texts": texts, "methods": ["occlusion"], "analysis": QUICK, **options}
        self.result = tokentilt.audit(**self.given)

    def following(self, opening):
        return tokentilt.audit(**self.given | keywords(step(self.result, opening)))


@pytest.mark.usefixtures("no_word_search")
def test_more_instances_settle_the_position_and_give_advice():
    audit = Audit(*leaks.leaky(0, markers=0, count=200), instances=4)
    assert status(audit.result, "position") != "ruled out" and not audit.result.recommended
    again = audit.following("To settle `position`, and to get advice")
    assert status(again, "position") == "ruled out" and again.recommended


@pytest.mark.usefixtures("no_word_search")
@pytest.mark.slow
def test_more_instances_test_more_texts_than_a_time_limit_ever_does():
    predict, texts, _ = faulty.planted("sound", count=300)
    numbered = [Document.of(text, instance=number) for number, text in enumerate(texts)]
    # It ignores 8% of the first hundred texts, which is near the line.
    for text in sampling_order(numbered, 0)[:100:14]:
        texts[text.instance] = texts[text.instance].replace("w", "ш")
    audit = Audit(predict, texts, instances=100)
    again = audit.following("To settle `constant`")
    assert [one(result.diagnostics, kind="constant")["n"] for result in (audit.result, again)] == [100, 200]
    assert [result.scorecard["gain_n"].item() for result in (audit.result, again)] == [100, 200]


def test_where_all_texts_were_used_no_flag_is_named():
    result = Audit(*leaks.leaky(0, markers=0, count=12), instances=12).result
    steps = summaries(result)[0].next.all()
    assert steps and all("a file with more texts" in one and "--" not in one for one in steps)


@pytest.mark.slow
def test_more_minutes_in_the_same_folder_settle_the_word(slow_machine, tmp_path):
    (tmp_path / "model.py").write_text("import leaks\n\npredict = leaks.leaky(0, 0, 96)[0]\n")
    texts = leaks.leaky(0, 0, 96)[1]
    audit = Audit(f"{tmp_path}/model.py:predict", texts, minutes=0.01, work_folder=tmp_path / "work")
    assert status(audit.result, "word") == "undecided"
    again = audit.following("To settle `word`")
    assert status(again, "word") == "ruled out"
    assert [one(result.diagnostics, kind="constant")["n"] for result in (audit.result, again)] == [40, 96]


@pytest.mark.slow
def test_more_requests_settle_the_word_and_the_summary_counts_them(server):
    audit = Audit("openai:mock", serving.texts(48, size=4), **serving.asked(server, max_requests=400))
    assert f"Requests sent to the server: {len(server.requests)}." in audit.result.verdict
    assert "--max-requests" in step(audit.result, "To settle.*`word`")
    assert status(audit.result, "word") == "not run"
    again = audit.following(".*`word`")
    assert one(again.findings, kind="word")["subject"] == "bad"


@pytest.mark.usefixtures("no_word_search")
def test_windows_read_what_was_cut():
    predict, texts, _ = faulty.planted("sound", count=48)
    documents = [f"{first}. Then {second}." for first, second in zip(texts[::2], texts[1::2], strict=True)]
    audit = Audit(predict, documents, instances=4, max_length=16)
    by_sentence = Audit(**audit.given | keywords(step(audit.result, "To deal with `unread`")))
    cut = [one(each.result.findings, kind="unread")["value"] for each in (audit, by_sentence)]
    assert cut == [1, pytest.approx(2 / 24)]
    assert "unread" not in set(by_sentence.following("To deal with `unread`").findings["kind"])


@pytest.mark.usefixtures("no_word_search")
def test_swap_tests_the_order_and_asking_in_both_orders_removes_its_effect():
    pairs, _ = pairs_of(60, np.random.default_rng(0))

    def tilted(pair):
        return expit(gap(pair) + 1.5)

    assert "add --swap" in " ".join(Audit(as_model(tilted), pairs, instances=2).result.verdict.split())
    swapped = Audit(as_model(tilted), pairs, instances=2, swap=True).result
    assert "Ask it in both orders, and average" in step(swapped, "To deal with `order`")
    averaged = as_model(lambda pair: (tilted(pair) + 1 - tilted(pair[::-1])) / 2)
    assert status(Audit(averaged, pairs, instances=2, swap=True).result, "order") == "ruled out"


class First(tokentilt.Method):
    """It puts the first token on top in a `share` of the texts, and otherwise ranks at random."""

    share: float = 1

    def explain(self, engine, text, rng):
        scores = np.random.default_rng(
            len(text._features.document.segments[0]) + text._features.document.instance
        ).random(len(text))
        return scores + (text._features.document.instance % 10 < 10 * self.share) * (
            np.arange(len(text)) == 0
        )

    def passes(self, tokens):
        return 1


@pytest.mark.usefixtures("no_word_search")
@pytest.mark.slow
def test_where_every_method_is_to_be_avoided_the_least_biased_and_one_to_add_are_named():
    methods = {"always": First(), "often": First(share=0.6)}
    audit = Audit(*faulty.planted("sound", count=48)[:2], methods=methods, instances=48)
    assert set(audit.result.scorecard["advice"]) == {"avoid"}
    assert step(audit.result, "The least biased").startswith("The least biased method here is often")
    stated = int(re.search(r"about (\d+) passes", step(audit.result, "Run it again with --methods"))[1])
    again = audit.following("Run it again with --methods")
    assert again.recommended and again.scorecard["passes"].item() == pytest.approx(stated, rel=0.1)


@pytest.mark.parametrize(
    ("flag", "unit", "most"), [("--unit sentence", "sentence", 10), ("--max-length 64", "token", 64)]
)
@pytest.mark.slow
def test_long_texts_are_judged_by_sentence_or_by_their_openings(slow_machine, flag, unit, most):
    predict, texts = leaks.leaky(0, markers=0, count=160)
    between = ". Then " if unit == "sentence" else " "
    documents = [between.join(texts[start : start + 10]) for start in range(0, 160, 10)]
    methods = {"occlusion": {}, "logit": {"method": "occlusion", "output": "logit"}, "lime": {"samples": 100}}
    methods["expensive"] = {"method": "kernel_shap", "samples": 4}
    audit = Audit(predict, documents, methods=methods, minutes=0.8)
    assert flag in audit.result.about["budget"]
    again = tokentilt.audit(**audit.given | keywords(flag))
    assert again.attributions.groupby(["dataset", "method", "instance"]).size().max() <= most
    assert again.scorecard["gain_n"].sum() > audit.result.scorecard["gain_n"].sum()


class Study:
    def __init__(self, folder, dataset=(), method=(), **changes):
        (folder / "model.py").write_text("import leaks\n\npredict = leaks.leaky(0, 0, 100)[0]\n")
        pd.DataFrame({"text": leaks.leaky(0, 0, 100)[1]}).to_csv(folder / "texts.csv", index=False)
        self.folder = folder
        self.config = {
            "datasets": {"mine": {"kind": "table", "test": "texts.csv", "shuffle": "words", **dict(dataset)}},
            "models": {"counter": {"kind": "function", "function": "model.py:predict"}},
            "methods": {"occlusion": dict(method)},
            "explain": {"instances": 100},
            "analysis": {"resamples": 100, "reference": 0},
        } | changes

    def run(self):
        return tokentilt.load(Jobs(self.folder, **self.config).run(*RULES).results)

    def set(self, sentence):
        """Write each `key: value` that a sentence names into the study."""
        for path, value in re.findall(r"`([\w.]+): (\d+)`", sentence):
            *sections, key = path.split(".")
            section = self.config
            for name in sections:
                section = section[name]
            section[key] = int(value)
        return self


@pytest.mark.parametrize(
    ("key", "changes"),
    [
        ("explain.instances", {"explain": {"instances": 4}}),
        ("datasets.mine.instances", {"dataset": {"instances": 4}}),
        ("methods.occlusion.instances", {"method": {"instances": 4}}),
        ("analysis.faithfulness.instances", {"analysis": {"reference": 0, "faithfulness": {"instances": 4}}}),
    ],
)
@pytest.mark.slow
def test_a_study_names_the_key_that_limits_its_advice(tmp_path, key, changes):
    study = Study(tmp_path, **changes)
    named = step(study.run(), ".*[Tt]o get advice")
    assert re.findall(r"`([\w.]+):", named) == [key]
    assert study.set(named).run().recommended


@pytest.mark.slow
def test_a_study_names_the_keys_that_limit_its_diagnostics(tmp_path):
    study = Study(tmp_path, analysis={"resamples": 100, "reference": 2, "faithfulness": {"instances": 4}})
    before = study.run()
    of_model = step(before, "To settle `constant`")
    of_position = step(before, "To settle `position`")
    assert "analysis.reference" in of_position and "analysis.reference" not in of_model
    after = study.set(of_model).set(of_position).run()
    assert set(after.diagnostics.query("applies")["status"]) == {"ruled out"}


@pytest.mark.usefixtures("no_word_search")
@pytest.mark.slow
def test_a_study_without_shuffled_texts_is_told_how_to_get_them(tmp_path):
    study = Study(tmp_path, dataset={"shuffle": None})
    assert "`shuffle: words`" in step(study.run(), "To settle `position`")
    study.config["datasets"]["mine"]["shuffle"] = "words"
    assert status(study.run(), "position") == "ruled out"


@pytest.mark.usefixtures("no_word_search")
@pytest.mark.slow
def test_a_study_of_one_poor_method_is_told_which_to_add(tmp_path):
    study = Study(tmp_path, methods={"random": {}}, explain={"instances": 24})
    name = re.match(r"Add `(\w+)` to `methods`", step(study.run(), "Add"))[1]
    study.config["methods"][name] = {}
    assert list(study.run().recommended) == [name]
