"""How release 0567889 wrote `work`, with tests/ and benchmarks/ on the path. It is never made again."""

from pathlib import Path

import pytest
import serving
from mock_server import MockServer
from rerouting import reroute

with MockServer(serving.first_tokens) as server, pytest.MonkeyPatch.context() as monkeypatch:
    reroute(monkeypatch, server)  # the address is part of every key, so it must be a fixed one
    folder = Path(__file__).parent / "work"
    serving.explain(server, serving.texts(20), base_url="http://localhost:8080/v1", work_folder=folder)
    print(len(server.requests), "requests")
