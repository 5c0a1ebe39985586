"""How long a page of 2,000 texts takes to open and to filter, in Chromium: python benchmarks/pages.py"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import tokentilt

TEXTS = 2000
WORDS = "the soup was good bad dull lovely and a of it not but house water table".split()  # noqa: SIM905
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


def model(texts: list[str]) -> np.ndarray:
    good = 1 / (1 + np.exp([text.count("bad") - text.count("good") + 0.1 for text in texts]))
    return np.column_stack([1 - good, good])


def measure(words: int, folder: Path) -> None:
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, words)) for _ in range(TEXTS)]
    rows = tokentilt.explain(model, texts, ["occlusion"], labels=rng.integers(2, size=TEXTS))
    path = tokentilt.show(rows).save(folder / "page.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        steps = {
            "opens": lambda: page.goto(path.as_uri()),
            "filters": lambda: page.locator("[value=wrong]").check(),
            "searches": lambda: page.locator("[type=search]").fill("lovely soup"),
        }
        times = []
        for name, step in steps.items():
            started = time.perf_counter()
            step()
            page.evaluate(PAINTED)
            times.append(f"{name} in {time.perf_counter() - started:.2f} s")
    print(f"{TEXTS:,} texts of {words} words, {path.stat().st_size / 1e6:.0f} MB: {', '.join(times)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for length in (20, 100):
            measure(length, Path(scratch))
