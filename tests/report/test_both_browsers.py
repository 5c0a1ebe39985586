"""Every kind of page in Chromium and in Firefox: on a phone, by keyboard, in print and from right to left."""

import warnings

import numpy as np
import pytest
import span_models
from browsers import launched, printed_text
from reviews import CLASSES, WEIGHTS, counting, leaky_news, reviews

import tokentilt

pytestmark = pytest.mark.browser

HEBREW = "iPhone הוא מכשיר גרוע מאוד"  # its first word is Latin
VISIBLE = "[...document.querySelectorAll('.shown')].filter(card => card.checkVisibility())"
TOO_WIDE = """[...document.querySelectorAll('body *')]
    .filter(part => !part.closest('.scroll table, .wide'))
    .filter(part => part.getBoundingClientRect().right > innerWidth + 1)
    .map(part => part.outerHTML.slice(0, 80))"""


def dislikes(texts):
    good = np.array([0.2 if "גרוע" in text else 0.9 - 0.14 * ("מאוד" in text) for text in texts])
    return np.column_stack([1 - good, good])


def builder(chats):
    return ["Ana built it." if "Ana" in chat[-1]["content"] else "Nobody knows." for chat in chats]


def first_wins(chats):
    return ["A"] * len(chats)


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    texts, labels = reviews(300, seed=0)
    case = {
        "question": "Who built the mill?",
        "text": ["The inn is older than the bridge.", "Ana built the mill."],
    }
    pairs = [{"question": f"Is {n} prime?", "text": f"Yes {n}.", "text_pair": f"No {n}."} for n in range(60)]
    tagger, tokenizer = span_models.tagger()
    with warnings.catch_warnings(action="ignore"):
        shown = {
            "many": tokentilt.explain(
                counting(WEIGHTS), texts, ["occlusion"], labels=labels, classes=CLASSES
            ),
            "hebrew": tokentilt.explain(dislikes, [HEBREW], ["occlusion"]),
            "entities": tokentilt.explain(tagger, span_models.TEXTS[:1], ["occlusion"], tokenizer),
        }
        cited = tokentilt.cite(builder, [case], prompt="{text}\n{question}", outcome="Ana")
    prompt = "{question} A: {text} B: {text_pair}"
    judged = tokentilt.judge(first_wins, pairs, prompt=prompt, classes=["A", "B"], outcome="(A|B)")
    audited = tokentilt.audit(
        counting(WEIGHTS), texts, ["occlusion"], labels=labels, classes=CLASSES, instances=16
    )
    return {name: tokentilt.show(rows).save(folder / f"{name}.html") for name, rows in shown.items()} | {
        "cite": cited.save(folder / "cite.html"),
        "judge": judged.save(folder / "judge"),
        "reliance": leaky_news().save(folder / "reliance"),
        "audit": audited.save(folder / "audit"),
    }


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    with launched(request.param) as one:
        yield one


@pytest.mark.parametrize("name", ["many", "hebrew", "entities", "cite", "judge", "reliance", "audit"])
def test_a_page_fits_a_phone_and_prints_what_made_it(browser, pages, name):
    browser.open(pages[name], 390)
    assert browser.run("innerWidth") == 390
    assert not browser.run(TOO_WIDE)
    function = name if name in ("cite", "judge", "reliance", "audit") else "explain"
    assert f"What was run tokentilt.{function}(model, texts" in printed_text(browser)


def test_print_leaves_nothing_out(browser, pages):
    expected = {
        "cite": ["The inn is older than the bridge."],
        "audit": ["Comprehensiveness is the fall"],
        "judge": ["prime?", "First text (A)"],
        "many": ["Text 299", "Showing 300 of 300 texts"],
    }
    for name, phrases in expected.items():
        browser.open(pages[name], 1000)
        printed = printed_text(browser)
        assert [phrase for phrase in phrases if phrase not in printed] == []


def test_right_to_left_text_runs_that_way_and_its_score_stays_whole(browser, pages):
    browser.open(pages["hebrew"], 390)
    lefts = browser.run(
        "[...document.querySelectorAll('.tokens span')].map(word => word.getBoundingClientRect().left)"
    )
    assert len(lefts) == 5 and lefts == sorted(lefts, reverse=True)
    browser.press("Tab")
    score = """(word => {
        const style = getComputedStyle(word, '::after');
        const middle = word.getBoundingClientRect().left + parseFloat(style.left);
        return [style.direction, middle + parseFloat(style.width) / 2 + 4];
    })(document.activeElement.nextSibling)"""
    direction, right_edge = browser.run(score)
    assert direction == "ltr" and right_edge <= 390
    assert browser.run("document.querySelectorAll('.tokens input')[3].ariaLabel") == "גרוע: +0.56"


def test_many_texts_are_filtered_searched_and_paged_by_keyboard(browser, pages):
    texts, labels = reviews(300, seed=0)
    browser.open(pages["many"], 390)
    assert browser.run(f"{VISIBLE}.length") == 50
    browser.run("document.querySelector('.more').focus()")
    browser.press("Enter")
    assert browser.run(f"{VISIBLE}.length") == 100
    browser.run("document.querySelector('[name=label]').focus()")
    browser.press("ArrowDown", "Tab", *texts[-1].split()[0])
    label = np.bincount(labels).argmax()
    numbers = [n for n, text in enumerate(texts) if labels[n] == label and texts[-1].split()[0] in text]
    titles = browser.run(f"{VISIBLE}.map(card => card.querySelector('bdi').textContent)")
    assert numbers and titles == [f"Text {number}" for number in numbers[:50]]
    assert f"the {len(numbers)} that pass the filters, among 300" in printed_text(browser)


def test_a_text_is_shown_once_and_the_keyboard_chooses_its_entity(browser, pages):
    browser.open(pages["entities"], 390)
    names = browser.run(
        "[...document.querySelectorAll('.entities > label bdi')].map(name => name.textContent)"
    )
    shown = f"{VISIBLE}.map(card => card.querySelector('.outcome b').textContent)"
    assert browser.run(shown) == names[:1]
    browser.press("Tab", "ArrowDown")
    assert browser.run(shown) == names[1:2]
