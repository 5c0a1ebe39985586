"""`cite` on models whose replies vary, and on a server that scores answers."""

import json
import math
import re

import causes
import numpy as np
import pytest
import serving
from scipy.stats import binomtest, fisher_exact
from scripted import cited, shown

import tokentilt
from tokentilt import InputError
from tokentilt.analysis.rates import Rate

PASSAGES = ["The inn is old.", "It rained. The show has 24 episodes. Go on.", "Ana sang.", "Tom won."]


def noisy(rate_of, seed=0, says="It has 24 episodes.", otherwise="It has 23."):
    rng = np.random.default_rng(seed)
    return lambda texts: [says if rng.random() < rate_of(text) else otherwise for text in texts]


def cite(model, passages=PASSAGES, **options):
    return tokentilt.cite(model, [{"text": passages}], **{"outcome": "24 episodes"} | options)


@pytest.mark.parametrize("kind", range(4), ids=causes.KINDS)
def test_the_causes_of_simulated_models_are_found(kind):
    models = [causes.model_of_kind(number, seed=2) for number in range(kind, 16, 4)]
    found = [(causes.by_cite(model), model.causes) for model in models]
    assert all(cited <= planted and bool(cited) == bool(planted) for cited, planted in found)
    assert sum(len(planted - cited) for cited, planted in found) <= 1  # a step errs about once in 50


@pytest.mark.slow
def test_the_targets_hold_on_200_models_and_500_without_a_cause():
    score, requests = causes.scores_of(causes.by_cite, 200, seed=1)["all"]
    assert score >= 0.9 and requests <= 150 and causes.false_causes(causes.by_cite, 500, seed=1) <= 25


def test_the_rates_are_those_of_fresh_replies_and_the_sentence_is_marked():
    result = cite(noisy(lambda text: 0.85 if "24" in text else 0.1))
    (change,) = result.changes.itertuples()
    hits, without = round(change.outcome * change.n), round(change.outcome_without * change.n)
    assert change.removed == [1] and change.n >= 20 and change.reply_without == "It has 23."
    assert (change.outcome_low, change.outcome_high) == pytest.approx(
        binomtest(hits, change.n).proportion_ci(method="wilson")
    )
    assert re.search(
        rf"It says “24 episodes” in {hits} of {change.n}.* in {without} of .*without passage 2",
        shown(result),
    )
    (span,) = result.spans.itertuples()
    assert PASSAGES[1][span.source_start : span.source_end] == "The show has 24 episodes."
    assert f"in {hits} of {change.n} replies" in result.html


def test_luck_in_the_search_does_not_reach_the_confirmation(monkeypatch):
    """Every reply that the search sees follows passage 2, and no fresh one does."""
    from tokentilt.backends.replying import FunctionReplies
    from tokentilt.citing.sampled.replies import FRESH
    from tokentilt.core.replies import Reply

    def lucky(self, samples):
        has_it = [
            one.number % 2 if one.number >= FRESH else "24" in one.document.segments[0] for one in samples
        ]
        yield range(len(samples)), [Reply("24 episodes" if one else "23") for one in has_it]

    monkeypatch.setattr(FunctionReplies, "run_in_batches", lucky)
    assert set(cite(noisy(bool)).citations["verdict"]) == {"unconfirmed"}


@pytest.mark.parametrize(
    ("rate", "verdict", "words"),
    [
        (1, "no context", "in 20 of 20 replies (84% to 100%), and in 20 of 20"),
        (0.05, "seldom", "Too few replies"),
    ],
)
def test_nothing_found_comes_with_its_rates(rate, verdict, words):
    result = cite(noisy(lambda _: rate))
    assert set(result.citations["verdict"]) == {verdict} and words in shown(result) and not cited(result)


def test_a_source_that_keeps_a_lucky_guess_is_cited():
    assert cited(cite(noisy(lambda text: "Ana" not in text or "24" in text))) == [1]


@pytest.mark.parametrize("options", [{"classes": ["A", "B"]}, {}])
def test_a_class_or_a_value_is_traced(options):
    model = noisy(lambda text: "Tom" in text, says='{"winner": "B"}', otherwise='{"winner": "A"}')
    result = cite(model, outcome="json:winner", **options)
    assert cited(result) == [3] and "It says “B” in 20 of 20" in shown(result)


def test_a_reply_that_only_changes_its_form_cites_nothing():
    model = noisy(lambda text: "Tom" in text, says="Verdict: A", otherwise="**Verdict:** A")
    with pytest.warns(UserWarning, match="could not be read"):
        result = cite(model, outcome="Verdict: (A|B)", classes=["A", "B"])
    assert set(result.citations["verdict"]) == {
        "unconfirmed"
    } and "Unreadable replies prove nothing" in shown(result)


def test_another_method_proposes_the_sources():
    assert cited(cite(noisy(lambda text: "Ana" in text), methods=["occlusion"])) == [2]


def test_a_function_without_an_outcome_is_told_to_give_one():
    with pytest.raises(InputError, match=r"^(?!.*generate).*--outcome"):
        cite(noisy(bool), outcome=None)


def test_a_server_is_cited_within_its_limit_and_resumes(server, tmp_path, capsys):
    server.model = lambda message: "It has 24 episodes." if "Ana" in message else "It has 23."
    options = {"base_url": server.url, "prompt": "{text}\nHow many?", "work_folder": tmp_path}
    with pytest.raises(InputError, match="The 40 requests that `max_requests` allows"):
        cite("openai:mock", max_requests=40, **options)
    assert len(server.requests) == 40
    assert cited(cite("openai:mock", max_requests=200, **options)) == [2]
    resumed = len(server.requests)
    server.requests.clear()
    cite("openai:mock", **options | {"work_folder": None})
    checked = int(re.search(r"(\d+) of them were asked again", capsys.readouterr().err)[1])
    assert resumed == len(server.requests) + checked + 1  # and a second trial
    server.model = lambda message: "It has 23."
    with pytest.raises(InputError, match="now gives other outputs for stored texts"):
        cite("openai:mock", **options)


def test_fishers_test_is_scipys():
    assert Rate(15, 20).p_above(Rate(3, 10)) == pytest.approx(
        fisher_exact([[15, 5], [3, 7]], "greater").pvalue
    )


class Vllm:
    """The routes of vLLM that score a prompt, for a model whose tokens are words."""

    def __init__(self, server, offset=0.0):
        self.server, self.offset, self.words = server, offset, []
        server.fault = self.answer

    def ids(self, text):
        words = re.findall(r"\s*\S+", text)
        self.words += [word for word in dict.fromkeys(words) if word not in self.words]
        return [self.words.index(word) for word in words]

    @staticmethod
    def logprob(before, word):
        return -0.1 if word.strip(" .") in before or word.strip() in ("It", "was") else -5.0

    def answer(self, number, handler):
        request = self.server.requests[number - 1]
        with self.server.lock:
            handler.reply(200, json.dumps(self.body(handler.path, request)))
        return True

    def body(self, path, request):
        chat = (
            "".join(f"<{one['role']}> {one['content']} " for one in request.get("messages", ()))
            + "<assistant>"
        )
        if path == "/tokenize":
            tokens = self.ids(request.get("prompt", chat))
            return {"count": len(tokens), "max_model_len": 999, "tokens": tokens, "token_strs": None}
        if path == "/v1/completions":
            words = [self.words[one] for one in request["prompt"]]
            entries = [
                {
                    str(one): {
                        "logprob": self.logprob("".join(words[:place]), words[place]) + self.offset,
                        "rank": 1,
                        "decoded_token": words[place],
                    }
                }
                for place, one in enumerate(request["prompt"])
            ]
            return {"choices": [{"text": "", "prompt_logprobs": [None, *entries[1:]]}]}
        words = ["It", " was", " Vidal." if "Vidal" in chat else " nobody."]
        steps = [{"token": word, "logprob": self.logprob(chat, word)} for word in words]
        logprobs = {"content": [step | {"top_logprobs": [step]} for step in steps]}
        return {
            "choices": [
                {"message": {"content": "".join(words)}, "logprobs": logprobs, "finish_reason": "stop"}
            ]
        }


MILL = [{"text": ["The inn is old.", "Vidal built the mill."], "reply": "It was Vidal."}]


@pytest.mark.parametrize("options", [{}, {"answer": "reply"}, {"answer": "reply", "outcome": "Vidal"}])
def test_an_answer_is_cited_word_by_word_on_vllm(server, options):
    Vllm(server)
    result = tokentilt.cite("openai:mock", MILL, base_url=server.url, **options)
    assert result.spans[["text", "position"]].to_numpy().tolist() == [["Vidal", 1]]
    assert (
        result.spans["drop"][0] == pytest.approx(4.9)
        and result.changes["reply_without"][0] == "It was nobody."
    )


def test_an_answer_is_explained_on_vllm(server):
    Vllm(server)
    rows = tokentilt.explain("openai:mock", MILL, ["occlusion"], base_url=server.url, generate=True)
    assert rows["score"].tolist() == pytest.approx([0, 4.9]) and math.isclose(rows["probability"][0], -0.3)


@pytest.mark.parametrize("kind", ["scores otherwise", "has no such route"])
def test_a_server_that_does_not_really_score_is_refused_before_it_gets_a_text(server, kind):
    if kind == "scores otherwise":
        Vllm(server, offset=-1)
    else:
        server.model = serving.first_tokens
        server.fault = lambda _, handler: handler.path == "/tokenize" and (handler.reply(404, "{}") or True)
    with pytest.raises(InputError, match=r"does not tell how likely a given answer is.*--outcome"):
        tokentilt.cite("openai:mock", MILL, base_url=server.url)
    assert "mill" not in json.dumps(server.requests)


def test_no_warning_about_scores_comes_with_rates_that_were_confirmed(recwarn):
    cite(noisy(lambda text: 0.6 if "24" in text else 0.05))
    assert not recwarn.list


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="could not be read") as caught:
        cite(noisy(lambda text: 0.9 if "24" in text else 0.1, otherwise=""))
    assert {one.filename for one in caught} == {__file__}


def test_of_sources_that_matter_equally_the_one_that_states_the_outcome_ranks_first():
    result = cite(noisy(lambda text: "24" in text and PASSAGES[0] in text))
    assert result.citations.query("cited").sort_values("rank")["position"].tolist() == [1, 0]
