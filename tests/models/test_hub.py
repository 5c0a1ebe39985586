"""Downloads through the real client, from a mirror that has no listing of trees and a stale list of files."""

import hashlib
import json
import threading
from http.server import ThreadingHTTPServer

import pytest
from huggingface_hub import constants, hf_api
from mock_hub import Handler

from tokentilt import InputError
from tokentilt.models import checkpoints

COMMIT, STALE = "a" * 40, "b" * 40
HELD = {
    "config.json": b"{}",
    "model.safetensors": b"weights",
    "vocab.txt": b"words",
    "pytorch_model.bin": b"pickle",
    "modeling.py": b"code",
    "onnx/config.json": b"export",
}


class Mirror(Handler):
    def do_GET(self):
        path = self.path.split("?")[0]
        file = path.split("/", 5)[-1]
        status, body, headers = 404, b"", {"X-Error-Code": "RepoNotFound"}
        if file in self.server.refused or "all" in self.server.refused:
            status, headers = 400, {}
        elif path in ("/api/models/some/model", "/api/models/some/model/revision/main"):
            listed = [{"rfilename": name} for name in ("gone.json", *HELD, "unmirrored.txt")]
            status, headers = 200, {}
            body = json.dumps({"id": "some/model", "sha": STALE, "siblings": listed}).encode()
        elif file == "unmirrored.txt":
            headers = {}
        elif path.startswith(("/some/model/resolve/main/", f"/some/model/resolve/{COMMIT}/")):
            headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}
            if file in HELD:
                status, body = 200, HELD[file]
                headers = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": COMMIT}
        elif "some/model" in path:
            headers = {}
        self.reply(status, headers, body)


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.refused = set()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hf_api.api, "endpoint", address)
    yield server
    server.shutdown()
    server.server_close()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_model_arrives_without_pickles_code_or_exports(mirror):
    folder = checkpoints.fetch("some/model")
    assert folder.name == COMMIT
    assert contents(folder) == {
        name: HELD[name] for name in ("config.json", "model.safetensors", "vocab.txt")
    }


def test_the_weights_follow_a_tokenizer_that_was_fetched_alone(mirror):
    assert set(contents(checkpoints.fetch_tokenizer("some/model"))) == {"config.json", "vocab.txt"}
    assert "model.safetensors" in contents(checkpoints.fetch("some/model"))


def test_a_cached_model_needs_no_hub(mirror, monkeypatch):
    folder = checkpoints.fetch("some/model")
    mirror.refused.add("all")
    assert checkpoints.fetch("some/model") == folder
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert checkpoints.fetch("some/model") == folder


def test_a_download_that_was_cut_off_is_no_model_and_goes_on_later(mirror):
    mirror.refused.add("vocab.txt")
    with pytest.raises(InputError, match="did not supply it"):
        checkpoints.fetch("some/model")
    mirror.refused.add("all")
    with pytest.raises(InputError):
        checkpoints.fetch("some/model")
    mirror.refused.clear()
    assert len(contents(checkpoints.fetch("some/model"))) == 3


@pytest.mark.parametrize("name", ["some/other", "./no/such/folder"])
def test_an_unknown_name_is_refused(mirror, name):
    with pytest.raises(InputError, match="is no folder, and the Hugging Face Hub did not supply it"):
        checkpoints.fetch(name)
