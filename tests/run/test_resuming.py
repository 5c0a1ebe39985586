"""What `explain`, `audit` and `reliance` keep, when that counts, and what they say about it."""

import json
import re
import resource
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import running
import tiny
from reviews import WEIGHTS, counting, reviews
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.backends.network.base import Network
from tokentilt.cli import app
from tokentilt.core.documents import Document
from tokentilt.run.resuming import ForVerdict
from tokentilt.run.shards import Shards
from tokentilt.store import parquet

TEXTS, _ = reviews(200, seed=0)
# Like the client of a server: what it answers, and when it fails, is not in its file.
MODELS = """
import json, math, os, random, signal, sys
from pathlib import Path

def make(name):
    def predict(texts):
        state = json.loads(Path("state.json").read_text())
        log = Path("asked.txt")
        if len(log.read_text().splitlines()) > state["lasts"]:
            if state["ending"] == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise {"error": TimeoutError, "exit": SystemExit, "ctrl-c": KeyboardInterrupt}[state["ending"]](0)
        with log.open("a") as file:
            file.writelines(text + "\\n" for text in texts)
        logits = [sum(state[name].get(word, 0) for word in text.split()) for text in texts]
        good = [0.05 + 0.9 / (1 + math.exp(-logit)) + random.gauss(0, state["noise"]) for logit in logits]
        return [[1 - one, one] for one in good]
    return predict

old, new = make("old"), make("new")
"""
COMMANDS = {
    "explain": "explain models.py:old texts.csv --out scores.parquet --methods lime",
    "audit": "audit models.py:old texts.csv --out out --methods occlusion,lime --instances 24",
    "reliance": "reliance models.py:old texts.csv --out out --candidates 8",
}
RELYING = WEIGHTS | {"spielberg": 4}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tokentilt.report.saving.write_report", lambda *_: [])  # figures take longest
    Path("models.py").write_text(MODELS)
    pd.DataFrame({"text": TEXTS}).to_csv("texts.csv", index=False)
    return tmp_path


def run(command, **state):
    """The outcome, all that was printed, and the texts that the model answered."""
    usual = {"old": RELYING, "new": WEIGHTS, "noise": 0, "lasts": 10**9, "ending": "error"}
    Path("state.json").write_text(json.dumps(usual | state))
    Path("asked.txt").write_text("")
    if state.get("ending") == "kill":
        done = running.tokentilt(*command.split(), check=False)
        code, output = done.returncode, done.stdout
    else:
        done = CliRunner().invoke(app, command)
        assert isinstance(done.exception, InputError | SystemExit | None), done.exception
        code, output = done.exit_code, f"{done.output}{done.exception or ''}"
    return code, output, Path("asked.txt").read_text().splitlines()


def outcome(name):
    files = {
        "explain": "scores.parquet",
        "audit": "out/tables/gains.csv",
        "reliance": "out/tables/phrases.csv",
    }
    return (pd.read_parquet if name == "explain" else pd.read_csv)(files[name])


@pytest.mark.parametrize(
    ("ending", "noise"),
    [
        ("error", 0),
        pytest.param("error", 0.001, marks=pytest.mark.slow),
        pytest.param("kill", 0, marks=pytest.mark.slow),
        pytest.param("kill", 0.001, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", COMMANDS)
def test_after_a_late_end_under_a_tenth_of_the_answers_is_asked_again(name, ending, noise):
    code, output, finished = run(COMMANDS[name], lasts=1200, ending=ending, noise=noise)
    assert code == (-9 if ending == "kill" else 1) and len(finished) > 1200
    assert ending == "kill" or "The finished work is kept in" in output
    code, output, asked = run(COMMANDS[name], noise=noise)
    assert code == 0 and re.search(r"Resuming old from [\d,]+ stored outputs. \d+ of them", output)
    assert not list(Path().glob(".scores*"))
    resumed = outcome(name)
    shutil.rmtree("out", ignore_errors=True)
    # An undisturbed audit repeats some texts too: it measures the noise, and tests on fresh answers.
    beyond_undisturbed = Counter(finished + asked) - Counter(run(COMMANDS[name], noise=noise)[2])
    assert (beyond_undisturbed & Counter(finished) & Counter(asked)).total() < len(finished) / 10 < len(asked)
    if not noise:
        pd.testing.assert_frame_equal(resumed, outcome(name))


def test_a_network_resumes_within_a_shard(bert_folder, monkeypatch):
    rows, evaluate = [], Network.run_together

    def counted(task, batches):
        if sum(rows) > limit:
            raise KeyboardInterrupt
        rows.append(sum(map(len, batches)))
        return evaluate(task, batches)

    def explain(**options):
        rows.clear()
        methods = {"lime": {"samples": 400}}
        return tokentilt.explain(bert_folder, tiny.TEXTS, methods, batch_tokens=500, **options)["score"]

    monkeypatch.setattr(Network, "run_together", counted)
    limit = np.inf
    expected, in_all, limit = explain(), sum(rows), 500
    with pytest.raises(KeyboardInterrupt):
        explain(work_folder="work")
    finished, limit = sum(rows), np.inf
    tiny.assert_close(explain(work_folder="work"), expected)
    assert 500 < finished < in_all <= finished + sum(rows) <= in_all + len(tiny.TEXTS)


@pytest.mark.slow
def test_two_functions_of_one_file_never_share_their_work():
    for _ in range(2):
        run(f"{COMMANDS['reliance']} --against models.py:new")
        assert "spielberg" in set(pd.read_csv("out/tables/phrase_changes.csv").query("changed")["phrase"])


@pytest.mark.parametrize("noise", [pytest.param(0, marks=pytest.mark.slow), 0.001])
@pytest.mark.parametrize("name", ["audit", "reliance"])
@pytest.mark.usefixtures("no_word_search")
def test_a_model_that_was_mended_behind_its_function_starts_afresh(name, noise):
    run(COMMANDS[name], noise=noise)
    _, output, _ = run(COMMANDS[name], old=WEIGHTS, noise=noise)
    assert "Starting from scratch: old now gives other outputs for stored texts" in output
    if name == "reliance":
        assert "spielberg" not in set(outcome(name).query("confirmed")["phrase"])
    else:
        rows = tokentilt.load("out").attributions.query("method == 'occlusion' and token == 'spielberg'")
        assert len(rows) and rows["score"].abs().max() < 0.01


def test_the_answers_behind_a_finding_are_asked_again_however_small_the_sample(monkeypatch):
    run(COMMANDS["reliance"])
    monkeypatch.setattr("tokentilt.run.recheck._MOST", 0)
    _, output, asked = run(COMMANDS["reliance"])
    assert "agree" in output and len(asked) <= 16 + 3 + 16  # and 8 texts twice, for the noise
    for phrase in outcome("reliance")["phrase"]:
        assert any(phrase in text for text in asked)


def test_a_named_phrase_is_never_given_the_effect_that_a_finished_run_stored():
    command = "reliance models.py:old texts.csv --out out --phrases Reuters --fail-on effect>0.05"
    _, _, first = run(command)
    code, output, again = run(command)
    assert code == 0 and again == first and "a verdict reuses no finished run" in output
    assert run(command, old=RELYING | {"Reuters": 3})[0] == 3


def test_an_interrupted_test_of_many_phrases_checks_each_that_has_stored_answers(monkeypatch):
    monkeypatch.setattr("tokentilt.run.recheck._MOST", 0)
    pd.DataFrame({"text": TEXTS[:12]}).to_csv("texts.csv", index=False)
    phrases = [f"Agency{number}" for number in range(40)]
    command = f"reliance models.py:old texts.csv --out out --phrases {','.join(phrases)}"
    code, _, finished = run(command, lasts=400)
    begun = set(phrases) & set(" ".join(finished).split())
    assert code == 1 and len(begun) > 10
    shutil.copytree("out", "interrupted")
    _, output, asked = run(command)
    checked = set(asked) & set(finished)
    assert "agree" in output and begun <= set(" ".join(checked).split()) and len(checked) < len(finished) / 3
    _, output, _ = run(command.replace("--out out", "--out interrupted"), old=RELYING | {"Agency7": 9})
    assert "now gives other outputs for stored texts" in output
    assert pd.read_csv("interrupted/tables/phrases.csv").query("confirmed")["phrase"].tolist() == ["Agency7"]


def test_a_gate_on_a_network_resumes_a_finished_run(bert_folder, capsys):
    for _ in range(2):
        tokentilt.explain(bert_folder, tiny.TEXTS, ["occlusion"], work_folder=ForVerdict("work"))
    assert "Resuming" in capsys.readouterr().err


@pytest.mark.usefixtures("no_word_search")
def test_explain_after_an_audit_in_one_folder_gives_each_text_its_own_scores():
    run("--version")
    texts = TEXTS[:40]
    quick = {"resamples": 100, "sanity": 0}
    tokentilt.audit("models.py:old", texts, ["occlusion"], instances=8, analysis=quick, work_folder="work")
    stored = tokentilt.explain("models.py:old", texts, ["occlusion"], work_folder="work")
    pd.testing.assert_frame_equal(stored, tokentilt.explain("models.py:old", texts, ["occlusion"]))


def test_saved_scores_count_only_for_their_own_texts_and_with_a_sound_record(folder, caplog):
    texts = [Document.of(text, instance=number) for number, text in enumerate(TEXTS[:4])]
    for others, done in [(texts, 3), (texts[:2], 3), (texts[::-1], 0)]:
        Shards(folder / "saved", texts).add(pa.table({"instance": [0, 1, 2]}), 3, 1.5, {})
        assert Shards(folder / "saved", others).done == done
        shutil.rmtree("saved")
    Shards(folder / "saved", texts).add(pa.table({"instance": [0, 1, 2]}), 3, 1.5, {})
    (file,) = Path("saved").iterdir()
    parquet.write(file, parquet.read(file), parquet.read_record(file) | {"stop": 2})
    assert Shards(folder / "saved", texts).done == 0 and "is damaged" in caplog.text


def test_a_fresh_start_names_what_changed():
    run(COMMANDS["reliance"])
    assert "that of old with other options" in run(f"{COMMANDS['reliance']} --max-length 9")[1]
    Path("models.py").write_text(MODELS + "# edited\n")
    assert "that of old with other files" in run(COMMANDS["reliance"])[1]


def test_damaged_answers_are_named_and_nothing_that_rests_on_them_is_believed():
    _, _, asked = run(COMMANDS["reliance"])
    (file,) = Path("out/.work").glob("*/answers.sqlite")
    file.write_bytes(file.read_bytes()[:5000])
    code, output, again = run(COMMANDS["reliance"])
    assert code == 0 and f"{file} is damaged" in output and again == asked


def test_a_head_that_another_seed_draws_has_other_answers(folder):
    weights = tiny.save(folder / "headless") / "model.safetensors"
    kept = {name: part.clone() for name, part in load_file(weights).items() if "classifier" not in name}
    save_file(kept, weights, {"format": "pt"})
    given = ("headless", tiny.TEXTS, ["occlusion"])
    with pytest.warns(UserWarning, match="untrained"):
        tokentilt.explain(*given, seed=0, allow_untrained=True, work_folder="work")
        stored = tokentilt.explain(*given, seed=1, allow_untrained=True, work_folder="work")
        alone = tokentilt.explain(*given, seed=1, allow_untrained=True)
    tiny.assert_close(stored["score"], alone["score"])


def test_an_object_in_memory_is_never_taken_for_another(capsys):
    for weights in (RELYING, WEIGHTS):
        rows = tokentilt.explain(counting(weights), ["w1x spielberg"], ["occlusion"], work_folder="work")
    assert not rows["score"].any() and not Path("work").exists()
    assert "Nothing is kept in work" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "words"), [("--out scores.parquet", "again to resume"), ("", "Nothing is kept")]
)
def test_ctrl_c_says_whether_explain_can_resume(flags, words):
    code, output, _ = run(f"explain models.py:old texts.csv {flags}", lasts=100, ending="ctrl-c")
    assert code == 130 and words in output


def test_no_work_is_promised_where_none_is_kept():
    code, output, _ = run("explain models.py:old texts.csv", lasts=100)
    assert code == 1 and "is kept" not in output and "--out (`work_folder` in Python) stores them" in output


@pytest.mark.parametrize(
    ("code", "arguments", "words"),
    [
        ("", "models.py:old", "old raised SystemExit: 0"),
        ("sys.exit(0)", "exits.py:predict", "cannot import 'exits.py:predict' (SystemExit: 0)"),
        (
            "class Exits(tokentilt.Method):\n    def explain(*_): sys.exit(0)",
            "models.py:old --methods exits.py:Exits",
            "called sys.exit(0) before the work was done",
        ),
    ],
    ids=["a function", "its file", "a method"],
)
def test_a_users_call_of_exit_is_an_error(code, arguments, words):
    Path("exits.py").write_text(f"import sys, tokentilt\n{code}\n")
    code, output, _ = run(f"explain {arguments} texts.csv --out scores.csv", lasts=100, ending="exit")
    assert code == 1 and words in output and not Path("scores.csv").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the size of files")
@pytest.mark.parametrize("limit", [30_000, 200_000], ids=["the answers", "the scores"])
@pytest.mark.slow
def test_a_full_disk_is_named_and_the_work_goes_on_later(limit):
    command = "explain models.py:old texts.csv --out scores.csv"
    run("--version")

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    Path("models.py").write_text(MODELS.replace('log.open("a")', 'open(os.devnull, "a")'))
    done = running.tokentilt(*command.split(), check=False, fresh=True, preexec_fn=no_room)
    assert done.returncode == 1 and "Error: no room left under" in done.stdout, done.stdout
    code, output, _ = run(command)
    assert code == 0 and "Resuming" in output and Path("scores.csv").stat().st_size > limit
