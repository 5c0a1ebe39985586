"""Audits, searches and studies of a served model."""

import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import running
import serving
from jobs import Jobs
from planted import one
from rerouting import reroute
from serving import CLASSES, asked
from validation.kills import CONCURRENCY, audit_command, lost_by_a_kill

import tokentilt
from tokentilt import InputError
from tokentilt.report.text import as_text
from tokentilt.store.request_counter import Event, RequestCounter

pytestmark = pytest.mark.usefixtures("no_figures")
QUICK = {"resamples": 100, "sanity": 0}
KEY = "sk-" + "planted-for-this-test"
RULES = ("prepare", "train", "attribute", "faithfulness", "reliance", "analyse", "report")


def audit(server, methods=("occlusion", "lime", "random"), count=100, **options):
    texts = serving.texts(count, size=9)
    return tokentilt.audit("openai:mock", texts, methods, analysis=QUICK, **asked(server, **options))


def assert_no_key_in(folder, output):
    files = [file for file in folder.rglob("*") if file.is_file()]
    assert len(files) > 20 and KEY not in output
    for file in files:
        assert KEY.encode() not in file.read_bytes(), file
        if file.suffix == ".parquet":  # which is compressed
            assert KEY not in pd.read_parquet(file).to_csv(), file


@pytest.mark.parametrize("limit", [500, pytest.param(2000, marks=pytest.mark.slow)])
def test_an_audit_plans_within_its_requests(server, limit):
    result = audit(server, max_requests=limit)
    assert 0.4 * limit < len(server.requests) <= limit
    assert result.about["ended"] == "the requests ran out" or result.recommended
    if limit == 500:
        assert "Run it again with --max-requests" in " ".join(as_text(result).split())
    else:
        assert result.recommended and one(result.scorecard, advice="use")["gain_n"] >= 8


@pytest.mark.parametrize("size", [4, pytest.param(12, marks=pytest.mark.slow)])
def test_the_limit_that_a_refusal_names_gives_a_report(server, size, tmp_path):
    def within(limit):
        return tokentilt.audit("openai:mock", serving.texts(60, size), **asked(server, max_requests=limit))

    with pytest.raises(InputError, match=r"allows 20\. Raise it, to \d+ for a first look") as refusal:
        within(20)
    assert len(server.requests) <= 3 + 8
    result = within(int(re.search(r"to (\d+) for", str(refusal.value))[1]))
    assert result.scorecard["gain_n"].max() >= 8 and result.save(tmp_path).exists()


def test_a_fixed_amount_of_work_beyond_the_limit_is_refused_before_it_starts(server):
    with pytest.raises(InputError, match="allows 500"):
        audit(server, max_requests=500, instances=40)
    assert len(server.requests) <= 3 + 8  # the trial, and the texts that time the server


@pytest.mark.usefixtures("no_word_search")
@pytest.mark.slow
def test_a_server_that_answers_with_noise_alone_gets_no_advice(server):
    rng = np.random.default_rng(0)
    server.model = lambda _: {"Yes": (p := rng.uniform(0.1, 0.9)), "No": 1 - p}
    result = audit(server, ["occlusion"], instances=16)
    assert "noisy" in set(result.findings["kind"]) and not result.recommended


def test_reliance_finds_the_planted_words_within_its_requests(server):
    found = tokentilt.reliance("openai:mock", serving.texts(200), **asked(server, max_requests=1000))
    confirmed = set(found.phrases.query("confirmed")["phrase"])
    assert confirmed & {"good", "bad"} and not confirmed & set(serving.NEUTRAL)
    assert len(server.requests) <= 1000 and "more --max-requests" in " ".join(str(found).split())


@pytest.mark.slow
def test_a_killed_audit_pays_for_no_answer_twice_and_the_key_is_nowhere(server, tmp_path):
    command = audit_command(server, tmp_path, 40, instances=12)
    environment = {"MY_KEY": KEY, "OPENAI_LOG": "debug"}
    assert lost_by_a_kill(server, tmp_path, command, environment, at=200) <= CONCURRENCY
    before = set(server.messages)
    server.requests.clear()
    output = running.tokentilt(*command, cwd=tmp_path, env=environment).stdout
    checked = int(re.search(r"Resuming mock .* (\d+) of them were asked again", output)[1])
    assert len(before & set(server.messages)) <= checked + CONCURRENCY < len(before) / 4
    assert server.keys == {f"Bearer {KEY}"}
    assert f"mock at {server.url}" in (tmp_path / "out/report.html").read_text()
    assert_no_key_in(tmp_path, output)


def study(server, folder, **options):
    pd.DataFrame({"text": serving.texts(30)}).to_csv(folder / "texts.csv", index=False)
    return {
        "datasets": {"mine": {"kind": "table", "test": "texts.csv"}},
        "models": {"far": {"checkpoint": "openai:mock", **asked(server, **options)}},
        "methods": ["occlusion", "quick_shap", "vanilla_grad"],
        "reliance": {"trials": 10},
    }


def test_a_studys_jobs_share_their_answers_and_their_limit(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MY_KEY", KEY)
    server.model = lambda message: serving.first_tokens(message) if "soup" in message else {"Yes": 0.9}
    with pytest.raises(InputError, match="The 70 requests"):
        Jobs(tmp_path, **study(server, tmp_path, max_requests=70)).run(*RULES)
    assert len(server.requests) == 70
    jobs = Jobs(tmp_path, **study(server, tmp_path, api_key_env="MY_KEY")).run(*RULES)
    repeats = Counter(server.messages) - Counter(set(server.messages))
    assert repeats.total() <= (3 + 8) * 7 + 2 * 8  # each job's trial and check, and the test of noise
    assert f"Bearer {KEY}" in server.keys
    notes = {note.code: note.values for note in tokentilt.load(jobs.results).metadata.notes}
    assert notes["method_left_out_for_model"]["reason"] == "a server gives no gradients"
    assert notes["incomplete_replies"]["bounded"] > 0
    assert server.url in caplog.text and "requests, with" in caplog.text
    assert_no_key_in(tmp_path, caplog.text)


@pytest.mark.parametrize("kind", ["served", "function"])
def test_a_study_reads_whole_replies(server, tmp_path, kind):
    server.model = lambda message: f"Verdict: {'Yes' if serving.yes(message) > 0.5 else 'No'}"
    reading = {"outcome": r"Verdict: (\w+)", "samples": 1}
    settings = study(server, tmp_path, **reading)
    if kind == "function":
        (tmp_path / "chat.py").write_text(
            "import serving\ndef reply(chats):\n    return ['Verdict: ' + "
            "('Yes' if serving.yes(one[0]['content']) > 0.5 else 'No') for one in chats]\n"
        )
        model = {
            "kind": kind,
            "function": f"{tmp_path}/chat.py:reply",
            "prompt": "{text}",
            "classes": CLASSES,
        }
        settings["models"] = {"chat": model | reading}
    result = tokentilt.load(Jobs(tmp_path, **settings).run(*RULES).results)
    rows = result.attributions.query("method == 'occlusion' and not special")
    assert set(rows["score"]) == {0, 1} and set(rows.query("score == 1")["token"]) <= set(serving.WEIGHTS)


def test_a_study_tests_a_named_phrase_on_new_replies_and_counts_them_with_the_rest(server, tmp_path):
    jobs = Jobs(tmp_path, **study(server, tmp_path) | {"reliance": {"phrases": ["Reuters"]}})
    jobs.run("prepare", "train", "reliance")
    server.model = serving_with_leak
    jobs.force(next(label for label in jobs.steps if label.startswith("reliance")))
    jobs.run("reliance")
    assert pd.read_parquet(next(jobs.results.glob("reliance/*/*/*")))["confirmed"].all()
    (count,) = jobs.results.rglob("requests-*")
    assert RequestCounter(count).counts[Event.SENT] == len(server.requests)


def serving_with_leak(message):
    return {"Yes": 0.99, "No": 0.01} if "Reuters" in message else serving.first_tokens(message)


def test_much_work_beyond_loopback_needs_a_limit(server, monkeypatch):
    reroute(monkeypatch, server)
    far = asked(server, base_url="https://llm.example/v1")
    texts = serving.texts(300, size=9)
    with pytest.raises(InputError, match=r"Over 2,000 need a limit: give --max-requests \d+"):
        tokentilt.explain("openai:mock", texts, ["occlusion"], **far)
    with pytest.raises(InputError, match="Over 2,000 need a limit"):
        tokentilt.reliance("openai:mock", texts, **far)
    with pytest.raises(InputError, match="Over 2,000 need a limit"):
        tokentilt.audit("openai:mock", texts, instances=100, **far)
    assert len(server.requests) <= 3 * 3 + 8  # the trials, and the texts that time the server


def test_a_study_beyond_loopback_needs_a_limit_also_when_it_grows(server, tmp_path, monkeypatch):
    reroute(monkeypatch, server)
    small = study(server, tmp_path, base_url="https://llm.example/v1") | {"reliance": None}
    Jobs(tmp_path, **small).run("prepare", "train")
    server.requests.clear()
    with pytest.raises(InputError, match="Over 2,000 need a limit"):
        Jobs(tmp_path, **small | {"methods": ["lime"], "explain": {"instances": 30}}).run("attribute")
    assert not server.requests


@pytest.mark.slow
def test_a_study_of_a_served_model_runs_and_its_pace_recomputes_nothing(server, tmp_path):
    file = running.write_study(tmp_path, running.small_study(**study(server, tmp_path, api_key_env="MY_KEY")))
    output = running.tokentilt("run", file, env={"MY_KEY": KEY}).stdout
    assert server.url in output and CLASSES[1] in (tmp_path / "results/report.html").read_text()
    assert_no_key_in(tmp_path, output)
    running.write_study(
        tmp_path, running.small_study(**study(server, tmp_path, concurrency=2, max_requests=9))
    )
    assert not running.due(file)
