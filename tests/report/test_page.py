"""What the report says, its figures, and its tables for papers."""

import re
import shutil
import subprocess
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
import showcase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection, QuadMesh
from matplotlib.text import Text
from planted import one, picking, rows_from
from running import ROOT
from test_highlights import colours, explain, words

import tokentilt
from tokentilt import InputError
from tokentilt.core.diagnostics import Status
from tokentilt.report.cells import Cell
from tokentilt.report.figures.catalogue import pictures
from tokentilt.report.latex import latex
from tokentilt.report.page import render
from tokentilt.report.papers import paper_tables, write_paper_tables
from tokentilt.report.run_record import without_folders
from tokentilt.report.summary import summaries
from tokentilt.result import Result
from tokentilt.store.tables import shaped


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return showcase.audit().save(tmp_path_factory.mktemp("audit")).parent


@pytest.fixture(scope="module")
def page(folder):
    return (folder / "report.html").read_text()


@pytest.fixture(scope="module")
def figures():
    return showcase.audit().figures()


def test_the_scorecard_is_in_the_order_of_the_advice(page):
    advice = re.findall(r'class="badge \w+">([\w ]+)<', page)
    advice = [badge for badge in advice if badge not in list(Status)]
    assert list(dict.fromkeys(advice))[:2] == ["use", "fine"] and advice[-1] == "control"
    assert set(advice) == {"use", "fine", "avoid", "not judged", "control"}


def test_every_link_leads_somewhere_and_a_skew_to_the_model_s_own_lean(page, folder):
    anchors = re.findall(r' id="([^"]+)"', page)
    assert len(anchors) == len(set(anchors))
    for link in re.findall(r'<a href="([^"]+)"', page):
        assert link[1:] in anchors if link.startswith("#") else (folder / link).is_file(), link
    (claim,) = re.findall(r"<li><b>grad_x_input</b>: .*", page)
    assert 'href="#lean_data-shuffled_tiny_third_all"' in claim


def test_counts_and_settings_are_true_and_name_no_folder(page):
    said, study = words(page), words(render(showcase.study(), []))
    assert "Explained 96 of 500 texts" in said and "as few as 2" in said and "2 of 96 texts were cut" in said
    assert "Explained 72 of 600 test texts" in study and "These are 12 triples" in study
    assert all(fact in said for fact in (showcase.audit().about["date"], "714eb0fa", "reviews.csv"))
    assert "tiny on reviews.csv, shuffled" in page and "on data" not in said
    assert "some one" not in said + study and "pairs.csv" in study


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/a b/my model on x.csv", "my model on x.csv"),
        ("/tmp/a.csv, /tmp/b.csv", "a.csv, b.csv"),
        (r"C:\Users\me\bert", "bert"),
        ("org/model on a / b / c", "org/model on a / b / c"),
    ],
)
def test_only_absolute_paths_lose_their_folders(text, shown):
    assert without_folders(text) == shown


def test_a_mean_agreement_stands_once(page):
    table = page.partition("Mean agreement")[2].partition("</table>")[0]
    assert len(showcase.audit().agreement_means) == 8 and table.count("<tr><td") == 1


def test_version_1_results_get_a_page_with_named_classes():
    said = words(render(tokentilt.load(ROOT / "tests/stored/version-1-study/audit"), []))
    assert "Explained 8 texts" in said and re.search("explains (positive|negative)", said)
    assert "nan" not in said.split() and "on position 0" not in said


def test_planted_shortcuts_and_phrases_are_shown_with_their_counts():
    result, run = Result._of(showcase.study()), {"dataset": "pairs", "model": "lstm", "seed": 0}
    interval = {"ci_low": 0.7, "ci_high": 0.9, "n": 41}
    result.following = shaped("following", [{**run, "follows": True}, {**run, "seed": 1}])
    found = {"method": "lime", "metric": "precision", "value": 0.8, "chance": 0.1}
    result.shortcuts = shaped("shortcuts", [run | found | interval])
    phrases = [{"phrase": "<zinc>", "confirmed": True}, {"phrase": "quartz"}]
    result.phrases = shaped("phrases", [{**run, **interval, **row, "effect": 0.8} for row in phrases])
    said = words(render(result, []).replace("<td", " <td"))
    assert "under 1 of 2 seeds" in said and "lime precision 0.80 0.70 to 0.90 0.10 41" in said
    assert "<zinc>" in said and "quartz" not in said


def test_bars_and_diamonds_are_the_table_s_shares(figures):
    axes = figures["lean_data-shuffled_tiny_third_all"].axes[0]
    (bars,) = (shape for shape in axes.collections if isinstance(shape, PolyCollection))
    floors, tops = np.array([path.vertices[[0, 2], 1] for path in bars.get_paths()[:5]]).T
    skew = showcase.audit().skew
    first, last = (one(skew, method="occlusion", axis=axis) for axis in ("first_token", "last_token"))
    scale = last["share"] / (tops[4] - floors[4])
    assert scale * (tops[0] - floors[0]) == pytest.approx(first["share"])
    assert scale * (axes.lines[0].get_ydata()[4] - floors[4]) == pytest.approx(last["reference"])


@pytest.mark.filterwarnings("ignore:Glyph")
def test_no_label_is_cut_off_or_printed_over_another(figures):
    study = {name: figure for name, figure in showcase.study().figures().items() if "pairs" not in name}
    for name, figure in (figures | study).items():
        renderer = FigureCanvasAgg(figure).get_renderer()
        labels = [text for axes in figure.axes for text in axes.texts] + figure.texts
        labels += [text for axes in figure.axes for text in (*axes.get_yticklabels(), axes.xaxis.label)]
        labels += [text for legend in figure.legends for text in legend.findobj(Text)]
        figure.draw_without_rendering()
        boxes = {text: text.get_window_extent(renderer).padded(-1) for text in labels if text.get_text()}
        assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes.values()), name
        level = [text for text in boxes if not text.get_rotation()]
        assert not [(a, b) for a, b in combinations(level, 2) if boxes[a].overlaps(boxes[b])], name


def test_the_picture_of_faithfulness_shows_the_shares_that_the_advice_cites(figures):
    axes, card = figures["faithfulness_data_tiny"].axes[0], showcase.audit().scorecard.set_index("method")
    names = [text.get_text() for text in axes.get_yticklabels()]
    for name in ("occlusion", "lime", "vanilla_grad"):
        place, row = names.index(name), card.loc[name]
        assert axes.lines[place].get_xydata().tolist() == [[row["kept"], place]]
        assert axes.collections[0].get_segments()[place][:, 0].tolist() == [row["kept_low"], row["kept_high"]]
        assert f"is {row['kept']:.0%} ({row['kept_low']:.0%} to" in row["advice_reason"]


def test_random_labels_get_no_picture_of_faithfulness():
    result = Result._of(showcase.audit())
    result.metadata = result.metadata.model_copy(deep=True)
    result.metadata.designs["data"] = "artificial"
    assert not [picture for picture in pictures(result, summaries(result)) if picture.kind == "faithfulness"]


def test_a_long_example_shows_the_stretch_around_each_top_token_on_the_whole_texts_scale():
    late, early = np.full((2, 1, 1, 400), 0.01)
    late[..., [5, 300]], early[..., 2] = (-4, 1), 1
    page = render(tokentilt.analyse(rows_from({"late": late, "early": early}), resamples=100), [])
    shown = colours(page)
    assert ("w0x300", "for", 0.25) in shown and ("w0x2", "unsigned", 1) in shown and len(shown) == 240
    assert "methods disagree (1)" in page


def test_a_word_that_was_picked_once_is_not_drawn():
    rng = np.random.default_rng(0)
    tokens = [[*(f"w{word}" for word in rng.integers(500, size=7)), "often"] for _ in range(30)]
    scores = {
        "fond": picking([[7] * 15 + [0] * 15], 8),
        "random": rng.random((1, 30, 8)) * (np.arange(8) < 7),
    }
    figure = tokentilt.analyse(rows_from(scores, tokens), resamples=100).figures()[
        "distribution_data_model_lexical_all"
    ]
    assert [text.get_text() for text in figure.axes[0].get_xticklabels()] == ["often"]
    assert "random" not in [text.get_text() for text in figure.axes[0].texts]


def test_a_heatmap_colours_the_distance_beyond_chance_and_places_count_from_one():
    rng = np.random.default_rng(0)
    scores = {"even": rng.random((2, 12, 20)), "moves": picking([[0] * 12, [9] * 12], 20)}
    result = tokentilt.analyse(rows_from(scores), resamples=200)
    even, figures = one(result.bias, method="even", metric="cons", axis="position"), result.figures()
    (mesh,) = figures["consistency_position"].axes[0].findobj(QuadMesh)
    lightness = mesh.to_rgba(mesh.get_array())[0, :, :3].mean(1)
    assert even["value"] > 0.6 and lightness[0] > 0.85 > 0.6 > lightness[1]
    labels = [
        text.get_text() for text in figures["distribution_data_model_position_all"].axes[0].get_xticklabels()
    ]
    assert labels == [str(place) for place in range(1, 21)]


def test_each_figure_is_a_png_and_an_svg_without_a_title(folder, figures, tmp_path):
    expected = {f"{name}.{suffix}" for name in figures for suffix in ("png", "svg")}
    assert {file.name for file in (folder / "figures").iterdir()} == expected
    for file in (folder / "figures").glob("*.svg"):
        assert "tiny on" not in "".join(ElementTree.parse(file).getroot().itertext())


def test_every_number_of_a_table_has_its_count_and_its_digits():
    tables = {table.name: table for table in paper_tables(showcase.audit())}
    for name in ("kamp_table1", "kamp_table2", "neely_table1", "neely_table2"):
        cells = [cell for row in tables[name].grid()[1] for cell in row[len(tables[name].rows) :]]
        assert all(cell.n for cell in cells if cell.text not in ("", "n/a")) and cells
    row = one(showcase.audit().faithfulness, method="lime", metric="comprehensiveness")
    assert row["value"] < 0.001
    assert float(tables["kamp_table2"].cell(row).text.split()[0]) == pytest.approx(row["value"], rel=0.01)


def test_explain_like_an_audit_uses_its_advice_or_says_why_there_is_none(folder, bert_folder):
    output = explain(bert_folder, "a dull novel", "--like", folder, "--methods", "random")
    assert re.findall(r"^  (\w+)", output, re.MULTILINE) == ["occlusion", "random"]
    with pytest.raises(InputError, match="has no single method to copy"):
        explain(bert_folder, "a dull novel", "--like", ROOT / "tests/stored/version-1")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("options", ["", "twocolumn", "11pt,a4paper"])
def test_latex_tables_compile_and_fit(options, tmp_path):
    files = write_paper_tables(showcase.audit(), tmp_path / "a") + write_paper_tables(
        showcase.study(), tmp_path
    )
    names = ["MWMWMWMWMWMWMWMWMWMWMWMW", showcase.HOSTILE, "distilbert-base-uncased-finetuned-sst-2", "Þé ß"]
    body = [[*map(Cell, names[:3]), *[Cell("-0.000123 (0.456)†", 10000, True)] * 12]] * 40
    (tmp_path / "large.tex").write_text(latex("large", "Large.", [*names, *names * 3][:15], body, 3))
    inputs = [file.read_text() for file in (*files, tmp_path / "large.tex") if file.suffix == ".tex"]
    assert all(r"\label{tab:" in text for text in inputs) and any(
        "{tab:scorecard}" in text for text in inputs
    )
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,xcolor}}\begin{{document}}"
    (tmp_path / "all.tex").write_text("\n".join([preamble, "\\clearpage\n".join(inputs), r"\end{document}"]))
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "all.tex"], cwd=tmp_path, capture_output=True
    )
    log = (tmp_path / "all.log").read_text(errors="replace")
    assert not re.findall("^(?:!|Overfull|.*Float too large).*", log, re.MULTILINE) and done.returncode == 0
