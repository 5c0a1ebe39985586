"""The pages in Chromium, offline and with JavaScript switched off."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import showcase
from PIL import Image
from reviews import CLASSES, WEIGHTS, counting, leaky_news, reviews

import tokentilt

pytestmark = pytest.mark.browser

SCREENS = {
    "phone": {"viewport": {"width": 390, "height": 844}, "has_touch": True},
    "tablet": {"viewport": {"width": 768, "height": 1024}},
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "dark": {"viewport": {"width": 1280, "height": 800}, "color_scheme": "dark"},
    "print": {"viewport": {"width": 700, "height": 1000}, "color_scheme": "dark"},
}
# Whatever reaches past the page's edge, but for wide tables and heatmaps on a screen, which scroll.
CUT_OFF = """printed => [...document.querySelectorAll('body *')]
    .filter(part => printed || !part.closest('.scroll table, .wide'))
    .filter(part => part.getBoundingClientRect().right > innerWidth + 1)
    .map(part => part.outerHTML.slice(0, 80))"""
# The lowest WCAG contrast of any text with what lies behind it.
CONTRAST = """() => {
    const channels = colour => colour.match(/[\\d.]+/g).map(Number);
    const behind = part => {
        if (!part) return [255, 255, 255];
        const [r, g, b, a = 1] = channels(getComputedStyle(part).backgroundColor);
        return behind(part.parentElement).map((below, i) => a * [r, g, b][i] + (1 - a) * below);
    };
    const light = rgb => [.2126, .7152, .0722].reduce(
        (sum, weight, i) => sum + weight * ((rgb[i] / 255 + .055) / 1.055) ** 2.4, .05);
    const texts = document.querySelectorAll('p, a, small, .badge, .swatch, .tokens span');
    return Math.min(...[...texts].map(part => {
        const ratio = light(channels(getComputedStyle(part).color)) / light(behind(part));
        return Math.max(ratio, 1 / ratio);
    }));
}"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("pages"), showcase.audit().attributions
    texts, labels = reviews(600, seed=0)
    many = tokentilt.explain(counting(WEIGHTS), texts, ["occlusion"], labels=labels, classes=CLASSES)
    return {
        "many": tokentilt.show(many).save(folder / "many.html"),
        "reliance": leaky_news().save(folder / "reliance"),
        "audit": showcase.audit().save(folder / "audit"),
        "study": showcase.study().save(folder / "study"),
        "highlights": tokentilt.show(rows[rows["instance"] < 2]).save(folder / "highlights.html"),
    }


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )


@pytest.fixture
def visit(browser, pages):
    requests = []

    def opened(name, screen):
        page = browser.new_context(**SCREENS[screen], offline=True, java_script_enabled=False).new_page()
        page.emulate_media(media="print" if screen == "print" else "screen")
        page.on("request", lambda request: requests.append(request.url))
        page.goto(pages[name].as_uri())
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert set(requests) <= {page.as_uri() for page in pages.values()}


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("name", ["audit", "study", "highlights", "reliance"])
def test_nothing_is_cut_off_and_all_is_legible(visit, name, screen):
    page = visit(name, screen)
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert not page.evaluate(CUT_OFF, screen == "print")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.evaluate(CONTRAST) >= 4.5
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (background == "rgb(255, 255, 255)") == (screen != "dark")
    assert not page.locator("script").count()
    assert name in ("study", "reliance") or showcase.HOSTILE in page.locator(".shown").first.inner_text()


@pytest.mark.parametrize("screen", ["phone", "desktop"])
def test_the_first_screen_gives_the_findings_and_the_advice(visit, screen):
    page, height = visit("audit", screen), SCREENS[screen]["viewport"]["height"]
    assert "occlusion" in page.locator("p.use").inner_text()
    for part in (".findings", "p.use", *([".avoid li", "figure img"] if screen == "desktop" else [])):
        box = page.locator(part).first.bounding_box()
        assert box["y"] + box["height"] < height, part


def test_a_claim_s_link_brings_its_picture_into_view(visit):
    page = visit("audit", "desktop")
    page.locator(".avoid a", has_text="where its top tokens fall").first.click()
    target = page.locator("figure:target")
    assert target.is_visible() and 0 <= target.bounding_box()["y"] < 800


def test_links_stay_inside_a_notebook_s_frame(visit):
    page = visit("highlights", "desktop")
    page.set_content(showcase.audit()._repr_html_())
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="What was run").click()
    assert frame.locator("h2:target").inner_text() == "What was run"


def test_a_score_is_read_by_tap_and_by_keyboard(visit):
    page = visit("highlights", "phone")
    scores = showcase.audit().attributions["score"]
    shown = "Number(getComputedStyle(document.activeElement.nextSibling, '::after').content.slice(1, -1))"
    page.locator(".tokens span").nth(2).tap()
    assert page.evaluate(shown) == pytest.approx(scores[2], abs=0.005)
    page.keyboard.press("ArrowRight")
    assert page.evaluate(shown) == pytest.approx(scores[3], abs=0.005)
    page.keyboard.press("Tab")
    assert page.locator(".shown").nth(1).locator(":focus").count() == 1


def test_a_wide_table_keeps_its_names_in_view_on_a_phone(visit):
    page = visit("audit", "phone")
    page.get_by_text("Bias on every axis").click()
    table = page.locator("details[open] .scroll", has=page.get_by_text("excess"))
    table.evaluate("part => part.scrollLeft = part.scrollWidth")
    for cell in (table.locator("td.name").first, table.locator("td:last-child").first):
        box = cell.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 390


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext")
def test_print_opens_every_folded_section_and_breaks_no_number(visit, tmp_path):
    page = visit("audit", "print")
    numbers = {
        number for cell in page.locator("td").all_text_contents() for number in re.findall(r"^\d\.\d+$", cell)
    }
    page.pdf(path=tmp_path / "page.pdf")
    printed = subprocess.run(["pdftotext", tmp_path / "page.pdf", "-"], capture_output=True, text=True).stdout
    assert len(numbers) > 50 and numbers <= set(printed.split())
    assert "Comprehensiveness is the fall" in printed


def test_examples_filter_to_wrong_predictions_and_to_disagreement(visit):
    page, rows = visit("audit", "desktop"), showcase.audit().attributions.query("dataset == 'data'")
    tops = rows.loc[rows[rows["method"] != "random"].groupby(["instance", "method"])["score"].idxmax()]
    majority = tops.groupby("instance")["position"].agg(lambda top: top.value_counts(normalize=True).max())

    def shown(label):
        page.get_by_label(label).check()
        titles = page.locator(".shown:visible .outcome > .note:first-child").all_inner_texts()
        return {int(title.split()[1]) for title in titles}

    everything, wrong = shown("examples"), set(rows.query("label != predicted")["instance"])
    assert set() < shown("wrong predictions") == everything & wrong < everything
    assert set() < shown("methods disagree") == everything & set(majority.index[majority <= 0.5]) < everything


@pytest.mark.skipif(not shutil.which("pdftoppm"), reason="needs pdftoppm")
def test_print_keeps_the_colours_of_tokens(visit, tmp_path):
    visit("highlights", "print").pdf(path=tmp_path / "page.pdf", print_background=False)
    subprocess.run(["pdftoppm", "-r", "50", "-singlefile", "page.pdf", "page"], cwd=tmp_path, check=True)
    pixels = np.asarray(Image.open(tmp_path / "page.ppm"), dtype=int)
    assert (abs(pixels - [240, 150, 20]).max(axis=-1) < 12).sum() > 50


@pytest.mark.parametrize("screen", ["phone", "desktop"])
def test_the_first_screen_names_a_leak_once_with_its_example(visit, screen):
    page, height = visit("reliance", screen), SCREENS[screen]["viewport"]["height"]
    *named, in_table = page.locator(":text('Reuters'):visible").all()
    assert in_table.evaluate("part => part.closest('table') !== null")
    assert [part.evaluate("part => part.tagName") for part in named] == ["B", "INS"]
    assert all(part.bounding_box()["y"] + part.bounding_box()["height"] < height for part in named)


def test_many_texts_are_counted_and_narrowed_by_keyboard(visit):
    page, (texts, labels) = visit("many", "phone"), reviews(600, seed=0)
    good = counting(WEIGHTS)(texts).argmax(1) == 1
    assert (
        f"good ({good.sum()}; {(good & (labels == 0)).sum()} wrong)"
        in page.locator("fieldset").first.inner_text()
    )
    for key, expected in [
        ("Tab", 600),
        ("ArrowUp", good.sum()),
        ("Tab", good.sum()),
        ("Space", (good & (labels == 0)).sum()),
    ]:
        page.keyboard.press(key)
        assert page.locator(".shown:visible").count() == expected
    for _ in ("the filter by label", "the first text", "the second"):
        page.keyboard.press("Tab")
    assert page.locator(".shown:visible").nth(1).locator(":focus").count() == 1
