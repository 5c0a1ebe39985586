"""A mirror of the Hub on loopback, which lists nothing."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants, hf_api
from transformers.utils import hub

NAME = "some/model"


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = self.path.split("?")[0].split("/", 5)
        commit, file = self.server.revisions.get(parts[-2]), parts[-1]
        status, body, headers = 404, b"", {}
        if NAME not in self.path:
            headers = {"X-Error-Code": "RepoNotFound"}
        elif parts[1] == "api":
            pass
        elif not commit:
            headers = {"X-Error-Code": "RevisionNotFound"}
        elif refusal := self.server.refused.get(file) or self.server.refused.get("all"):
            status, headers = refusal, {"X-Error-Code": "GatedRepo"} if refusal == 401 else {}
        elif (path := self.server.folder / commit / file).is_file():
            status, body = 200, path.read_bytes()
            headers = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": commit}
        elif file != "modules.json":  # a mirror's 404 may lack the Hub's headers
            headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        self.send_response(status)
        for key, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.server.sent.append(file)
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


@contextmanager
def mirrored(monkeypatch, folder, revisions):
    """It serves `folder/hub/COMMIT`, into the cache `folder/cache`. `refused` gives files another status."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.folder, server.refused = folder / "hub", {}
    server.sent = []
    server.revisions = revisions | {commit: commit for commit in revisions.values()}
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    for client in (hf_api.api, hub.hf_api()):  # transformers keeps one of its own
        monkeypatch.setattr(client, "endpoint", address)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
