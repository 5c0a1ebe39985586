"""All that a user names is tested, or the gate does not pass."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
import serving
import tiny
import typer
from planted import one
from reviews import CLASSES, reviews
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.readers.phrases import read_phrases
from tokentilt.relying.gate import gate

TEXTS, _ = reviews(60, seed=0)
MODEL = "def predict(texts):\n    return [[0.1, 0.9] if 'Reuters' in one else [0.6, 0.4] for one in texts]\n"


def judged(found):
    return gate("effect>0.05", scores=False)(found)


def adding(effect):
    """The probability of `good` is 0.3, plus the effect of the text or pair."""
    return lambda texts: [[0.7 - effect(text), 0.3 + effect(text)] for text in texts]


@pytest.fixture
def run_gate(tmp_path, monkeypatch):
    """Run the gate with more flags, on texts of which some have “Reuters” and some “routers”."""
    monkeypatch.chdir(tmp_path)
    Path("leaky.py").write_text(MODEL)
    endings = [" Reuters", " routers", " AFP in New York"]
    texts = [text + endings[number % 3] for number, text in enumerate(TEXTS)]
    pd.DataFrame({"text": texts}).to_csv("news.csv", index=False)

    def run(flags):
        line = f"reliance leaky.py:predict news.csv --out out --fail-on effect>0.05 --json {flags}"
        return json.loads(CliRunner().invoke(app, line, catch_exceptions=False).stdout)

    return run


def test_repeated_phrases_add_up(run_gate):
    Path("more.txt").write_text("Bloomberg\nAFP\n")
    verdict = run_gate("--phrases Reuters --phrases more.txt --phrases AFP,Xinhua")
    assert sorted(row["phrase"] for row in verdict["phrases"]) == ["AFP", "Bloomberg", "Reuters", "Xinhua"]
    assert verdict["exit_code"] == 3


def test_every_flag_that_takes_one_value_refuses_two():
    refused = set()
    for name, command in typer.main.get_command(app).commands.items():
        for flag in command.params:
            if flag.param_type_name == "option" and not (flag.is_flag or flag.multiple):
                with pytest.raises(Exception, match=f"{flag.opts[0]} takes one value, and got '1' and '2'"):
                    command.make_context(name, [flag.opts[0], "1", f"{flag.opts[0]}=2"])
                refused.add(flag.opts[0])
    assert {"--against", "--methods", "--classes", "--label", "--out", "--seed"} <= refused


def test_a_flag_and_its_opposite_are_refused_and_the_same_value_twice_is_not():
    done = CliRunner().invoke(app, "explain model text --chat-template --no-chat-template")
    assert done.exit_code == 2 and "were both given" in done.output
    command = typer.main.get_command(app).commands["reliance"]
    context = command.make_context("reliance", shlex.split("m t --out a --out a --json --json"))
    assert str(context.params["out"]) == "a"


@pytest.mark.parametrize(
    "path",
    ["My Project/leaks.txt", "leaks.lst", "./leaks", "~/leaks", r"C:\leaks", "lists/leaks", "a.txt, Reuters"],
)
def test_a_missing_file_is_no_phrase(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lists").mkdir()
    with pytest.raises(InputError, match="There is no file"):
        read_phrases(path, [])
    assert read_phrases(path + ",", [])[0] == (path.split(",")[0],)


@pytest.mark.parametrize("phrase", ["and/or", "/s", "<br />", "amazon.com", "https://t.co/a.txt", "U.S."])
def test_a_phrase_with_a_slash_or_a_point_is_no_file(phrase):
    assert read_phrases(phrase, []) == [(phrase,)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "Reuters\nBloomberg\nphrase\nAFP\n", "'Reuters' stands above the heading"),
        ("a.csv", "Reuters\n\nphrase,why\nAFP,agency\n", "'Reuters' stands above the heading"),
        ("a.csv", "Reuters\nAP\nwhy,phrase\nagency,AFP\n", "'Reuters' stands above the heading"),
        ("a.csv", "phrase,why\nAFP,agency\nwhy,phrase\nagency,Reuters\n", "in another order"),
        ("a.csv", "phrase,phrase\nAFP,Reuters\n", "2 columns headed"),
    ],
)
def test_no_line_of_a_file_is_dropped(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_phrases(tmp_path / name, [])


@pytest.mark.parametrize(
    ("named", "meant"),
    [("Rueters", "Reuters"), ("APF", "AFP"), ("NewYork", "New York"), ("AFP|Rueters", "Reuters")],
)
def test_a_misspelt_phrase_leaves_the_gate_undecided(run_gate, named, meant):
    verdict = run_gate(f"--phrases {named}")
    assert verdict["exit_code"] == 4 and f"Did you mean “{meant}”?" in verdict["gates"][0]["reason"]


def test_a_phrase_that_is_rightly_absent_passes_by_the_step_that_is_named(run_gate):
    assert run_gate("--phrases Bloomberg")["exit_code"] == 0
    undecided = run_gate("--phrases 'Bloomberg,rooters'")
    step = undecided["gates"][0]["reason"].split(" add ")[-1]
    assert (undecided["exit_code"], step) == (4, "--absent rooters")
    assert run_gate(f"--phrases 'Bloomberg,rooters' {step}")["exit_code"] == 0
    assert "Did you mean" not in repr(tokentilt.load("out"))
    assert run_gate(f"--phrases 'Rueters,rooters' {step}")["exit_code"] == 4
    assert run_gate("--phrases Reuters --absent Reuters")["exit_code"] == 3
    with pytest.raises(InputError, match="--absent has “rooters”, and --phrases does not"):
        run_gate(f"--phrases Bloomberg {step}")


@pytest.mark.parametrize("held_by_other", [0, 20, 60])
@pytest.mark.parametrize(("side", "name"), [(0, "first"), (1, "second")])
def test_each_text_of_a_pair_is_judged_on_its_own(side, name, held_by_other):
    """Pooled with the other side, the effect of 8 points would be within the limit."""
    pairs = [[text, TEXTS[number - 1]] for number, text in enumerate(TEXTS)]
    for pair in pairs[:held_by_other]:
        pair[1 - side] += " Reuters"
    model = adding(lambda pair: 0.08 * ("Reuters" in pair[side]))
    found = tokentilt.reliance(model, [*map(tuple, pairs)], classes=CLASSES, phrases=["Reuters"])
    status, reason = judged(found)
    assert status == "failed" and f"a pair's {name} text" in reason
    assert f"a pair's {name} text" in repr(found)
    assert one(found.phrases, n=60)["effect"] == pytest.approx(0.08)
    assert sorted(found.effects.query("edit == 'all'")["effect"]) == pytest.approx([0, 0.08])


def test_an_exchange_is_judged_in_each_text_of_a_pair():
    pairs = [(f"he {text}", "so") for text in TEXTS] + [("so", f"he {text}") for text in TEXTS[:12]]
    model = adding(lambda pair: 0.1 * ("she" in pair[1]))
    found = tokentilt.reliance(model, pairs, classes=CLASSES, phrases=["he|she"])
    assert one(found.phrases)["effect"] == pytest.approx(0.1 * 12 / 72)
    assert one(found.effects, side="second", n=12)["effect"] == pytest.approx(0.1)
    assert judged(found).status == "failed"


def test_a_rare_phrase_is_sought_outside_the_sample(monkeypatch):
    monkeypatch.setattr("tokentilt.relying.search.MOST_TEXTS", 50)
    texts, _ = reviews(1000, seed=0)
    texts[:12] = [f"{text} of the dateline" for text in texts[:12]]
    model = adding(lambda text: 0.3 * text.endswith("of the dateline"))
    found = tokentilt.reliance(model, texts, classes=CLASSES, phrases=["dateline"])
    assert one(found.effects, edit="removed")["n"] == 12 and judged(found).status == "failed"

    sound = tokentilt.reliance(adding(lambda text: 0.3 * ("sun" in text)), texts, phrases=["dateline"])
    assert judged(sound).status == "passed" and "950 other texts went untested" in judged(sound).reason


def test_a_phrase_past_the_length_limit_is_not_cleared_until_it_is_read(bert):
    model, tokenizer = bert
    texts = [f"{text} table" for text in serving.texts(60, size=7) if "table" not in text]

    def judged_at(length):
        found = tokentilt.reliance(model, texts, tokenizer=tokenizer, max_length=length, phrases=["table"])
        return gate("effect>0.9", scores=False)(found), found

    (status, reason), found = judged_at(8)
    assert status == "undecided" and "Raise --max-length" in reason and "No text has" not in repr(found)
    (status, _), found = judged_at(32)
    assert status == "passed" and one(found.phrases)["removed_n"] == len(set(texts))


def test_a_second_model_that_reads_less_does_not_hide_a_phrase_from_the_gate(tmp_path):
    texts = [f"{text} {'soup ' * 600 * (number < 3)}Reuters" for number, text in enumerate(TEXTS)]
    model = adding(lambda text: 0.2 * ("sun" in text))
    options = {"classes": CLASSES, "phrases": ["Reuters"]}
    status, reason = judged(tokentilt.reliance(model, texts, tiny.save(tmp_path), **options))
    assert status == "undecided" and "In 3 texts" in reason and "without --against" in reason
    assert judged(tokentilt.reliance(model, texts, **options)).status == "passed"
