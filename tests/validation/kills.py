"""How many of a server's replies an audit loses when it is killed."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import running
import serving
from mock_server import MockServer
from serving import PROMPT

from tokentilt.engine.cache import OutputCache
from tokentilt.store.request_counter import Event, RequestCounter
from validation.simulation import Bound, Simulation

CONCURRENCY = 4


def audit_command(server, folder, count, instances):
    """Write `count` texts into the folder, and return the command that audits the server on them."""
    pd.DataFrame({"text": serving.texts(count)}).to_csv(folder / "texts.csv", index=False)
    command = ["audit", "openai:mock", "texts.csv", "--out", "out", "--methods", "occlusion,random"]
    command += [
        "--base-url",
        server.url,
        "--prompt",
        PROMPT,
        "--classes",
        "No,Yes",
        "--api-key-env",
        "MY_KEY",
    ]
    return [*command, "--instances", str(instances), "--concurrency", str(CONCURRENCY)]


def lost_by_a_kill(server, folder, command, environment, at):
    """Kill the command at a request, and count the requests whose replies were not stored."""
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [running.BIN / "tokentilt", *command],
            cwd=folder,
            env=running.FRESH | environment,
            stderr=log,
        )
        server.fault = lambda number, _: number == at and process.kill()
        assert process.wait() < 0
    server.fault = lambda *_: False
    stored = sum(len(OutputCache(file)) for file in folder.glob("out/.work/*/answers.sqlite"))
    sent = sum(RequestCounter(file).counts[Event.SENT] for file in folder.glob("out/.work/requests-*"))
    assert sent >= at  # each is counted before it is sent
    return sent - stored


def trial(number):
    """Kill an audit at a random request."""
    at = np.random.default_rng(0).integers(20, 600, number + 1)[number]
    with tempfile.TemporaryDirectory() as name, MockServer(serving.first_tokens) as server:
        command = audit_command(server, Path(name), 40, instances=24)
        lost = lost_by_a_kill(server, Path(name), command, {"MY_KEY": "sk-" + "planted"}, at)
    return {"replies lost": lost, "more were lost than were under way": lost > CONCURRENCY}


BOUNDS = {"replies lost": Bound(), "more were lost than were under way": Bound(at_most=0)}
KILLS = [Simulation(f"{CONCURRENCY} requests side by side", trial, BOUNDS, trials=20)]
