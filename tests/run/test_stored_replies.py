"""A server's stored replies: when they count, and that none is lost."""

import re
import shutil
import sqlite3
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import serving
from rerouting import reroute
from running import ROOT
from serving import PROMPT, asked, explain
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.config.serving import Serving
from tokentilt.engine import cache
from tokentilt.models import server as client
from tokentilt.models.chat import ChatClient
from tokentilt.run.resuming import ForVerdict

TEXTS = serving.texts(20)
REPLIES = 140  # that occlusion needs for them
RELEASED = ROOT / "tests/stored/0567889-served/work"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"text": TEXTS}).to_csv("texts.csv", index=False)


def leaking(word):
    return lambda message: {"Yes": 0.999, "No": 0.001} if word in message else serving.first_tokens(message)


def opposite(message):
    tokens = serving.first_tokens(message)
    return {"Yes": tokens["No"], "No": tokens["Yes"]}


def command(server, words):
    name, *others = words.split()
    question = ["--base-url", server.url, "--prompt", PROMPT, "--classes", "No,Yes"]
    return CliRunner().invoke(app, [name, "openai:mock", *others, *question])


def sent_by(server, **options):
    """How many requests it takes to explain the texts."""
    server.requests.clear()
    explain(server, TEXTS, **options)
    return len(server.requests)


def fail_from(server, first):
    server.requests.clear()
    server.fault = lambda number, handler: number >= first and (handler.reply(400, "{}") or True)


def checked(said):
    return int(re.findall(r"(\d+) of them were asked again, and agree", said)[-1])


def test_a_gate_fails_once_the_model_behind_the_server_has_its_leak_again(server):
    gate = "reliance texts.csv --out out --phrases Reuters --fail-on effect>0.2"
    assert command(server, gate).exit_code == 0
    server.model = leaking("Reuters")
    assert command(server, gate).exit_code == 3


def test_a_verdict_reuses_no_finished_run_and_leaves_its_replies_and_its_count(server, capsys):
    assert sent_by(server, work_folder="work") == REPLIES
    for _ in range(2):  # a limit that only a new count allows
        assert sent_by(server, work_folder=ForVerdict("work"), max_requests=REPLIES) == REPLIES
    again = sent_by(server, work_folder="work")
    said = capsys.readouterr().err
    assert again == checked(said) and f"With earlier runs: {REPLIES + again}." in said


def test_a_run_without_a_verdict_goes_on_from_a_finished_verdict(server, capsys):
    sent_by(server, work_folder=ForVerdict("work"))
    again = sent_by(server, work_folder="work")
    said = capsys.readouterr().err
    assert again == checked(said) and f"With earlier runs: {REPLIES + again}." in said
    assert "damaged" not in said and sent_by(server, work_folder=ForVerdict("work")) == REPLIES


@pytest.mark.parametrize("has_changed", [False, True])
def test_an_interrupted_verdict_resumes_unless_the_model_has_changed(server, capsys, has_changed):
    fail_from(server, 101)
    with pytest.raises(InputError, match="finished work is kept"):
        explain(server, TEXTS, work_folder=ForVerdict("work"))
    fail_from(server, np.inf)
    if has_changed:
        server.model = opposite
    rows = explain(server, TEXTS, work_folder=ForVerdict("work"))
    said = capsys.readouterr().err
    if has_changed:
        assert (
            "Starting from scratch" in said
            and f"{len(server.requests)}.\n" in said
            and "earlier runs" not in said
        )
    else:
        assert len(server.requests) == REPLIES - 100 + checked(said)
    assert rows["score"].equals(explain(server, TEXTS)["score"])


@pytest.mark.parametrize("interrupted_at", [24, 45, 70])
def test_the_phrase_that_was_interrupted_is_checked_too(server, monkeypatch, interrupted_at):
    monkeypatch.setattr(cache, "SAMPLED", 10**9)
    phrases = ["Reuters", "Tass", "Xinhua", "Ansa"]
    options = asked(server, phrases=phrases, work_folder="work", concurrency=1)
    fail_from(server, interrupted_at)
    with pytest.raises(InputError, match="finished work is kept"):
        tokentilt.reliance("openai:mock", TEXTS, **options)
    last = next(one for message in server.messages[-2::-1] for one in phrases if one in message)
    fail_from(server, np.inf)
    server.model = leaking(last)
    resumed = tokentilt.reliance("openai:mock", TEXTS, **options)
    fresh = tokentilt.reliance("openai:mock", TEXTS, **options | {"work_folder": None})
    pd.testing.assert_frame_equal(resumed.effects, fresh.effects)


def test_another_model_is_noticed_whichever_texts_come_first(server):
    explain(server, TEXTS[:3], work_folder="work")
    server.model = opposite
    with pytest.raises(InputError, match="now gives other outputs for stored texts"):
        explain(server, TEXTS[5::-1], work_folder="work")


def test_stored_replies_to_pairs_and_fields_can_be_asked_again(server, capsys):
    cases = [{"text": "good soup", "text_pair": "bad", "ask": question} for question in ("Why?", "How?")]
    for _ in range(2):
        explain(server, cases, ["exact_shap"], prompt="{ask} {text} | {text_pair}", work_folder="work")
    assert checked(capsys.readouterr().err) == len(set(server.messages)) == 16


@pytest.mark.parametrize("loss", ["deleted", "empty", "cut"])
def test_scores_whose_replies_are_gone_are_not_believed(server, loss):
    explain(server, TEXTS, work_folder="work")
    (file,) = Path("work").glob("*/answers.sqlite")
    file.write_bytes(file.read_bytes()[: 5000 if loss == "cut" else 0])
    if loss == "deleted":
        file.unlink()
    server.model = opposite
    assert explain(server, TEXTS, work_folder="work")["score"].equals(explain(server, TEXTS)["score"])


@pytest.mark.filterwarnings("ignore:mock. In ")
@pytest.mark.parametrize("kind", ["slight noise", "noise alone", "no class"])
def test_a_noisy_server_and_one_that_names_no_class_pass_the_check(server, capsys, kind):
    rng = np.random.default_rng(0)
    first = {PROMPT.format(text=text) for text in TEXTS[:3]}

    def model(message):
        if kind == "no class":
            return serving.first_tokens(message) if message in first else {"Hm": 0.9}
        yes = rng.normal(0.5, 0.008) if kind == "slight noise" else rng.uniform(0.1, 0.9)
        return {"Yes": yes, "No": 1 - yes}

    server.model = model
    for _ in range(5):
        explain(server, TEXTS[:4], work_folder="work", concurrency=1)
    assert capsys.readouterr().err.count("and agree") == 4


def test_no_request_starts_before_the_reply_whose_place_it_takes_is_stored(server, monkeypatch):
    started = count()

    class Counting(client.ThreadPool):
        def apply_async(self, *arguments, **options):
            assert next(started) - len(stored) < 3
            return super().apply_async(*arguments, **options)

    monkeypatch.setattr(client, "ThreadPool", Counting)
    stored = []
    asking = client.Server("openai:mock", Serving(base_url=server.url, concurrency=3))
    chat = ChatClient(asking)
    for index, _ in asking.concurrently(
        lambda text: chat.complete([{"role": "user", "content": text}], 1), TEXTS
    ):
        assert asking.sent <= len(stored) + 3
        stored.append(index)
    assert sorted(stored) == list(range(len(TEXTS)))


@pytest.mark.parametrize("source", ["texts.csv", "good"])
def test_explain_keeps_paid_replies_after_success(server, monkeypatch, source):
    monkeypatch.setattr(cache, "MOST_BYTES", 1000)
    arguments = f"explain {source} --methods occlusion --out scores.csv"
    assert command(server, arguments).exit_code == 0
    # A single text is shown with its evidence, for which the text without its word is asked anew.
    stored = len(set(server.messages)) + (source == "good")
    Path("even.py").write_text("def predict(texts): return [[0.5, 0.5]] * len(texts)")
    assert CliRunner().invoke(app, "explain even.py:predict texts.csv --out scores.csv").exit_code == 0
    assert f"from {stored} stored outputs" in command(server, arguments).output


def test_a_damaged_reply_is_asked_again_and_no_other(server, capsys):
    expected = explain(server, TEXTS, work_folder="work")["score"]
    (file,) = Path("work").glob("*/answers.sqlite")
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE outputs SET value = ? WHERE rowid = 50", [np.zeros(2).tobytes()])
    server.requests.clear()
    assert explain(server, TEXTS, work_folder="work")["score"].equals(expected)
    said = capsys.readouterr().err
    assert "is damaged" in said and len(server.requests) == checked(said) + 1


@pytest.mark.parametrize("damage", ["flipped", "cut", "deleted"])
def test_a_damaged_count_of_requests_does_not_lift_the_limit(server, capsys, damage):
    sent_by(server, work_folder="work")
    (file,) = Path("work").glob("requests-*")
    events = file.read_bytes()
    file.write_bytes(events.replace(b"s", b"r", 1) if damage == "flipped" else events[:100])
    if damage == "deleted":
        file.unlink()
    server.requests.clear()
    with pytest.raises(InputError, match="allows have been sent"):
        explain(server, TEXTS, work_folder="work", max_requests=REPLIES)
    assert not server.requests and f"{REPLIES} requests count as sent" in capsys.readouterr().err


def test_the_replies_and_the_count_of_the_released_version_survive(server, monkeypatch, capsys):
    reroute(monkeypatch, server)
    released = {"base_url": "http://localhost:8080/v1", "work_folder": shutil.copytree(RELEASED, "work")}
    assert sent_by(server, **released | {"work_folder": ForVerdict("work")}) == REPLIES
    server.requests.clear()
    rows = explain(server, TEXTS, **released)
    said = capsys.readouterr().err
    assert f"from {REPLIES} stored outputs" in said and "damaged" not in said
    assert 3 < len(server.requests) == checked(said) <= 3 + 8
    assert f"With earlier runs: {REPLIES + checked(said)}." in said
    assert rows["score"].equals(explain(server, TEXTS)["score"])
