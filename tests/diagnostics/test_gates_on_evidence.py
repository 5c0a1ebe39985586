"""Every gate fails on the fault that it names, passes a sound model, and never passes a broken one."""

import json
import shlex
from pathlib import Path

import faulty
import leaks
import numpy as np
import pandas as pd
import pytest
import readers_of_context as readers
import serving
import tiny
from judging import as_model, gap, pairs_of
from mock_server import MockServer
from safetensors.torch import load_file, save_file
from scipy.special import expit
from typer.testing import CliRunner

import tokentilt
from tokentilt.auditing.gate import gate
from tokentilt.cli import app
from tokentilt.core.diagnostics import KINDS
from tokentilt.diagnostics.catalogue import DIAGNOSTICS

QUICK = {"resamples": 100, "sanity": 0}
NOISE = np.random.default_rng(0)
TEXTS = serving.texts(48, size=4)
CONDITIONS = {
    "audit": ["no-advice", "finding", "changed:baseline", *KINDS],
    "reliance": ["effect>0.05"],
}
FLAGS = {"audit": "--methods occlusion --instances 40", "reliance": "--phrases Reuters"}


def gates(command, model, out="out", conditions=None):
    """Run a command with all its gates, and return its exit code and each gate's status."""
    flags = [part for one in conditions or CONDITIONS[command] for part in ("--fail-on", one)]
    line = f"{command} {model} texts.csv --out {out} --json {FLAGS[command]}"
    done = CliRunner().invoke(app, [*shlex.split(line), *flags], catch_exceptions=False)
    return done.exit_code, {one["condition"]: one["status"] for one in json.loads(done.stdout)["gates"]}


def served(server):
    return f"openai:mock --base-url {server.url} --prompt {shlex.quote(serving.PROMPT)} --classes No,Yes"


def untrained_head(server, command):
    weights = tiny.save(Path("model")) / "model.safetensors"
    kept = {name: part.clone() for name, part in load_file(weights).items() if "classifier" not in name}
    save_file(kept, weights, {"format": "pt"})
    return "model --allow-untrained"


def saved_with_an_untrained_head(server, command):
    model, tokenizer = tiny.build("bert")
    model.classifier.bias.data.zero_()
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    return "model"


def constant(server, command):
    Path("broken.py").write_text("def predict(texts):\n    return [[0.5, 0.5] for _ in texts]\n")
    return "broken.py:predict"


def after_the_trial(reply):
    """The first three texts get sound replies, so that the trial sees nothing wrong."""
    trial = {serving.PROMPT.format(text=text) for text in TEXTS[:3]}
    return lambda message: serving.first_tokens(message) if message in trial else reply


def names_no_class(server, command):
    server.model = after_the_trial({"Sorry": 0.99, "As": 0.005})
    return served(server)


def stale_replies(server, command):
    """The folder holds the replies of a sound model, and the server now has one that falls back on No."""
    assert gates(command, served(server), conditions=["constant"] if command == "audit" else None)[0] == 0
    server.model = lambda message: {"No": 0.9, "Yes": 0.1}
    return served(server)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tokentilt.report.saving.write_report", lambda *_: [])  # figures take longest
    pd.DataFrame({"text": TEXTS}).to_csv("texts.csv", index=False)


@pytest.mark.filterwarnings("ignore:.*untrained")
@pytest.mark.parametrize("command", CONDITIONS)
@pytest.mark.parametrize(
    "broken",
    [
        untrained_head,
        constant,
        pytest.param(saved_with_an_untrained_head, marks=pytest.mark.slow),
        pytest.param(names_no_class, marks=pytest.mark.slow),
        pytest.param(stale_replies, marks=pytest.mark.slow),
    ],
)
def test_no_gate_passes_a_model_that_it_could_not_test(folder, server, broken, command):
    model = broken(server, command)
    if command == "audit":  # an earlier audit of the same model, so that nothing has changed
        gates(command, model, out="baseline", conditions=["finding"])
    code, statuses = gates(command, model)
    assert code in (3, 4) and list(statuses) == CONDITIONS[command]
    assert "passed" not in statuses.values()


def audit(model, texts, labels=None, **options):
    options = {"methods": ["occlusion"], "instances": 64, "analysis": QUICK, **options}
    return tokentilt.audit(model, texts, labels=labels, **options)


def of_function(kind, instances=96):
    return lambda: audit(*faulty.planted(kind), instances=instances)


def of_judge(for_first):
    pairs, labels = pairs_of(100, np.random.default_rng(0))
    return lambda: audit(as_model(for_first), pairs, labels, classes=["A", "B"], swap=True, instances=8)


def of_reader(**options):
    def audited():
        with pytest.MonkeyPatch.context() as patch:
            readers.install(patch)
            return audit(readers.reader(**options), readers.cases(48), generate=True, instances=48)

    return audited


def of_server(model):
    def audited():
        with MockServer(model) as server:
            return audit("openai:mock", TEXTS, instances=8, **serving.asked(server))

    return audited


def of_network(build):
    def audited():
        folder, *flags = str(build(None, None)).split()
        return audit(folder, TEXTS, instances=2, allow_untrained=bool(flags))

    return audited


def with_random_labels():
    predict, texts, labels = faulty.planted("sound")
    return audit(predict, texts, np.random.default_rng(0).permutation(labels), instances=8)


SOUND = {
    "function": (of_function("sound"), ["no-advice", "finding", "constant", "noisy", "not_learned"]),
    "large vocabulary": (lambda: audit(*leaks.leaky(0, 0)), ["one_class", "word", "position"]),
    "judge": (of_judge(lambda pair: expit(gap(pair))), ["order", "length", "disagreement"]),
    "noisy judge": (of_judge(lambda pair: expit(gap(pair) + NOISE.normal(0, 1e-3))), ["inconsistency"]),
    "reader": (of_reader(), ["ignores_context", "order"]),
    "server": (of_server(serving.first_tokens), ["no_class"]),
    "network": (of_network(lambda *_: tiny.save(Path("model"))), ["untrained", "unread"]),
}
FAULTY = [
    *((kind, of_function(kind)) for kind in ("one_class", "word", "position")),
    ("constant", of_function("constant", instances=8)),
    ("noisy", of_function("noisy", instances=8)),
    ("no-advice", lambda: audit(*faulty.planted("sound"), methods=["random"], instances=8)),
    ("finding", lambda: audit(*leaks.leaky(0), instances=8)),
    ("untrained", of_network(untrained_head)),
    ("no_class", of_server(after_the_trial({"Sorry": 0.99}))),
    ("not_learned", with_random_labels),
    ("unread", lambda: audit(*faulty.planted("sound"), max_length=10, instances=8)),
    ("ignores_context", of_reader(ignores=True)),
    ("order", of_reader(in_the_middle=0.5)),
    ("order", of_judge(lambda pair: expit(gap(pair) + 1))),
    ("inconsistency", of_judge(lambda pair: expit(gap(pair) + NOISE.normal(0, 1.2)))),
    ("disagreement", of_judge(lambda pair: expit(-gap(pair)))),
    ("length", of_judge(lambda pair: expit(gap(pair) + (len(pair[0]) - len(pair[1])) / 9))),
]


def test_the_tables_below_hold_every_kind():
    assert {*KINDS} == {diagnostic.kind for diagnostic in DIAGNOSTICS}
    assert {*KINDS} <= {kind for kind, _ in FAULTY} & {one for _, named in SOUND.values() for one in named}


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.slow
def test_each_gate_passes_a_sound_model(folder, request, name):
    audited, conditions = SOUND[name]
    if not {"word", "finding"} & set(conditions):
        request.getfixturevalue("no_word_search")
    result = audited()
    judged = {condition: gate(condition, Path("out"))(result) for condition in conditions}
    assert {one.status for one in judged.values()} == {"passed"}, judged
    assert result.diagnostics.query("status == 'ruled out'")["limit"].notna().all()


@pytest.mark.filterwarnings("ignore:.*untrained")
@pytest.mark.parametrize(("condition", "audited"), FAULTY, ids=[condition for condition, _ in FAULTY])
@pytest.mark.slow
def test_each_gate_fails_on_the_fault_that_it_names(folder, request, condition, audited):
    if condition not in ("word", "finding"):
        request.getfixturevalue("no_word_search")
    assert gate(condition, Path("out"))(audited()).status == "failed"


@pytest.mark.usefixtures("no_word_search")
def test_a_function_that_cuts_its_texts_unseen_is_not_said_to_read_them_whole():
    predict, texts, _ = faulty.planted("sound")
    result = audit(lambda texts: predict([text[:20] for text in texts]), texts, instances=2)
    assert gate("unread", Path("out"))(result).status == "undecided"


def test_a_kind_that_could_not_run_leaves_the_gate_on_any_finding_undecided():
    result = audit(*faulty.planted("sound"), methods=["random"])
    by_status = result.diagnostics.query("applies").groupby("status")["kind"].agg(list)
    assert by_status.keys().tolist() == ["not run", "ruled out"] and by_status["not run"] == ["position"]
    assert gate("finding", Path("out"))(result).status == "undecided"
