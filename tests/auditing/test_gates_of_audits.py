"""`audit --fail-on` and `--json`, the record, and what `--like` takes over."""

import json
import pickle
import re
import warnings

import pandas as pd
import pytest
import tiny
from reviews import reviews
from running import ROOT
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.config.request import ModelRequest
from tokentilt.run.advised import Advised
from tokentilt.store.metadata import RunMetadata

pytestmark = pytest.mark.usefixtures("no_figures")

MODELS = """
from reviews import WEIGHTS, counting

sound, leaky = counting(WEIGHTS), counting(WEIGHTS | {"spielberg": 9})

def constant(texts):
    print("asked")
    return [[0.4, 0.6]] * len(texts)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gates")
    (folder / "judged.py").write_text(MODELS)
    texts = reviews(96, seed=0, share=0.6)[0]
    pd.DataFrame({"key": [f"r{n}" for n in range(96)], "text": texts}).to_csv(folder / "t.csv", index=False)
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False)


@pytest.fixture
def audit(run):
    def verdict(model, *conditions, out=None, count=64, methods="occlusion,random"):
        flags = "".join(f" --fail-on {condition}" for condition in conditions)
        flags += f" --instances {count} --methods {methods}"
        done = run(f"audit judged.py:{model} t.csv --id key --out {out or model} --json{flags}")
        found = json.loads(done.stdout)
        assert done.exit_code == found["exit_code"]
        return done.exit_code, [gate["status"] for gate in found["gates"]], found

    return verdict


def test_a_sound_model_passes_and_its_verdict_has_the_documented_keys(audit):
    code, statuses, verdict = audit("sound", "no-advice,finding", "word")
    assert (code, statuses) == (0, ["passed"] * 3)
    assert verdict["advice"]["method"] == "occlusion" and verdict["recommended"] == {"occlusion": {}}
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/gates.md").read_text()))
    assert {*verdict, *verdict["record"], *verdict["methods"][0], *verdict["gates"][0]} <= documented
    assert verdict["record"]["budget"] == {"minutes": None, "instances": 64}
    result = tokentilt.load("sound")
    for rows in (result.attributions, result.examples):
        assert (rows["id"] == "r" + rows["instance"].astype(str)).all()
    assert f"Text {result.examples['id'][0]}" in result._repr_html_()


@pytest.mark.slow
def test_a_fault_fails_its_own_condition_and_no_other(audit):
    code, statuses, verdict = audit("leaky", "finding", "word", "noisy")
    assert (code, statuses) == (3, ["failed", "failed", "passed"])
    assert [(row["kind"], row["subject"]) for row in verdict["findings"]] == [("word", "spielberg")]
    assert audit("constant", "no-advice", "constant", "word")[:2] == (3, ["failed", "failed", "undecided"])
    assert audit("constant", count=8)[:2] == (0, [])


def test_too_little_evidence_is_no_pass(audit):
    assert audit("sound", "no-advice", "finding", out="few", count=3)[:2] == (4, ["undecided"] * 2)
    assert audit("sound", "order", "length", out="no-judge", count=8)[:2] == (4, ["undecided"] * 2)


@pytest.mark.slow
def test_a_change_since_an_earlier_audit(audit):
    audit("sound")
    assert audit("sound", "changed:sound", out="same")[0] == 0
    code, _, verdict = audit("leaky", "changed:sound")
    assert code == 3 and "New since sound: It depends heavily on the word" in verdict["gates"][0]["reason"]
    code, _, verdict = audit("sound", "changed:sound", out="other", methods="lasso,random")
    assert code == 3 and "advised occlusion, and this audit advises lasso" in verdict["gates"][0]["reason"]
    assert audit("sound", "changed:sound", out="few", count=3)[0] == 4


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("noadvice", "did you mean 'no-advice'"),
        ("changed:gone", "gone does not exist"),
        ("changed:o", "would replace"),
    ],
)
def test_a_bad_condition_is_refused_before_any_work(run, condition, message):
    with pytest.raises(InputError, match=message):
        run(f"audit no/model {__file__} --out o --fail-on {condition}")


@pytest.mark.usefixtures("no_word_search")
def test_like_takes_over_the_options_and_warns_of_another_model(run, folder):
    run(
        "audit judged.py:sound t.csv --out named --instances 24 --methods occlusion "
        "--classes no,yes --max-length 8 --foil runner-up"
    )
    words = " ".join(["fine0x"] * 12)
    same = run(f"explain judged.py:sound '{words}' --like named")
    assert "--classes no,yes" in same.stderr and "yes against no" in same.stdout and "unread" in same.stdout
    given = run(f"explain judged.py:sound '{words}' --like named --max-length 20")
    assert "unread" not in given.stdout and "with --max-length 8, so its advice may not hold" in given.stderr
    with pytest.warns(UserWarning, match="named tested another model: judged.py:sound, with other code"):
        run("explain judged.py:leaky fine0x --like named")

    advised = tokentilt.load("named").recommended
    options = {"classes": ["no", "yes"], "foil": "runner-up"}
    for given in ({"max_length": 20}, {}):
        with warnings.catch_warnings(action="ignore"):  # the text is cut
            rows = tokentilt.explain("judged.py:sound", [words], advised, **given)
            spelt_out = tokentilt.explain(
                "judged.py:sound", [words], ["occlusion"], **options, **{"max_length": 8} | given
            )
        pd.testing.assert_frame_equal(rows, spelt_out)
    with pytest.warns(UserWarning, match="The audit tested another model"):
        tokentilt.explain("judged.py:leaky", ["fine0x"], advised)


def test_advice_keeps_a_revision_to_its_model_and_refuses_a_function_that_it_only_names():
    metadata = RunMetadata(model="team/one@v2")
    advised = Advised({"occlusion": {}}, {"revision": "v2", "generate": True}, metadata)
    assert advised.options_to_add("team/one", {}) == {"revision": "v2", "generate": True}
    assert advised.options_to_add("team/two", {"answer": "reply"}) == {}
    assert pickle.loads(pickle.dumps(advised)).options == advised.options

    advised = Advised({"occlusion": {}}, ModelRequest(model=None, outcome=len).scoring_options(), metadata)
    assert advised.options_to_add("team/one", {"outcome": len}) == {}
    with pytest.raises(InputError, match="with the function len, and holds only its name"):
        advised.options_to_add("team/one", {})


@pytest.mark.usefixtures("no_word_search")
def test_the_digests_follow_the_weights_and_the_texts_and_not_their_names(bert, bert_folder, tmp_path):
    def record(model, texts=tiny.TEXTS[:2], **options):
        return tokentilt.audit(model, texts, ["random"], instances=1, **options).about["record"]

    saved, loaded = (
        record(bert_folder, max_length=9),
        record(bert[0], pd.Series(tiny.TEXTS[:2]), tokenizer=bert[1]),
    )
    assert (saved["weights"], saved["data"]) == (loaded["weights"], loaded["data"])
    assert saved["options"] == {"max_length": 9}
    model, tokenizer = tiny.build("bert")
    model.classifier.bias.data[0] += 1e-3
    other = record(model, tiny.TEXTS[1:3], tokenizer=tokenizer)
    assert other["weights"] != saved["weights"] and other["data"] != saved["data"]
