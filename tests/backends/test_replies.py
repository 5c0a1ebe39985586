"""Models that only write, under `explain`, `audit`, `reliance` and a study."""

import re
from collections import Counter

import chats
import numpy as np
import pytest
import serving
import torch

import tokentilt
from tokentilt import InputError
from tokentilt.relying.gate import gate

pytestmark = pytest.mark.filterwarnings("ignore:.*disagreed with each other")
QUICK = {"resamples": 100, "sanity": 0}
VERDICT = {"classes": ["No", "Yes"], "outcome": r"Verdict: (\w+)"}


def reasoned(text):
    return f"No doubt. Verdict: {'Yes' if serving.yes(text) > 0.5 else 'No'}"


def writer(reply):
    return lambda texts: [reply(text) for text in texts]


def served(server, texts=("good soup and dull novel",), **options):
    server.model = server.model if options.pop("as_it_is", False) else reasoned
    return serving.explain(server, texts, **VERDICT | options)


def test_a_server_without_log_probabilities_is_explained_by_its_verdicts(server):
    rows = served(server)
    assert rows["score"].tolist() == [1, 0, 0, 0, 0] and rows["target_name"][0] == "Yes"
    assert all(request.keys() == {"model", "messages"} for request in server.requests)
    assert set(Counter(server.messages).values()) == {5}


def test_a_model_at_temperature_0_is_asked_once(server):
    served(server, request={"temperature": 0})
    assert len(server.requests) == 6


def test_only_an_input_whose_replies_differ_gets_more_of_them():
    calls = Counter()

    def reply(text):
        calls[text] += 1
        return "yes" if "good" in text and ("soup" in text or calls[text] % 4 == 1) else "no"

    with pytest.warns(UserWarning, match="The replies to 1 of 3 inputs disagreed"):
        rows = tokentilt.explain(writer(reply), ["good soup"], ["occlusion"], outcome="yes", samples=12)
    assert calls == {"good soup": 5, "soup": 5, "good": 12}
    assert rows["score"].tolist() == [1, 1 - 3 / 12] and rows["probability"][0] == 1


def test_a_grade_is_read_from_json_or_by_a_function():
    grader = writer(lambda text: f'Sure: {{"grade": {len(text.split()) + 3 * ("good" in text)}}}')
    for outcome in ("json:grade", lambda reply: int(re.search(r"\d+", reply)[0])):
        rows = tokentilt.explain(grader, ["good warm soup"], ["occlusion"], score=True, outcome=outcome)
        assert rows["score"].tolist() == [4, 1, 1] and rows["probability"][0] == 6


def test_an_unreadable_reply_is_counted_and_is_no_class():
    model = writer(lambda text: reasoned(text) if "soup" in text else "I cannot say.")
    with pytest.warns(UserWarning) as caught:
        rows = tokentilt.explain(
            model, ["bad soup", "bad cat"], ["occlusion"], evidence=True, samples=1, **VERDICT
        )
    said = " ".join(str(one.message) for one in caught)
    assert (
        set(rows["instance"]) == {0} and "text 1 ('bad cat')" in said and "replies could not be read" in said
    )
    assert rows["score"].tolist() == [0, 1]  # without "soup", the class No is not given either
    assert rows["probability_without"][0] == 0 and "predicted_without" not in rows.dropna(axis=1)


def test_a_function_with_a_prompt_gets_conversations_and_may_return_messages():
    seen = []

    def chat(conversations):
        seen.extend(conversations)
        return [{"role": "assistant", "content": reasoned(one[-1]["content"])} for one in conversations]

    tokentilt.explain(chat, ["good"], ["occlusion"], prompt="Review: {text}", system="Be fair.", **VERDICT)
    assert seen[0] == [{"role": "system", "content": "Be fair."}, {"role": "user", "content": "Review: good"}]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (writer(lambda _: "Maybe."), VERDICT, "finds nothing in 'Maybe.'"),
        (writer(lambda _: "Verdict: Maybe"), VERDICT, "finds 'Maybe', which is none of the classes No, Yes"),
        (writer(lambda _: '{"grade": 3}'), {"outcome": "json:grade"}, "Give `classes`, or `score`"),
        (writer(lambda _: [0.1, 0.9]), VERDICT, "return a string or an assistant's message"),
        (lambda texts: "Yes", VERDICT, "Return a list with a reply for each"),
        (writer(str), {"outcome": lambda reply: 1 / 0}, "`outcome` raised ZeroDivisionError"),
        (writer(str), {}, "If it returns replies, say what counts in them with --outcome"),
        (writer(str), {"samples": 3}, "`samples` counts the replies that an `outcome` reads"),
        (writer(str), {"outcome": "a", "generate": True}, "remove one"),
    ],
)
def test_what_cannot_be_read_is_refused_at_the_start(model, options, message):
    with pytest.raises(InputError, match=message):
        tokentilt.explain(model, ["good soup"], ["occlusion"], **options)


def test_a_local_model_is_explained_by_what_its_own_generate_writes():
    model, tokenizer = chats.build("llama")

    def own_reply(text):
        ids = tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)[
            "input_ids"
        ]
        written = model.generate(torch.tensor([ids]), max_new_tokens=4, do_sample=False)[0, len(ids) :]
        return tokenizer.decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    first = own_reply("good soup and novel").split()[0]
    options = {"prompt": "{text}", "outcome": rf"^\s*{re.escape(first)}(?!\S)", "max_new_tokens": 4}
    rows = tokentilt.explain(model, ["good soup and novel"], ["occlusion"], tokenizer, **options)
    without = ["soup and novel", "good and novel", "good soup novel", "good soup and"]
    assert rows["score"].tolist() == [own_reply(text).split()[:1] != [first] for text in without]


def test_the_limit_counts_every_reply_and_a_resumed_run_pays_for_none_twice(server, tmp_path, capsys):
    texts = serving.texts(6)
    with pytest.raises(InputError, match=r"about 420 requests.* allows 100"):
        served(server, texts, max_requests=100)
    server.requests.clear()
    server.fault = lambda number, handler: number == 60 and (handler.reply(500, "{}") or True)
    with pytest.raises(InputError, match="finished work is kept"):
        served(server, texts, work_folder=tmp_path, max_retries=0)
    rows = served(server, texts, work_folder=tmp_path)
    checked = int(re.search(r"(\d+) of them were asked again", capsys.readouterr().err)[1])
    # Beside those: the request that failed, and a second trial.
    assert len(server.requests) == 5 * len(set(server.messages)) + checked + 1 + 3
    assert rows["score"].equals(served(server, texts)["score"])


def test_sampling_is_not_taken_for_another_model_and_another_model_is_noticed(server, tmp_path):
    rng = np.random.default_rng(0)
    options = {"work_folder": tmp_path, "as_it_is": True, "concurrency": 1}
    server.model = lambda text: f"Verdict: {'Yes' if rng.random() < 0.8 else 'No'}"
    first = served(server, serving.texts(12), **options)
    for _ in range(5):
        assert served(server, serving.texts(12), **options)["score"].equals(first["score"])
    server.model = lambda text: "Verdict: No"
    with pytest.raises(InputError, match="now gives other outputs for stored texts"):
        served(server, serving.texts(12), **options)


@pytest.mark.usefixtures("no_figures")
def test_an_audit_of_a_grader_that_refuses_short_texts_has_finite_gains():
    grader = writer(lambda text: f"{10 * serving.yes(text):.1f}" if len(text.split()) > 1 else "Too short.")
    result = tokentilt.audit(
        grader,
        serving.texts(24),
        ["greedy", "random"],
        instances=24,
        analysis=QUICK,
        score=True,
        outcome=r"[\d.]+\d",
        samples=1,
    )
    card = result.scorecard.set_index("method")
    assert card.loc["greedy", "gain_low"] > 0 and np.isfinite(card.loc["greedy", "held_out_gain"])


@pytest.mark.usefixtures("no_figures")
def test_an_audit_stays_within_its_requests(server):
    server.model = reasoned
    options = serving.asked(server, max_requests=4000, **VERDICT)
    result = tokentilt.audit("openai:mock", serving.texts(60), ["occlusion"], analysis=QUICK, **options)
    assert len(server.requests) <= 4000 and result.scorecard["gain_n"].max() >= 8


def test_reliance_finds_a_word_that_turns_the_verdict():
    model = writer(lambda text: "Verdict: Yes" if "Reuters" in text else reasoned(text))
    result = tokentilt.reliance(model, serving.texts(60), phrases=["Reuters", "Tass"], **VERDICT)
    assert result.phrases.query("confirmed")[["phrase", "class_name"]].to_numpy().tolist() == [
        ["Reuters", "Yes"]
    ]


@pytest.mark.parametrize("options", [VERDICT, {"score": True, "outcome": r"\d"}], ids=["classes", "score"])
def test_no_gate_passes_a_phrase_that_makes_the_model_refuse(options):
    model = writer(
        lambda text: "I cannot." if "Reuters" in text else f"{reasoned(text)}, {int(9 * serving.yes(text))}"
    )
    result = tokentilt.reliance(model, serving.texts(60), phrases=["Reuters"], **options)
    status, reason = gate("effect>0.5", scores=True)(result)
    assert status == "undecided" and "“Reuters” decided whether the reply was blocked or unreadable" in reason
    assert not result.phrases["confirmed"].any()


def test_another_outcome_reads_the_stored_replies_again(server, tmp_path):
    first = served(server, serving.texts(8), work_folder=tmp_path, target="Yes")
    paid = len(server.requests)
    second = served(server, serving.texts(8), work_folder=tmp_path, target="Yes", outcome=r"(No) doubt")
    assert first["score"].any() and not second["score"].any() and len(server.requests) < 1.3 * paid


def test_the_removal_under_a_coin_flip_is_hardly_ever_called_a_fall():
    rng = np.random.default_rng(0)
    coin = writer(lambda text: f"Verdict: {rng.choice(['Yes', 'No'])}")
    rows = tokentilt.explain(coin, serving.texts(20), ["occlusion"], evidence=True, **VERDICT)
    page = " ".join(tokentilt.show(rows).html.split())
    assert page.count("That is no clear fall") >= page.count("fresh replies") - 1 > 10
