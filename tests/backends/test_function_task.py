"""A plain function, or an object with predict_proba, as the model."""

import json
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import tokentilt
from tokentilt import InputError
from tokentilt.core.documents import Document
from tokentilt.core.texts import WORD
from tokentilt.features.words import Words

TEXTS = ["good soup, bad bread", "not good", "bad bad day", "a good good day"]
SOURCE = """
def predict(texts):
    return [[0.2, 0.8] if "good" in text else [0.6, 0.4] for text in texts]
"""


def sentiment(texts):
    positive = expit([text.count("good") - 0.7 * text.count("bad") for text in texts])
    return np.column_stack([1 - positive, positive])


def test_a_pipeline_matches_a_plain_loop_and_names_its_classes():
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
    model.fit(TEXTS, ["mixed", "down", "down", "up"])
    with pytest.warns(UserWarning, match="vanilla_grad is left out: a plain function gives no gradients"):
        rows = tokentilt.explain(model, ["a good bad day"], ["occlusion", "vanilla_grad"])
    whole, *hidden = model.predict_proba(
        ["a good bad day", "good bad day", "a bad day", "a good day", "a good bad"]
    )
    assert rows["target_name"][0] == model.classes_[whole.argmax()]
    assert rows["probability"][0] == pytest.approx(whole.max(), abs=1e-12)
    np.testing.assert_allclose(rows["score"], (whole - hidden)[:, whole.argmax()], atol=1e-12)


def test_each_string_is_asked_once_and_in_batches():
    calls = []
    methods = ["occlusion", "lime", "partition_shap", "kernel_shap"]
    rows = tokentilt.explain(lambda texts: calls.append(texts) or sentiment(texts), TEXTS * 2, methods)
    asked = [text for call in calls for text in call]
    assert len(asked) == len(set(asked)) > 3 * len(calls)
    first = rows[rows["instance"] == 0]
    assert set(first.loc[first.groupby("method")["score"].idxmax(), "token"]) == {"good"}


@given(st.text("ab1 .,-\n好é", max_size=16), st.randoms())
def test_words_spell_the_text_and_stay_apart(string, random):
    text = Words.of(Document.of(string))
    assert text.whole_inputs()[0].segments == (string if len(text) else "",)
    if len(text) > 1:
        places = random.sample(range(len(text)), 2)
        assert WORD.findall(text.pieces.join(text.ids[places])) == [text.tokens[at] for at in places]


def test_pairs_reach_the_function_as_pairs_and_a_score_stays_a_score():
    def overlap(pairs):
        return [3 * len(set(query.split()) & set(passage.split())) for query, passage in pairs]

    rows = tokentilt.explain(overlap, [("red cat", "a red dog")], ["occlusion"], score=True)
    assert rows["score"].tolist() == [3, 0, 0, 0, 3, 0]
    assert rows["segment"].tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda texts: sentiment(texts)[:, 1], r"shape \(3,\) for 3 texts"),
        (lambda texts: sentiment(texts)[:1], r"shape \(1, 2\) for 3 texts"),
        (lambda texts: [[np.nan, 1] if text == "not" else [0, 1] for text in texts], "NaN.*'not'"),
        (lambda texts: 5 * sentiment(texts), "Return probabilities"),
        (lambda texts: ["spam"] * len(texts), "Return numbers"),
        (lambda texts: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_wrong_answer_is_named(function, message):
    with pytest.raises(InputError, match=message):
        tokentilt.explain(function, TEXTS, ["occlusion"], classes=["ham", "spam"])


def test_answers_before_a_failure_are_not_asked_for_again():
    calls = []

    def flaky(texts):
        calls.append(texts)
        if len(calls) == 4:
            raise ConnectionError("server is down")
        return sentiment(texts)

    with pytest.raises(InputError, match="server is down"):
        tokentilt.explain(flaky, TEXTS, ["occlusion", "lime"])
    rows = tokentilt.explain(flaky, TEXTS, ["occlusion", "lime"])
    assert not set(calls[2]) & {text for call in calls[4:] for text in call}
    assert rows["score"].equals(tokentilt.explain(sentiment, TEXTS, ["occlusion", "lime"])["score"])


def test_a_function_in_a_file_needs_no_torch(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    script = (
        "import sys, tokentilt\n"
        "rows = tokentilt.explain('mine.py:predict', ['so good'], ['occlusion'])\n"
        "print(rows.score.round(6).tolist(), rows.model[0], 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "[0.0, 0.4] predict False", done.stderr
    with pytest.raises(InputError, match="defines no 'predikt'"):
        tokentilt.explain(f"{tmp_path}/mine.py:predikt", TEXTS)
    with pytest.raises(InputError, match=r"mine\.py:predict"):
        tokentilt.explain(tmp_path / "mine.py", TEXTS)


def test_the_manuals_wrapper_explains_a_model_behind_a_server(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["texts"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"probabilities": sentiment(texts).tolist()}).encode())

    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    (tmp_path / "served.py").write_text(re.search(r"(# served\.py\n.*?)```", page, re.DOTALL)[1])
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MODEL_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        try:
            rows = tokentilt.explain(f"{tmp_path}/served.py:predict", TEXTS, ["lime"])
        finally:
            server.shutdown()
    assert rows["score"].equals(tokentilt.explain(sentiment, TEXTS, ["lime"])["score"])
