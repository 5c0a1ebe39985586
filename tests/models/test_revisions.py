"""One model at two commits, on a mirror of the Hub: by `revision`, by `--against`, and pinned in a study."""

import hashlib
import json
import shutil
import threading
from http.server import ThreadingHTTPServer

import additive
import pandas as pd
import pytest
import tiny
import torch
from huggingface_hub import constants, hf_api
from jobs import Jobs
from mock_hub import Handler
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.study.pins import pin

OLD, NEW = "a" * 40, "b" * 40


class Mirror(Handler):
    def do_GET(self):
        parts = self.path.split("?")[0].strip("/").split("/")
        listing = parts[0] == "api"
        revision = [*parts, "", "main"][5] if listing else parts[3]
        commit = self.server.revisions.get(revision)
        status, body, headers = 404, b"", {"X-Error-Code": "RevisionNotFound"}
        if commit and listing:
            files = [{"rfilename": file.name} for file in (self.server.folder / commit).iterdir()]
            status, headers = 200, {}
            body = json.dumps({"id": "some/model", "sha": commit, "siblings": files}).encode()
        elif commit:
            status, body = 200, (self.server.folder / commit / parts[4]).read_bytes()
            headers = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": commit}
        self.reply(status, headers, body)


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.folder, server.revisions = tmp_path / "hub", {"v1": OLD, "main": NEW, OLD: OLD, NEW: NEW}
    model, tokenizer = tiny.build("bert", id2label={0: "bad", 1: "good"})
    for commit in (OLD, NEW):  # the second says the opposite
        for part in (model, tokenizer):
            part.save_pretrained(server.folder / commit)
        with torch.no_grad():
            for weight in model.classifier.parameters():
                weight.neg_()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hf_api.api, "endpoint", address)
    monkeypatch.chdir(tmp_path)
    yield server
    server.shutdown()
    server.server_close()


def scores(model, **options):
    return tokentilt.explain(model, tiny.TEXTS[:1], ["occlusion"], target="good", **options)["score"].tolist()


def test_a_revision_gives_the_scores_of_that_commits_folder(mirror):
    old, new = (scores(mirror.folder / commit) for commit in (OLD, NEW))
    assert (
        old == scores("some/model", revision="v1") == scores("some/model@v1") != scores("some/model") == new
    )


def test_against_names_another_revision_of_the_same_model(mirror):
    pd.DataFrame({"text": additive.texts(30)}).to_csv("texts.csv", index=False)
    command = "reliance some/model texts.csv --revision v1 --against some/model@main --out out --candidates 1"
    for _ in range(2):
        output = CliRunner().invoke(app, command, catch_exceptions=False).output
        assert "between model-v1 and model-main" in output and "differ on 30 of 30 texts" in output
    assert len(tokentilt.reliance("some/model", ["a dull soup"], "some/model", revision="v1").flips) == 1


def test_a_revision_that_cannot_be_had_is_refused(mirror, bert):
    with pytest.raises(InputError, match="did not supply its revision v9"):
        scores("some/model", revision="v9")
    for model in (mirror.folder / OLD, bert[0]):
        with pytest.raises(InputError, match="`revision` is for a model on the Hub"):
            scores(model, revision="v1")


@pytest.mark.parametrize("pinned_by", ["its download", "a later run"])
def test_a_study_keeps_its_first_commit_after_the_cache_is_emptied(mirror, tmp_path, pinned_by):
    mirror.revisions["main"] = OLD
    jobs = Jobs(tmp_path, models={"mine": {"checkpoint": "some/model", "train": False}}).run("download")
    record = jobs.results / jobs.steps["download"].file
    if pinned_by == "a later run":  # as for a study of an earlier release
        shutil.rmtree(jobs.results / "pins")
        pin(jobs.results, jobs.steps["download"].file)
    mirror.revisions["main"] = NEW
    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(jobs.results / "downloads")
    jobs.run("download")
    assert json.loads(record.read_text())["folder"].endswith(OLD)


def test_a_study_refuses_other_content_under_a_url_that_it_has_fetched(tmp_path):
    (tmp_path / "texts.csv").write_text("text,label\nfirst,a\n")
    table = {"kind": "table", "train": {"url": (tmp_path / "texts.csv").as_uri()}}
    jobs = Jobs(tmp_path, datasets={"texts": table}).run("download").run("download")
    (tmp_path / "texts.csv").write_text("text,label\nsecond,a\n")
    shutil.rmtree(jobs.results / "downloads")
    with pytest.raises(InputError, match="set `sha256` to its checksum"):
        jobs.run("download")
