"""Remake the README's images: python scripts/readme_images.py AUDIT_DIR

AUDIT_DIR holds an audit of the model below. It needs Chromium, and the dev extra.
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

import tokentilt
from tokentilt.report.page import render

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCE = "The plot is thin, but the acting is wonderful."
METHODS = ["greedy", "occlusion", "vanilla_grad"]
IMAGES = Path(__file__).parents[1] / "docs" / "images"


def photograph(html: str, first: str, last: str, width: int, path: Path) -> None:
    """The part of a page from the top of the `first` element to the bottom of the `last`."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": width, "height": 800}, device_scale_factor=1.5)
        page.set_content(html)
        top, bottom = (page.locator(selector).first.bounding_box() for selector in (first, last))
        assert top and bottom
        start = top["y"] - 8
        height = bottom["y"] + bottom["height"] + 8 - start
        page.screenshot(
            path=path, full_page=True, clip={"x": 0, "y": start, "width": width, "height": height}
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    photograph(render(tokentilt.load(sys.argv[1])), "p.aside", ".advice", 1100, IMAGES / "report.png")
    shown = tokentilt.show(tokentilt.explain(MODEL, [SENTENCE], METHODS))
    photograph(
        f"<body style='margin:0'>{shown._repr_html_()}", ".shown", ".legend", 760, IMAGES / "highlights.png"
    )
