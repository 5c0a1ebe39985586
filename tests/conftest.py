import os
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and their models are tiny

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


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
