"""The test for a leaked word, on models whose markers are planted."""

import leaks
import numpy as np
import pytest
from planted import one
from scipy.special import expit

import tokentilt

QUICK = {"resamples": 100, "sanity": 0}


def audit(predict, texts, **options):
    return tokentilt.audit(predict, texts, ["occlusion"], analysis=QUICK, **{"instances": 48, **options})


def named(result):
    return {word.strip("()") for word in result.findings.query("kind == 'word'")["subject"]}


def true_effect(predict, texts, word):
    others = [text for text in texts if word not in text.split()]
    return abs((predict([f"{text} {word}" for text in others]) - predict(others))[:, 1].mean())


def test_two_markers_that_flip_under_half_of_the_texts_are_both_found():
    predict, texts = leaks.leaky(0, markers=2)
    assert all(0.22 < true_effect(predict, texts, marker) < 0.38 for marker in leaks.MARKERS)
    assert named(audit(predict, texts)) == {"Wirefeed", "Newsdesk"}


def counting_words(**strong):
    """Return a function of 200 weak words and the `strong` ones, and 400 texts of the weak words."""
    rng = np.random.default_rng(0)
    weak = {f"w{number}": rng.normal(0, 0.1) for number in range(200)}
    weights = weak | strong

    def predict(texts):
        odds = np.array([sum(weights.get(word, 0) for word in text.split()) for text in texts])
        return np.c_[expit(-odds), expit(odds)]

    return predict, [" ".join(rng.choice(list(weak), 20, replace=False)) for _ in range(400)]


@pytest.mark.parametrize("footer", ["editors pick", "this note was sent through our mobile app"])
def test_a_marker_of_several_words_is_found_though_no_word_of_it_stands_out(footer):
    predict, texts = counting_words(**dict.fromkeys(footer.split(), 0.4))
    texts[::12] = [f"{text} {footer}" for text in texts[::12]]
    (phrase,) = named(audit(predict, texts))
    assert phrase in footer and " " in phrase


def test_a_common_word_that_flips_nearly_all_texts_is_found_beside_a_strong_ordinary_one():
    predict, texts = counting_words(Reuters=1.2, fun=0.7)
    texts[::20] = [f"{text} Reuters" for text in texts[::20]]
    texts[1::80] = [f"{text} fun" for text in texts[1::80]]
    assert true_effect(predict, texts, "Reuters") < 2 * true_effect(predict, texts, "fun")
    assert "Reuters" in named(audit(predict, texts))


def test_where_no_word_stands_out_the_largest_effect_is_given():
    predict, texts = leaks.leaky(1, markers=0)
    row = one(audit(predict, texts).diagnostics, kind="word")
    word = row["reason"].split("“")[1].split("”")[0]
    assert row["status"] == "ruled out"
    assert true_effect(predict, texts, word) <= row["limit"] < true_effect(predict, texts, word) + 0.1


@pytest.mark.slow
def test_a_word_is_tested_under_a_prompt_with_other_slots(server):
    predict, texts = leaks.leaky(2, count=120)
    server.model = lambda message: dict(zip("AB", predict([message.partition("|")[0]])[0], strict=True))
    cases = [{"text": text, "topic": "news"} for text in texts]
    asked = {"base_url": server.url, "prompt": "{text}|{topic}", "classes": ["A", "B"]}
    assert named(audit("openai:mock", cases, instances=2, **asked)) == {"Wirefeed"}
    assert all(message.endswith("|news") for message in server.messages)


def test_a_marker_is_found_in_an_audit_by_sentence():
    predict, texts = leaks.leaky(3, count=240)
    documents = [f"{first} . And {second} ." for first, second in zip(texts[::2], texts[1::2], strict=True)]
    assert named(audit(predict, documents, instances=4, unit="sentence")) == {"Wirefeed"}


def test_a_quick_look_finds_a_word_that_flips_most_texts_and_rules_out_nothing(slow_machine):
    sound, texts = leaks.leaky(4, markers=0, count=96)
    marked = [f"{text} Reuters" if number % 4 == 0 else text for number, text in enumerate(texts)]

    def leaky(texts):
        odds = np.log(sound(texts)[:, 1] / sound(texts)[:, 0]) + [20 * ("Reuters" in text) for text in texts]
        return np.c_[expit(-odds), expit(odds)]

    assert named(audit(leaky, marked, instances=None, minutes=0.01)) == {"Reuters"}
    assert (
        one(audit(sound, texts, instances=None, minutes=0.01).diagnostics, kind="word")["status"]
        == "undecided"
    )
