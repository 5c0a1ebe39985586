import atexit
import gc
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and their models are tiny
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")  # shap compiles for longer than it runs on such short texts

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
gc.set_threshold(200_000, 50, 100)  # by default, the collector sweeps again and again over all of torch


def start_fork_server():
    """Start forking/server.py for the life of this process, and return its address."""
    folder = tempfile.TemporaryDirectory()
    address = os.path.join(folder.name, "socket")
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        command = [sys.executable, Path(__file__).parent / "forking/server.py", str(listener.fileno())]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)  # which closes its stdin, and so ends it
    return address


if "TOKENTILT_FORK_SERVER" not in os.environ:  # the workers share that of the process that started them
    os.environ["TOKENTILT_FORK_SERVER"] = start_fork_server()


def pytest_collection_finish():
    """Keep what the tests have imported out of all later sweeps of the collector."""
    gc.freeze()


@pytest.fixture(scope="session")
def bert():
    import tiny

    return tiny.build("bert")


@pytest.fixture(scope="session")
def bert_folder(tmp_path_factory):
    import tiny

    return tiny.save(tmp_path_factory.mktemp("models") / "tiny bert", id2label={0: "negative", 1: "positive"})


@pytest.fixture(scope="session")
def corpora():
    """The folder of public corpora, which are not part of the project."""
    folder = Path(os.environ.get("TOKENTILT_CORPORA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set TOKENTILT_CORPORA to the folder of corpora")
    return folder


@pytest.fixture
def server(monkeypatch):
    """The served model of `serving`, with no key in the environment."""
    import serving
    from mock_server import MockServer

    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with MockServer(serving.first_tokens) as mock:
        yield mock


@pytest.fixture
def no_figures(monkeypatch):
    """Write pages without their figures, which take a second a page. For tests that look at none."""
    monkeypatch.setattr("tokentilt.report.page.pictures", lambda *_: [])


@pytest.fixture
def slow_machine(monkeypatch):
    """Time every model at 10 ms a pass, so that a minute is a budget of 5,220 passes."""
    monkeypatch.setattr("tokentilt.auditing.timing.seconds_per_pass", lambda *_: 0.01)


@pytest.fixture
def no_word_search(monkeypatch):
    """Skip the diagnostic `word`, which is up to half of a small audit. For tests of other things."""
    monkeypatch.setattr("tokentilt.diagnostics.words.LeakedWord.measure", lambda *_: [])
