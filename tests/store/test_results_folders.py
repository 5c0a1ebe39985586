"""The folder of an audit or an analysis: one run at a time, only its own files, and nothing lost."""

import errno
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from planted import rows_from
from running import ROOT
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.report import saving
from tokentilt.store import ownership
from tokentilt.store.files import content_digest, digest, file_digest

RELEASED = ROOT / "tests/stored/version-1-study"


def analysis(*methods, **columns):
    rng = np.random.default_rng(0)
    rows = rows_from({name: rng.random((1, 9, 4)) for name in methods}, **columns)
    return tokentilt.analyse(rows, resamples=100)


def files(folder):
    found = (file for file in folder.rglob("*") if file.is_file() and ".work" not in file.parts)
    return {str(file.relative_to(folder)): file.read_bytes() for file in found}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return analysis("first", dataset="old").save(tmp_path_factory.mktemp("saved")).parent


@pytest.fixture
def out(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "out")


def test_a_reused_folder_holds_only_the_new_result_beside_the_users_files(out):
    mine = ["figures/distribution_mine.png", "tables/mine.csv", "attributions/old/notes.txt"]
    for name in mine:
        (out / name).write_text("mine")
    (out / "tables/bias.csv").write_text("edited")
    with pytest.warns(
        UserWarning, match=r"bias.csv is damaged, edited or not ours. It is kept as bias.csv.dam"
    ):
        analysis("second", dataset="new").save(out)
    now = files(out)
    assert [now.pop(name) for name in mine] == [b"mine"] * 3 and now["tables/bias.csv.damaged"] == b"edited"
    assert not [name for name in now if "old" in name] and any(
        re.match("figures/.*new", name) for name in now
    )
    assert set(tokentilt.load(out).attributions["method"]) == {"second"}


def test_the_first_releases_files_are_told_from_the_users(tmp_path):
    out = shutil.copytree(RELEASED / "audit", tmp_path / "audit")
    (out / "figures").mkdir()
    (out / "figures/distribution_ours.png").write_bytes(b"ours")
    (out / "figures/distribution_mine.png").write_bytes(b"mine")
    (out / "report.html").write_text('<img src="data:image/png;base64,b3Vycw==">')
    result = tokentilt.load(out)
    shutil.copy(*(out / f"attributions/data/model/0/{name}.parquet" for name in ("random", "earlier")))
    result.save(out)
    now = files(out)
    assert "figures/distribution_mine.png" in now
    assert not [name for name in now if re.search("_ours|earlier|damaged", name)]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("scorecard.csv", lambda text: text.replace("first", "invented")),
        ("bias.csv", lambda text: "".join(text.splitlines(keepends=True)[:2])),
        ("analysis.json", lambda text: text.replace("first", "invented")),
    ],
)
def test_an_edited_or_cut_table_is_not_believed(out, name, change):
    (out / "tables" / name).write_text(change((out / "tables" / name).read_text()))
    with pytest.raises(InputError, match=f"{name} is damaged, or was edited. Run .* again"):
        tokentilt.load(out)


def test_an_analysis_replaces_neither_an_audit_nor_its_own_input(out, tmp_path):
    audit = shutil.copytree(RELEASED / "audit", tmp_path / "audit")
    before = files(tmp_path)
    for source, target, words in [
        (audit, audit, "holds an audit"),
        (out, audit, "holds an audit"),
        (next(out.rglob("*.parquet")), out, "would replace"),
    ]:
        error = CliRunner().invoke(app, ["analyse", str(source), "--out", str(target)]).exception
        assert isinstance(error, InputError) and words in str(error)
    with pytest.raises(InputError, match="holds an audit"):
        tokentilt.load(out).save(audit)
    assert files(tmp_path) == before


def test_a_folder_is_locked_for_as_long_as_its_run_lives(out):
    code = "import sys, filelock\nwith filelock.FileLock(sys.argv[1]): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, out / ".work/lock"], **pipes) as other:
        other.stdout.readline()
        try:
            with pytest.raises(InputError, match="Another run is writing"):
                tokentilt.load(out).save(out)
            error = CliRunner().invoke(app, ["audit", "no-model", __file__, "--out", str(out)]).exception
            assert "Another run is writing" in str(error)
        finally:
            other.kill()
    with ownership.held(out), ownership.held(out):  # its own run may take it again
        assert not ownership.in_use(out)


def test_a_full_disk_is_one_line_and_leaves_the_earlier_result_whole(out, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = files(out)
    monkeypatch.setattr(saving, "write_report", no_room)
    with pytest.raises(InputError, match=r"^no room left under .*out\. Free some"):
        analysis("second").save(out)
    assert files(out) == before


def test_a_folders_digest_covers_nested_files_and_is_the_first_releases_without_any(tmp_path):
    (tmp_path / "README.md").write_text("a dataset")
    flat = digest({"README.md": file_digest(tmp_path / "README.md")})
    for name in (".git/index", "results/tokentilt.json"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("no content")
    assert content_digest(tmp_path) == flat
    (tmp_path / "data").mkdir()
    found = set()
    for text in ("one", "two"):
        (tmp_path / "data/train.csv").write_text(text)
        found.add(content_digest(tmp_path))
    assert len(found - {flat}) == 2 and content_digest(tmp_path, nested=False) == flat
