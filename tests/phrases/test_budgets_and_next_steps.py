"""Reliance keeps to its budget, and each step that it suggests helps. Time passes only within the model."""

import json
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import serving
from reviews import CLASSES, WEIGHTS, counting, reviews
from typer.testing import CliRunner

import tokentilt
from tokentilt.cli import app
from tokentilt.phrases import spelling, trials
from tokentilt.run.clock import Clock

TEXTS, _ = reviews(600, seed=0)
PLANTED = counting(WEIGHTS | {"spielberg": 4})
GATE = "--fail-on effect>0.05"


@pytest.fixture
def slow(monkeypatch, tmp_path):
    """A model that takes 10 ms a text by the budget's clock, also as slow.py:predict."""
    monkeypatch.chdir(tmp_path)

    def predict(texts):
        model.now += 0.01 * len(texts)
        return PLANTED(texts)

    model = SimpleNamespace(now=0.0, predict=predict)
    monkeypatch.setattr("tokentilt.run.clock.time", SimpleNamespace(monotonic=lambda: model.now))
    monkeypatch.setitem(sys.modules, "timed", model)
    Path("slow.py").write_text("import timed\n\ndef predict(texts):\n    return timed.predict(texts)\n")
    return model


def run(flags, texts=TEXTS, model="slow.py:predict"):
    """Run the command into the one folder, and return its JSON and its stored result."""
    pd.DataFrame({"text": texts}).to_csv("texts.csv", index=False)
    line = f"reliance {model} texts.csv --out out --json {flags}"
    done = CliRunner().invoke(app, line, catch_exceptions=False)
    return json.loads(done.stdout), tokentilt.load("out")


def last_line(found):
    return repr(found).splitlines()[-1]


def suggested(found, flag):
    return re.search(rf"more {flag}, such as (\d+)\.$", last_line(found))[1]


def test_many_named_phrases_keep_to_their_minutes_with_their_planning(slow, monkeypatch):
    planned = []
    trial = trials.Trial
    monkeypatch.setattr(trials, "Trial", lambda *fields: planned.append(1) or trial(*fields))
    monkeypatch.setattr(spelling.Spellings, "nearest", lambda *_: pytest.fail("no time was left"))
    found = tokentilt.reliance(slow.predict, TEXTS, phrases=[f"Leak{n}" for n in range(100)], minutes=0.2)
    assert 0.5 * 12 < slow.now <= 12
    assert found.phrases["n"].tolist() == [found.about["texts"]["held_out"]] * 100
    assert len(planned) == found.phrases["n"].sum()


def test_the_search_for_misspellings_keeps_to_the_minutes(slow, monkeypatch):
    def nearest(*_):
        slow.now += 10

    monkeypatch.setattr(spelling.Spellings, "nearest", nearest)
    named = ",".join(f"Leak{n}" for n in range(12))
    verdict, _ = run(f"--phrases {named} --minutes 1 {GATE}", TEXTS[:50])
    assert slow.now < 65 and verdict["exit_code"] == 4 and "more --minutes" in verdict["gates"][0]["reason"]


def test_a_limit_that_is_not_reached_changes_no_number(slow):
    free, limited = (
        tokentilt.reliance(slow.predict, TEXTS[:100], phrases=["spielberg"], minutes=minutes)
        for minutes in (None, 0.1)
    )
    pd.testing.assert_frame_equal(free.effects, limited.effects)
    assert not limited.about["cut_short"]


def test_a_clock_without_a_server_never_counts_requests():
    assert not any(Clock(1).counts_requests for _ in range(100))


def test_more_minutes_let_a_gate_that_time_ended_pass(slow):
    verdict, found = run(f"--phrases Reuters --minutes 0.1 {GATE}")
    assert verdict["exit_code"] == 4 and verdict["gates"][0]["reason"].startswith("Time ended the test")
    assert 44 < found.about["texts"]["held_out"] < 600  # enough for the limit, but not all
    verdict, found = run(f"--phrases Reuters --minutes {suggested(found, '--minutes')} {GATE}")
    assert verdict["exit_code"] == 0 and found.about["texts"]["held_out"] == len(set(TEXTS))


@pytest.mark.slow
def test_more_minutes_widen_a_search(slow):
    _, before = run("--candidates 12 --minutes 0.2")
    assert "requests" not in repr(before)
    _, after = run(f"--candidates 12 --minutes {suggested(before, '--minutes')}")
    assert len(after.phrases) > len(before.phrases)
    assert after.about["texts"]["explained"] > before.about["texts"]["explained"]


@pytest.mark.parametrize("work", ["--candidates 8", "--phrases good,soup"])
@pytest.mark.slow
def test_more_requests_get_further(slow, server, work):
    """Time stands still, so only the requests end it. A search goes on, and a verdict starts anew."""
    named = work.startswith("--phrases")
    flags = shlex.join(["--base-url", server.url, "--prompt", serving.PROMPT, "--classes", "No,Yes"])

    def within(limit):
        if named:
            server.requests.clear()
        _, found = run(f"{flags} {work} --max-requests {limit}", serving.texts(120, size=4), "openai:mock")
        assert found.about["models"][0]["requests_sent"] == len(server.requests) <= int(limit)
        assert f"Requests sent to mock: {len(server.requests):,}," in repr(found)
        return found

    first = within(200 if named else 500)
    a_little_more = within(280 if named else 700)
    much_more = within(suggested(a_little_more, "--max-requests"))
    edits = [found.phrases["n"].sum() for found in (first, a_little_more, much_more)]
    assert edits[0] < edits[1] < edits[2]
    assert named or much_more.about["texts"]["explained"] > first.about["texts"]["explained"]


@pytest.mark.slow
def test_more_texts_let_a_search_confirm_and_its_last_step_is_a_gate(slow):
    _, few = run("--candidates 4", TEXTS[:12])
    assert "Give 500 or more" in last_line(few) and not few.phrases["confirmed"].any()
    _, enough = run("--candidates 4", TEXTS[:500])
    assert "spielberg" in set(enough.phrases.query("confirmed")["phrase"])
    step = last_line(enough).split(" with ")[-1].removesuffix(".").replace("PHRASE", "spielberg")
    assert run(step, TEXTS[:500])[0]["exit_code"] == 3


def test_more_texts_decide_a_gate(slow):
    verdict, found = run(f"--phrases Reuters {GATE}", TEXTS[:5])
    assert verdict["gates"][0]["reason"] == "This limit needs 44 texts, and there were 5. Give more texts."
    assert "Give 10 or more" in last_line(found)
    assert run(f"--phrases Reuters {GATE}", TEXTS[:44])[0]["exit_code"] == 0


def test_texts_with_a_member_decide_a_gate_on_a_set(slow):
    verdict, found = run(f"--phrases Ana|Omar {GATE}", TEXTS[:50])
    assert verdict["exit_code"] == 4 and last_line(found).endswith("Add texts that do.")
    assert run(f"--phrases Ana|Omar {GATE}", [f"Ana {text}" for text in TEXTS[:50]])[0]["exit_code"] == 0


@pytest.mark.slow
def test_a_search_never_has_the_trials_for_a_tight_limit_so_the_step_is_to_name_the_phrase(slow):
    Path("faint.py").write_text(
        "def predict(texts):\n    return [[0.399, 0.601] if 'spielberg' in t else [0.4, 0.6] for t in texts]"
    )
    tight = "--fail-on effect>0.01"
    verdict, _ = run(f"--candidates 1 {tight}", model="faint.py:predict")
    step = verdict["gates"][0]["reason"].split(" with ")[-1]
    assert (verdict["exit_code"], step) == (4, "--phrases spielberg")
    assert run(f"{step} {tight}", model="faint.py:predict")[0]["exit_code"] == 0


@pytest.mark.slow
def test_the_steps_after_named_phrases(slow):
    _, nothing = run("--phrases Reuters", TEXTS[:200])
    assert last_line(nothing).endswith("run it without --phrases.")
    assert "spielberg" in set(run("--candidates 4", TEXTS[:200])[1].phrases.query("confirmed")["phrase"])

    _, leak = run("--phrases spielberg", TEXTS[:200])
    assert (
        last_line(leak).endswith("by --against.") and "by --against." in Path("out/reliance.html").read_text()
    )
    mended = tokentilt.reliance(
        counting(WEIGHTS), TEXTS[:200], PLANTED, classes=CLASSES, phrases=["spielberg"]
    )
    assert mended.changes["changed"].tolist() == [True]
