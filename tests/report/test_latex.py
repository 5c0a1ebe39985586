"""Names in a LaTeX table: they compile, and read as they were written."""

import shutil
import subprocess
import unicodedata

import pytest

from tokentilt.report.cells import Cell
from tokentilt.report.latex import latex


def table_of(names):
    return latex("names", "Names.", ["name", "value"], [[Cell(name), Cell("1")] for name in names], 1)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("Dvořák", r"Dvo\v{r}\'ak"),
        (unicodedata.normalize("NFD", "Dvořák"), r"Dvo\v{r}\'ak"),
        ("Szűcs", r"Sz\H{u}cs"),
        ("Ж", "U+0416"),
        ("[-1, gpt-2]", r"{[}\ensuremath{-}1, gpt-2]"),
        (r"\k{a}", r"\textbackslash{}k\{a\}"),
    ],
)
def test_a_name_is_spelled_for_latex(name, source):
    assert f"\n{source} & 1 " in table_of([name])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_letter_compiles_with_the_default_fonts(tmp_path):
    letters = "".join(map(chr, [*range(0x500), *range(0x2000, 0x2030), 0x4E2D, 0x1F600]))
    table = table_of(letters[start : start + 8] for start in range(0, len(letters), 8))
    preamble = r"\documentclass{article}\usepackage{booktabs,xcolor}\begin{document}"
    (tmp_path / "all.tex").write_text("\n".join([preamble, table, r"\end{document}"]))
    done = subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout[-500:]
    assert "Missing character" not in (tmp_path / "all.log").read_text(errors="replace")
