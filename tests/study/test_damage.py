"""A finished study whose files are damaged."""

import os
import re
import shutil

import pandas as pd
import pytest
from running import reasons, tokentilt
from small_study import changed


@pytest.mark.slow
def test_damaged_tables_and_figures_are_named_and_made_again_and_a_users_files_stay(folder):
    results = folder / "results"
    figure = min(results.glob("figures/*.png"))
    whole = {
        file: file.read_bytes()
        for file in (results / "tables/scorecard.csv", results / "report.html", figure)
    }
    for file, content in whole.items():
        file.write_bytes(content[:-20])
        assert f"{file.relative_to(results)} is damaged" in reasons(folder / "study.yaml")[0][1]
        file.unlink()
        assert f"{file.relative_to(results)} is missing" in reasons(folder / "study.yaml")[0][1]
        file.write_bytes(content)

    edited = whole[results / "tables/scorecard.csv"].replace(b"vanilla_grad", b"invented")
    (results / "tables/scorecard.csv").write_bytes(edited)
    figure.unlink()
    mine = [results / "figures/distribution_mine.png", results / "tables/mine.csv"]
    for file in mine:
        file.write_text("mine")
    output = tokentilt("run", folder / "study.yaml").stdout
    assert "tables/scorecard.csv is damaged" in output and "To do: 1 analyse, 1 report." in output
    assert all(file.read_bytes() == whole[file] for file in (figure, results / "tables/scorecard.csv"))
    assert "invented" not in (results / "report.html").read_text()
    assert (results / "tables/scorecard.csv.damaged").read_bytes() == edited
    assert [file.read_text() for file in mine] == ["mine", "mine"]


def test_a_foreign_or_cut_file_is_named_kept_and_recomputed(folder):
    cells = folder / "results/attributions/reviews/mine/0"
    expected = {file: pd.read_parquet(file) for file in cells.iterdir()}
    shutil.copy2(cells / "vanilla_grad.parquet", cells / "grad_x_input.parquet")
    (cells / "count.parquet").write_bytes(b"PAR1")
    output = tokentilt("run", folder / "study.yaml", "--until", "attribute").stdout
    assert "count.parquet is damaged" in output and (cells / "count.parquet.damaged").read_bytes() == b"PAR1"
    for file, rows in expected.items():
        pd.testing.assert_frame_equal(pd.read_parquet(file), rows)


def flip_bytes(file):
    content, stat = bytearray(file.read_bytes()), file.stat()
    content[len(content) // 8 : len(content) // 4] = bytes(len(content) // 4 - len(content) // 8)
    file.write_bytes(content)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def test_damage_inside_a_parquet_file_is_named_with_the_remedy(folder):
    flip_bytes(folder / "results/attributions/reviews/mine/0/count.parquet")
    done = tokentilt("run", changed(folder, analysis__js_base="e"), check=False)
    assert done.returncode and re.search(r"count.parquet is damaged .*Delete it and run again", done.stdout)


@pytest.mark.slow
def test_a_damaged_checkpoint_is_named_and_stops_no_other_cell(folder):
    flip_bytes(folder / "results/models/reviews/lstm/0/model.safetensors")
    changes = {
        "models__lstm__explain": True,
        "methods": {"occlusion": {}, "attention_flow": {"models": ["lstm"]}},
        "datasets__reviews__shuffle": None,
    }
    done = tokentilt("run", changed(folder, **changes), "--cores", "1", "--until", "attribute", check=False)
    assert done.returncode and re.search(
        r"model.safetensors is damaged or missing. Delete .* retrain", done.stdout
    )
    assert "attention_flow is left out for lstm" in done.stdout
    assert (folder / "results/attributions/reviews/mine/0/occlusion.parquet").exists()
