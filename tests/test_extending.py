"""A backend, a target and a diagnostic are added as docs/architecture.md says, and an audit runs with them.

Each is one class and one entry in a catalogue. The target also has one option.
"""

import numpy as np
import pytest
import serving
import tiny
from scipy.special import expit, logsumexp

import tokentilt
from tokentilt import api
from tokentilt.backends import catalogue as backends
from tokentilt.backends.base import AnswerBackend, ClassBackend
from tokentilt.config.request import ModelRequest
from tokentilt.diagnostics import base
from tokentilt.diagnostics import catalogue as diagnostics
from tokentilt.targets import catalogue as targets
from tokentilt.targets.base import Target

WEIGHTS = {"awful": [3, 0, 0], "poor": [1, 0, 0], "fine": [0, 2, 0], "superb": [0, 0, 4]}
FILLER = ["the", "soup", "was", "a", "house", "novel", "it", "table"]
QUICK = {"resamples": 100, "sanity": 2}


def logits_of(text):
    return sum((np.array(WEIGHTS.get(word, [0, 0, 0]), float) for word in text.split()), np.zeros(3))


class Lexicon(ClassBackend):
    """The backend: each class's logit is the sum of its words' weights."""

    head = "softmax"

    def __init__(self):
        super().__init__()
        self.classes = ["bad", "fair", "good"]

    def run(self, inputs):
        return [logits_of(document.segments[0]) for document in inputs]

    def settings(self):
        return {"weights": WEIGHTS}


def open_lexicon(request, documents):
    return Lexicon() if request.model == "lexicon:" else None


class Request(ModelRequest):
    at_least: str | None = None
    """The target's option."""


class AtLeast(Target):
    """The target: the log-odds that the class is a given one, or a later one."""

    options = ("at_least",)
    classes = ("at least",)

    @classmethod
    def is_asked_for(cls, backend, request):
        return isinstance(backend, ClassBackend) and request.at_least is not None

    def logits(self, text, outputs):
        first = self.backend.classes.index(self.request.at_least)
        return (logsumexp(outputs[:, first:], 1) - logsumexp(outputs[:, :first], 1))[:, None]

    def settings(self):
        return {"at_least": self.request.at_least}


class Capitals(base.Diagnostic):
    """The diagnostic: does the output change when a text is written in capitals?"""

    kind = "capitals"

    def cost(self, subject, count):
        return count

    def measure(self, subject, count):
        for text in subject.predicted(count):
            capitals = text.document.with_segments(part.upper() for part in text.document.segments)
            (logits,) = subject.engine.predict(subject.engine.encode([capitals]))
            yield base.row_of(text, "in_capitals", value=np.abs(logits - text.logits).max())

    def conclude(self, measured):
        changed = measured.rows("in_capitals")["value"] > 1e-4
        if not changed.any():
            return base.ruled_out("Capitals change nothing.", len(changed), 3 / len(changed))
        finding = base.Finding(
            subject="",
            headline="Capitals change its output.",
            evidence="",
            value=changed.mean(),
            chance=0,
            n=len(changed),
        )
        return base.found([finding], "Put the texts in lower case.")


@pytest.fixture(autouse=True)
def added(monkeypatch):
    monkeypatch.setattr(backends, "OPENERS", [open_lexicon, *backends.OPENERS])
    monkeypatch.setattr(targets, "TARGETS", [AtLeast, *targets.TARGETS])
    monkeypatch.setattr(api, "ModelRequest", Request)
    diagnostics.DIAGNOSTICS.append(Capitals())
    yield
    diagnostics.DIAGNOSTICS.pop()


def reviews(count):
    rng = np.random.default_rng(0)
    cues = rng.choice(list(WEIGHTS), count)
    return [" ".join(rng.permutation([cue, *rng.choice(FILLER, 4, replace=False)])) for cue in cues]


def at_least_fair(logits):
    return logsumexp(logits[1:]) - logits[0]


def test_an_audit_runs_with_all_three(tmp_path):
    texts = reviews(16)
    methods = ["occlusion", "quick_shap", "vanilla_grad", "random"]
    result = tokentilt.audit("lexicon:", texts, methods, at_least="fair", instances=16, analysis=QUICK)

    rows = result.attributions.query("dataset == 'data' and method == 'occlusion'")
    assert set(rows["target_name"]) == {"at least"} and rows["instance"].nunique() == 16
    for row in rows.itertuples():
        whole = logits_of(texts[row.instance])
        assert row.score == pytest.approx(at_least_fair(whole) - at_least_fair(whole - logits_of(row.token)))
    assert set(result.attributions["method"]) == {"occlusion", "quick_shap", "random"}

    stored = tokentilt.load(result.save(tmp_path))
    (row,) = stored.diagnostics.query("kind == 'capitals'").itertuples()
    assert (row.status, row.n) == ("found", 16)
    assert "Capitals change its output." in stored.verdict


def test_the_new_backend_serves_the_targets_that_exist():
    rows = tokentilt.explain(
        "lexicon:", ["the superb. a fine soup"], ["occlusion"], foil="bad", unit="sentence"
    )
    assert rows["score"].tolist() == pytest.approx([0, 2])
    rows = tokentilt.explain("lexicon:", ["a superb soup"], ["occlusion"], target="good")
    assert rows["score"].tolist() == pytest.approx([0, expit(4 - np.log(2)) - 1 / 3, 0])


def test_the_new_backend_keeps_a_length_limit_and_refuses_what_it_would_ignore():
    with pytest.warns(UserWarning, match="unread"):
        rows = tokentilt.explain("lexicon:", ["a " * 8 + "superb"], ["occlusion"], max_length=8)
    assert rows["probability"].tolist() == pytest.approx([1 / 3] * 8) and set(rows["model"]) == {"lexicon"}
    for option, value in {"prompt": "poor {text}", "classes": ["a", "b", "c"], "score": True}.items():
        with pytest.raises(tokentilt.InputError, match=f"`{option}` is not for"):
            tokentilt.explain("lexicon:", ["a soup"], ["occlusion"], **{option: value})


def test_the_new_target_runs_on_a_server(server):
    rows = serving.explain(server, ["good soup"], at_least="Yes")
    assert rows["score"].tolist() == pytest.approx([serving.WEIGHTS["good"], 0])


def test_the_new_target_runs_on_a_network_and_gets_no_gradient_of_another_number():
    model, tokenizer = tiny.build("bert", id2label={0: "bad", 1: "fair", 2: "good"})
    with pytest.warns(UserWarning, match="grad_x_input is left out"):
        rows = tokentilt.explain(
            model, ["a dull novel"], ["occlusion", "grad_x_input"], tokenizer, at_least="fair"
        )
    logits = model(**tokenizer("a dull novel", return_tensors="pt")).logits[0].detach().numpy()
    assert rows["probability"][0] == pytest.approx(at_least_fair(logits), abs=1e-4)


class Copier(AnswerBackend):
    """A backend that scores answers from strings. A word of the answer is likely if the text has it."""

    def run(self, inputs):
        return [
            np.array([0.0 if word in one.segments[0] else -5.0 for word in one.answer.string.split()])
            for one in inputs
        ]

    def answer_starts(self, answer):
        return np.cumsum([0, *(len(word) + 1 for word in answer.string.split()[:-1])])

    def generate(self, prompt):
        return (
            " ".join(one for one in ("Tova built.", "Sheep graze.") if one in prompt.segments[0]) or "None."
        )

    def settings(self):
        return {}


@pytest.mark.parametrize("options", [{}, {"answer": "reply"}])
def test_any_backend_that_scores_answers_can_be_cited(monkeypatch, options):
    monkeypatch.setattr(backends, "OPENERS", [lambda request, documents: Copier()])
    monkeypatch.setattr(targets, "TARGETS", targets.TARGETS[1:])
    case = {"text": ["Sheep graze.", "An inn.", "Tova built."], "reply": "Tova built. Sheep graze."}
    cited = tokentilt.cite("copier:", [case], **options).citations.query("cited")
    assert cited[["statement_text", "position", "drop"]].to_numpy().tolist() == [
        ["Tova built.", 2, 10],
        ["Sheep graze.", 0, 10],
    ]
