import gzip
import hashlib
import http.server
import threading
from contextlib import nullcontext

import pytest

from tokentilt import InputError
from tokentilt.config.fields import Download
from tokentilt.datasets.download import download

PACKED = gzip.compress(b"text\nfine\n", mtime=0)
CHECKSUM = hashlib.sha256(PACKED).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    """It marks every answer as packed. The parts of a path say how the first requests for it fail."""

    def do_GET(self):
        failure = [*self.path.split("/")[1:-1], *[""] * 9][self.server.requests]
        self.server.requests += 1
        self.send_response(int(failure) if failure.isdigit() else 200)
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", len(PACKED) + 5 * (failure == "cut"))
        self.end_headers()
        self.wfile.write(PACKED)


@pytest.mark.parametrize(
    ("path", "saved", "requests"),
    [
        ("a.csv.gz", PACKED, 1),
        ("a.csv", b"text\nfine\n", 1),
        ("503/cut/429/a.gz", PACKED, 4),
        ("cut/cut/cut/cut/a.gz", None, 4),
        ("404/a.gz", None, 1),
    ],
)
def test_a_file_is_saved_as_a_browser_saves_it_and_tried_again(path, saved, requests, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda _: None)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with nullcontext() if saved else pytest.raises(InputError, match="Cannot download"):
            download(Download(url=f"http://127.0.0.1:{server.server_port}/{path}"), tmp_path / "file")
        server.shutdown()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == ([saved] if saved else [])
    assert server.requests == requests


def test_a_file_url(tmp_path):
    (tmp_path / "a b.gz").write_bytes(PACKED)
    download(Download(url=(tmp_path / "a b.gz").as_uri(), sha256=CHECKSUM), tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == PACKED
    with pytest.raises(InputError, match="Cannot download"):
        download(Download(url=(tmp_path / "gone").as_uri()), tmp_path / "other")
