"""Which key a server gets, and when its requests need a limit. Every request ends at the mock on loopback."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import serving
from rerouting import reroute
from running import small_study
from serving import PROMPT, asked, explain
from typer.testing import CliRunner

import tokentilt
from tokentilt import InputError
from tokentilt.cli import app
from tokentilt.config.serving import is_loopback
from tokentilt.run.advised import Advised
from tokentilt.study.plan import Plan

FAR = "https://llm.example/v1"
OF_OPENAI = {"secret-key", "secret-organisation", "secret-project", "secret-header"}


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    reroute(monkeypatch, server)
    monkeypatch.setenv("OPENAI_API_KEY", "secret-key")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "secret-admin-key")
    monkeypatch.setenv("OPENAI_ORG_ID", "secret-organisation")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "secret-project")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: secret-header")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1/")
    monkeypatch.setenv("MY_KEY", "secret-of-mine")


def secrets_at(server):
    return set(re.findall(r"secret-[\w-]+", " ".join(value for _, value in server.headers)))


@pytest.mark.parametrize(
    ("address", "secrets"),
    [
        ("https://api.openai.com/v1", OF_OPENAI),
        ("https://eu.api.openai.com/v1", OF_OPENAI),
        ("https://gateway.example/v1", OF_OPENAI),
        ("http://gateway.example/v1", set()),
        ("http://api.openai.com/v1", set()),
        ("https://api.openai.com.example/v1", set()),
        ("https://llm.example/api.openai.com/v1", set()),
        ("http://localhost:8080/v1", set()),
    ],
)
def test_openais_credentials_go_only_to_openai(server, address, secrets):
    explain(server, ["good"], base_url=address)
    assert secrets_at(server) == secrets


@pytest.mark.parametrize("header", ["Authorization", "authorization", "openai-project", "User-Agent"])
def test_another_server_gets_only_the_named_key(server, monkeypatch, header):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: secret-header\n {header} : secret-other")
    explain(server, ["good"], base_url=FAR)
    assert not secrets_at(server)
    explain(server, ["good"], base_url=FAR, api_key_env="MY_KEY")
    assert secrets_at(server) == {"secret-of-mine"} and "Bearer secret-of-mine" in server.keys


def test_a_named_key_takes_the_place_of_openais(server):
    explain(server, ["good"], base_url="https://api.openai.com/v1", api_key_env="MY_KEY")
    assert server.keys == {"Bearer secret-of-mine"}


@pytest.mark.parametrize(
    ("variable", "message"),
    [
        ("NO_SUCH_KEY", "names the variable NO_SUCH_KEY, which is not set"),
        ("sk-secret", "^(?!.*secret).*give the name of the environment variable"),
        ("hf_secret", "^(?!.*secret).*names a variable, which is not set"),
    ],
)
def test_a_variable_that_holds_no_key_is_refused_before_anything_is_sent(server, variable, message):
    with pytest.raises(InputError, match=message):
        explain(server, api_key_env=variable)
    assert not server.requests


def test_a_server_that_wants_a_key_is_told_of_and_the_remedy_helps(server):
    def wants_key(_, handler):
        is_refused = handler.headers["Authorization"] != "Bearer secret-of-mine"
        return is_refused and (handler.reply(401, "{}") or True)

    server.fault = wants_key
    with pytest.raises(InputError, match=r"answered 401 .*It got no key.*--api-key-env"):
        explain(server, base_url=FAR)
    assert len(explain(server, base_url=FAR, api_key_env="MY_KEY"))


def test_like_takes_over_no_key(server):
    quick = {"resamples": 100, "sanity": 0}
    options = asked(server, api_key_env="MY_KEY", instances=16, analysis=quick)
    result = tokentilt.audit("openai:mock", serving.texts(16, size=4), ["occlusion"], **options)
    assert "MY_KEY" not in json.dumps(result.about, default=str)
    advised = Advised({}, {"api_key_env": "MY_KEY", "base_url": FAR, "prompt": PROMPT}, result.metadata)
    assert advised.options_to_add("openai:mock", {}) == {"prompt": PROMPT}


def test_the_keys_variable_moves_no_key_of_a_study(server, tmp_path):
    def key(**options):
        models = {"far": {"checkpoint": "openai:mock", **asked(server, **options)}}
        return (
            Plan(small_study(models=models, methods=["occlusion"]), tmp_path / "study.yaml")
            .recipes.report()
            .key
        )

    assert key(api_key_env="MY_KEY") == key()


def test_only_this_machine_is_loopback():
    assert all(is_loopback(f"http://{host}:80/v1") for host in ("localhost", "127.0.0.2", "[::1]", "0.0.0.0"))
    assert not any(
        is_loopback(f"http://{host}/v1") for host in ("localhost.example", "192.0.2.1", "gpu-node")
    )


def test_the_limit_that_is_asked_for_lets_the_work_finish(server, tmp_path, monkeypatch):
    monkeypatch.setattr("tokentilt.run.serving.MOST_WITHOUT_LIMIT", 20)
    pd.DataFrame({"text": serving.texts(6)}).to_csv(tmp_path / "texts.csv", index=False)
    command = [
        "explain",
        "openai:mock",
        str(tmp_path / "texts.csv"),
        "--prompt",
        PROMPT,
        "--classes",
        "No,Yes",
    ]
    assert CliRunner().invoke(app, [*command, "--base-url", "http://localhost:8080/v1"]).exit_code == 0
    command += ["--base-url", FAR]
    remedy = re.search(r"--max-requests \d+", str(CliRunner().invoke(app, command).exception))[0]
    assert CliRunner().invoke(app, [*command, *remedy.split()]).exit_code == 0


class Undeclared(tokentilt.Method):
    def explain(self, engine, text, rng):
        engine.masked(text, rng.random((200, len(text))) < 0.5)
        return np.zeros(len(text))


def test_work_far_beyond_its_estimate_is_stopped(server, monkeypatch):
    monkeypatch.setattr("tokentilt.models.server._FAR_BEYOND_ESTIMATE", 30)
    with pytest.raises(InputError, match=r"far more than were estimated\. To go on, give --max-requests"):
        explain(server, serving.texts(1, size=9), [Undeclared], base_url=FAR)
    assert len(server.requests) == 30
